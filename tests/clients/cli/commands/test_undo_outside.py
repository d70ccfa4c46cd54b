"""Review and undo of a traced command's changes outside the workspace, as each role sees them."""

import pytest

from interlock.v1.action_pb2 import FLAG_OUTSIDE_WORKSPACE
from interlock_common.tracer.tracer import is_tracing_available
from support.checks import get_state, require_available
from support.subprocess_server import SubprocessServer

POLICY = """extends = "record"

[[rule]]
name = "outside"
decision = "allow"
flags = ["outside_workspace"]
"""


@pytest.fixture
def letter(tmp_path, monkeypatch):
    """A file in the home directory of the server's user."""
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    path = tmp_path / "user/Letters/offer.txt"
    path.parent.mkdir(parents=True)
    path.write_bytes(b"only copy\n")
    return path


@pytest.fixture
def server(tmp_path, letter):
    require_available(not is_tracing_available(), "write tracing")
    (tmp_path / "policy.toml").write_text(POLICY)
    with SubprocessServer(tmp_path, tmp_path / "policy.toml") as server:
        yield server


def run_script(server, script):
    (server.root / "script.sh").write_text(script)
    action = server.create_client("ada", "agent", session="s1").run("sh script.sh", unconfined=True)
    return server.approve_action(action) if get_state(action) == "PENDING" else action


def test_agent_undo_of_outside_path_asks_and_hides_content(server, letter):
    action = run_script(server, f"rm {letter}")
    response = server.agent.preview(server.agent.undo_proposal(action.id))
    undo = server.agent.undo(action.id)
    assert (get_state(undo), undo.flags) == ("PENDING", [FLAG_OUTSIDE_WORKSPACE])
    for preview in (response.preview, server.agent.detail(undo.id).preview):
        assert [(len(diff.hunks), diff.after.sha256) for diff in preview.diffs] == [(0, "")]
    assert not server.reviewer.detail(undo.id).preview.diffs[0].hunks  # This preview is in the database.

    undo = server.approve_action(undo)
    assert letter.read_bytes() == b"only copy\n"
    assert "Letters" not in f"{action} {undo} {server.log.read_text()}"
    assert b"only copy" in server.run_cli("show", undo.id, "--reveal").stdout
    server.undo_action(undo)
    assert not letter.exists()


def test_agent_undo_inside_workspace_does_not_ask(server):
    assert get_state(server.agent.undo(run_script(server, "echo x > new").id)) == "EXECUTED"


def test_cli_masks_outside_content_until_revealed(server, letter):
    action = run_script(server, f"rm {letter}")
    for arguments in (("show", action.id), ("show", action.id, letter), ("undo", action.id, "--dry-run")):
        output = server.run_cli(*arguments).stdout
        assert (bytes(letter) in output, b"only copy" in output) == (True, False)
        assert b"only copy" in server.run_cli(*arguments, "--reveal").stdout
    assert server.run_cli("show", action.id, letter, "--before").stdout == b"only copy\n"


@pytest.mark.parametrize("excluded", ["../user/Letters", "/"])
def test_cli_session_undo_excludes_and_restores_outside_paths(server, letter, excluded):
    run_script(server, f"rm -r {letter.parent}")
    run_script(server, "echo x > new")
    assert server.run_cli("undo", "--session", "s1", "--except", excluded, "--yes").returncode == 0
    assert (letter.exists(), (server.root / "new").exists()) == (False, False)
    assert server.run_cli("undo", "--session", "s1", "--yes").returncode == 0
    assert letter.read_bytes() == b"only copy\n"
