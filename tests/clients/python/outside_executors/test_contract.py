"""An executor needs only the gRPC contract, and Interlock validates what it returns."""

import pytest

from interlock import proposals
from support.checks import assert_raises_reason, get_state
from support.in_process_server import JOB, InProcessServer


@pytest.fixture(scope="module")
def directory(executors, tmp_path_factory):
    directory = tmp_path_factory.mktemp("bare")
    executors.start("hosted", STATE_DIRECTORY=str(directory))
    return directory


def make_log_proposal(**data):
    return proposals.other("hosted", "log", data)


def test_bare_executor_runs_only_input_that_matches_schema(shared_server, directory):
    with assert_raises_reason("INVALID_REQUEST") as caught:
        shared_server.agent.propose(make_log_proposal(text=7))
    assert caught.value.metadata["field"] == "text"
    action = shared_server.agent.propose(make_log_proposal(text="one\n"))
    assert (get_state(action), shared_server.agent.output(action.id)) == ("EXECUTED", b"logged")
    assert (directory / "log").read_text() == "one\n"


def test_untrusted_facts_are_redacted_in_action(shared_server, directory):
    names = [
        "/srv/plum/key.pem",
        "~ada/plum",
        "C:\\plum",
        "../plum",
        "https://example.com/plum",
        "plum" * 2000,
    ]
    paths = [{"path": name, "via": name, "before_sha256": name, "after_sha256": name} for name in names]
    good = {"path": "src/a.py", "after_sha256": "a" * 64, "effect": 99, "flags": [99]}
    facts = {"paths": [good, *paths], "reverses": names, "undoable": True}
    planned = shared_server.agent.propose(make_log_proposal(text="", facts=facts))
    assert "FLAG_SENSITIVE" in str(planned)  # The policy saw the real name.
    assert "plum" not in str(planned)
    assert (planned.hashes_withheld, planned.paths[0].after_sha256) == (True, "")
    for action in (shared_server.reviewer.get(planned.id), shared_server.approve_action(planned)):
        assert "plum" not in str(action)
        assert (action.paths[0].path, action.paths[0].after_sha256) == ("src/a.py", "a" * 64)
        assert (action.path_count, action.undoable) == (7, False)
    assert shared_server.run_cli("show", planned.id).returncode == 0


async def test_approve_after_executor_stops_detects_it_before_heartbeat_timeout(tmp_path):
    async with InProcessServer(tmp_path) as server:
        executor = await server.start_executor()
        action = await server.agent.propose(JOB)
        await executor.stop_serving()
        assert get_state(await server.reviewer.approve(action.id, action.digest)) == "APPROVED_NOT_EXECUTING"
