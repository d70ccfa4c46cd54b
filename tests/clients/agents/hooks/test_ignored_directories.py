"""Through hooks, the policy evaluates a change in a git-ignored directory."""

import pytest

from support.checks import assert_raises_reason


@pytest.fixture(autouse=True)
def ignored_directory(server):
    server.run_git("init", "-q")
    server.write_files({".gitignore": b"notes/\n", "notes/asked.md": b"open"})


def test_edit_in_ignored_directory_is_approved_and_undone(server, claude):
    edit = {"file_path": "notes/asked.md", "old_string": "open", "new_string": "done"}
    assert claude.send_before_event("Edit", **edit).verdict == "PENDING"
    server.approve_action(claude.list_actions()[0], "APPROVED")
    assert claude.send_before_event("Edit", **edit).verdict == "allow"
    server.write_files({"notes/asked.md": b"done"})
    server.undo_action(claude.send_after_event())
    assert (server.root / "notes/asked.md").read_bytes() == b"open"


def test_plain_api_refuses_edit_in_ignored_directory(server):
    with assert_raises_reason("PATH_PROTECTED"):
        server.agent.edit("notes/asked.md", "open", "done")
