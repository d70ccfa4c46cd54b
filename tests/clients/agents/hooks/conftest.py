import shutil

import pytest

from interlock.states import OPEN_STATES
from support.hooks import HookSession, write_agent_tokens
from support.subprocess_server import SubprocessServer

_POLICY = """
extends = "flow"

[[rule]]
name = "asked"
decision = "ask"
paths = ["asked*"]

[[rule]]
name = "locked"
decision = "deny"
paths = ["locked*"]

[[rule]]
name = "builds"
decision = "allow"
commands = ["make"]

[[rule]]
name = "no-network"
decision = "allow"
commands = ["npm test"]
network = false
"""


@pytest.fixture(scope="package")
def shared_server(tmp_path_factory):
    """File changes and `make` are allowed, apart from paths that start with `asked` or `locked`."""
    directory = tmp_path_factory.mktemp("hooks")
    (directory / "policy.toml").write_text(_POLICY)
    with SubprocessServer(directory, directory / "policy.toml") as server:
        write_agent_tokens(server)
        yield server


@pytest.fixture
def server(shared_server):
    """The shared server, with an empty workspace and nothing open."""
    yield shared_server
    for action in list(shared_server.reviewer.actions(states=OPEN_STATES)):
        shared_server.reviewer.cancel(action.id)
    for path in shared_server.root.iterdir():
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


@pytest.fixture
def claude(server):
    return HookSession(server, "claude")


@pytest.fixture
def codex(server):
    return HookSession(server, "codex")


@pytest.fixture
def gemini(server):
    return HookSession(server, "gemini")
