"""A workspace whose root was renamed is reported, and hooks refuse in it."""

import json
import subprocess
import sys

import pytest

from interlock_agents.hooks import main
from support.hooks import HookSession, write_agent_tokens
from support.subprocess_server import SubprocessServer


@pytest.fixture
def dedicated_server(tmp_path):
    with SubprocessServer(tmp_path, "record") as server:
        write_agent_tokens(server)
        yield server


def write_file(server, cwd, path="a.txt"):
    return HookSession(server, cwd=cwd).send_before_event("Write", file_path=str(path), content="")


def test_hook_refuses_in_moved_root_until_it_is_added(dedicated_server, tmp_path):
    (dedicated_server.root / "src").mkdir()
    moved = dedicated_server.root.rename(tmp_path / "renamed")
    response = write_file(dedicated_server, moved / "src")
    assert (response.verdict, f"workspace add {moved}" in response.message) == ("UNKNOWN_WORKSPACE", True)
    assert write_file(dedicated_server, tmp_path, moved / "a.txt").verdict == "UNKNOWN_WORKSPACE"
    assert write_file(dedicated_server, tmp_path).verdict == "silent"

    dedicated_server.reviewer.add_workspace(moved)
    dedicated_server.reviewer.remove_workspace("project")
    assert write_file(dedicated_server, moved).verdict == "silent"
    assert [action.workspace for action in dedicated_server.reviewer.actions()] == ["renamed"]


@pytest.mark.parametrize("recreate_root", [False, True])
def test_moved_root_is_recognised_after_restart(dedicated_server, tmp_path, recreate_root):
    moved = dedicated_server.root.rename(tmp_path / "renamed")
    if recreate_root:
        dedicated_server.root.mkdir()
    # The fixture passes its root to `serve`, which requires a directory.
    dedicated_server.root = tmp_path / "other"
    dedicated_server.root.mkdir()
    dedicated_server.restart()
    event = {"hook_event_name": "PreToolUse", "session_id": "a", "cwd": str(moved), "tool_use_id": "a"}
    event |= {"tool_name": "Bash", "tool_input": {"command": "ls"}}
    command = [sys.executable, "-I", "-S", main.__file__, "claude", f"--home={dedicated_server.home}"]
    assert "(UNKNOWN_WORKSPACE)" in subprocess.check_output(command, input=json.dumps(event), text=True)


def test_directory_with_reused_inode_number_is_not_refused(dedicated_server, tmp_path):
    (unrelated := tmp_path / "unrelated").mkdir()
    listing = json.loads((dedicated_server.home / "workspaces.json").read_text())
    (identity,) = listing["identities"][str(dedicated_server.root)]
    identity[:] = unrelated.stat().st_ino, identity[1] - 1
    (dedicated_server.home / "workspaces.json").write_text(json.dumps(listing))
    assert write_file(dedicated_server, unrelated).verdict == "silent"


def test_status_and_doctor_report_missing_root(dedicated_server, tmp_path):
    moved = dedicated_server.root.rename(tmp_path / "renamed")
    assert b"workspace remove project" in dedicated_server.run_cli("status", cwd=moved).stdout
    findings = map(json.loads, dedicated_server.run_cli("doctor", "--json", cwd=moved).stdout.splitlines())
    assert [finding["level"] for finding in findings if finding["check"] == "root"] == ["problem"]
