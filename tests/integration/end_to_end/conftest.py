import pytest

from support.subprocess_server import SubprocessServer


@pytest.fixture(scope="package", params=[False, True], ids=["one-process", "split"])
def _shared_server(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("server")
    policy = directory / "policy.toml"
    policy.write_text('rule = [{name = "trusted", decision = "allow", who = "trusty", family = "file"}]')
    with SubprocessServer(directory, policy, split=request.param) as server:
        yield server


@pytest.fixture
def workspace_server(_shared_server, tmp_path):
    """A new workspace on a shared server, in one process and then split.

    Only the agent `trusty` is allowed unasked.
    """
    original_root = _shared_server.root
    _shared_server.root = tmp_path / "work"
    _shared_server.root.mkdir()
    _shared_server.reviewer.add_workspace(_shared_server.root)
    _shared_server.agent, _shared_server.trusty = (
        _shared_server.create_client("ada", "agent"),
        _shared_server.create_client("trusty", "agent"),
    )
    _shared_server.reviewer = _shared_server.create_client("rex", "reviewer")
    yield _shared_server
    _shared_server.root = original_root
