"""Each agent's tools become the right actions."""

import json

import pytest

from interlock.v1 import action_pb2 as pb
from support.checks import compute_sha256, get_state, read_tree
from support.hooks import HookSession
from support.scripted_model import wrap_patch

OLD, NEW = b"one\ntwo\n", b"1\ntwo\n"
EDIT = {"old_string": "one", "new_string": "1"}
PATCH = wrap_patch("*** Update File: PATH\n@@\n-one\n+1")


@pytest.mark.parametrize(
    ("agent", "tool", "arguments"),
    [
        ("claude", "Write", {"file_path": "PATH", "content": NEW.decode()}),
        ("claude", "Edit", {"file_path": "PATH", **EDIT}),
        (
            "claude",
            "MultiEdit",
            {"file_path": "PATH", "edits": [EDIT | {"new_string": "é"}, EDIT | {"old_string": "é"}]},
        ),
        ("codex", "apply_patch", {"command": PATCH}),
        (
            "codex",
            "Bash",
            {"command": f"cd .. && apply_patch <<'EOF'\n{PATCH.replace('PATH', 'src/a b.txt')}EOF\n"},
        ),
        ("gemini", "write_file", {"file_path": "a b.txt", "content": NEW.decode()}),
        ("gemini", "replace", {"file_path": "../src/a b.txt", **EDIT}),
    ],
)
def test_file_tool_is_previewed_captured_and_undone(server, agent, tool, arguments):
    server.write_files({"src/a b.txt": OLD})
    session = HookSession(server, agent, server.root / "src")
    arguments = json.loads(json.dumps(arguments).replace("PATH", f"{server.root}/src/a b.txt"))
    assert session.send_before_event(tool, **arguments).verdict == "silent"
    (started,) = session.list_actions()
    assert (get_state(started), started.paths[0].after_sha256) == ("EXECUTING", compute_sha256(NEW))
    assert server.read_files() == {"src/a b.txt": OLD}

    server.write_files({"src/a b.txt": NEW, "mine.txt": b"saved meanwhile"})
    ended = session.send_after_event()
    assert (get_state(ended), ended.flags, ended.requester) == ("EXECUTED", [], agent)
    server.undo_action(ended)
    assert server.read_files() == {"src/a b.txt": OLD, "mine.txt": b"saved meanwhile"}


@pytest.mark.parametrize(
    ("agent", "tool", "arguments", "expected_content"),
    [
        ("claude", "Edit", {"old_string": "one", "new_string": ""}, b"two\r\n"),
        ("claude", "Edit", {"old_string": "on", "new_string": ""}, b"e\r\ntwo\r\n"),
        ("gemini", "write_file", {"content": "new\n"}, b"new\r\n"),
    ],
)
def test_preview_matches_agent_line_ending_behavior(server, agent, tool, arguments, expected_content):
    server.write_files({"a.txt": b"one\r\ntwo\r\n"})
    session = HookSession(server, agent)
    session.send_before_event(tool, file_path="a.txt", **arguments)
    assert session.list_actions()[0].paths[0].after_sha256 == compute_sha256(expected_content)


def test_gemini_exit_code_ignores_command_output(gemini):
    gemini.send_before_event("run_shell_command", command="make")
    output = "<context>\nOutput: a\nExit Code: 7\nb\nExit Code: 3\nProcess Group PGID: 9\n</context>"
    assert gemini.send_after_event(tool_response={"llmContent": output}).exit_code == 3


def test_undo_of_new_file_removes_new_directories(server, claude):
    assert (
        claude.send_before_event("Edit", file_path="a/b/c.txt", old_string="", new_string="new").verdict
        == "silent"
    )
    server.write_files({"a/b/c.txt": b"new"})
    ended = claude.send_after_event()
    assert ended.flags == []
    server.undo_action(ended)
    assert read_tree(server.root) == {}


def test_notebook_edit_preview_matches_saved_file(server, claude):
    def build_notebook(**cell):
        return json.dumps({"cells": [{"id": "c", "cell_type": "code", **cell}]}, indent=1).encode() + b"\n"

    server.write_files({"a.ipynb": build_notebook(source="1", execution_count=3, outputs=["1"])})
    edit = {"notebook_path": "a.ipynb", "new_source": "2"}
    assert claude.send_before_event("NotebookEdit", cell_id="missing", **edit).verdict == "NOT_FOUND"
    assert claude.send_before_event("NotebookEdit", cell_id="c", **edit).verdict == "silent"
    assert claude.list_actions()[0].paths[0].after_sha256 == compute_sha256(
        build_notebook(source="2", execution_count=None, outputs=[])
    )


def test_command_is_captured_with_exit_code_and_output(server, claude):
    server.write_files({"a.txt": OLD})
    assert claude.send_before_event("Bash", command="make", description="Build").verdict == "allow"
    (server.root / "a.txt").rename(server.root / "b.txt")
    ended = claude.send_after_event(event="PostToolUseFailure", error="Exit code 2\nno rule")
    assert (get_state(ended), ended.exit_code, ended.title, ended.flags) == ("FAILED", 2, "Build", [])
    assert b"no rule" in server.reviewer.output(ended.id)
    server.undo_action(ended)
    assert server.read_files() == {"a.txt": OLD}


@pytest.mark.parametrize("arguments", [{"command": "ls"}, {"command": "ls", "run_in_background": True}])
def test_read_only_command_captures_nothing(server, claude, arguments):
    assert claude.send_before_event("Bash", **arguments).verdict == "silent"
    server.write_files({"mine.txt": OLD})
    ended = claude.send_after_event(tool_response={"stdout": "done"})
    assert (get_state(ended), ended.undoable, ended.paths) == ("EXECUTED", False, [])


def test_command_requiring_network_isolation_is_blocked(claude):
    assert claude.send_before_event("Bash", command="npm test").verdict == "EXECUTOR_NOT_READY"


@pytest.mark.parametrize("rest", ["EOF\nrm a\nEOF\n", "EOF\nrm a"])
def test_patch_followed_by_command_is_proposed_as_command(codex, rest):
    line = f"apply_patch <<'EOF'\n{wrap_patch('*** Add File: a')}{rest}"
    assert codex.send_before_event("Bash", command=line).verdict == "PENDING"
    assert codex.list_actions()[0].family == "terminal"


def test_edit_without_match_is_blocked_with_hint(server, claude):
    server.write_files({"a.txt": b"total = price * count\n"})
    response = claude.send_before_event(
        "Edit", file_path="a.txt", old_string="total = price*count", new_string=""
    )
    assert (response.verdict, "total = price * count" in response.message) == ("NO_MATCH", True)


@pytest.mark.parametrize(
    ("agent", "tool", "arguments", "verdict"),
    [
        ("claude", "Read", {"file_path": "src/a.py"}, "silent"),
        ("claude", "Read", {"file_path": ".env"}, "PENDING"),
        ("claude", "Read", {"file_path": "alias"}, "PENDING"),
        ("claude", "Read", {"file_path": "data/locked.txt"}, "DENIED"),
        ("claude", "Grep", {"path": "src"}, "silent"),
        ("claude", "Grep", {"path": "src", "glob": "*"}, "PENDING"),
        ("claude", "Grep", {"path": ".env"}, "PENDING"),
        ("claude", "Grep", {"glob": "*.{py,md}"}, "silent"),
        ("claude", "Grep", {"glob": "*.{py,pem}"}, "PENDING"),
        ("claude", "Grep", {}, "DENIED"),
        ("codex", "view_image", {"path": ".env"}, "PENDING"),
        ("gemini", "read_file", {"file_path": ".env"}, "PENDING"),
        ("gemini", "grep_search", {"dir_path": "src", "no_ignore": True}, "PENDING"),
        ("gemini", "read_many_files", {"include": ["src/**/*.py"]}, "silent"),
        ("gemini", "read_many_files", {"include": ["src/a.py", "keys/*"]}, "PENDING"),
    ],
)
def test_reads_and_searches_obey_the_policy(server, agent, tool, arguments, verdict):
    server.run_git("init", "-q")
    server.write_files(dict.fromkeys([".env", "src/.env", "src/a.py", "keys/a.pem", "data/locked.txt"], b"x"))
    server.write_files({".gitignore": b".env\n"})
    (server.root / "alias").symlink_to(".env")
    session = HookSession(server, agent)
    assert session.send_before_event(tool, **arguments).verdict == verdict
    assert get_state(session.list_actions()[0]) == {"silent": "EXECUTED"}.get(verdict, verdict)


def test_write_outside_workspace_needs_approval_and_redacts_path(server, claude, tmp_path):
    write = {"file_path": str(tmp_path / "notes.txt"), "content": "remember"}
    assert claude.send_before_event("Read", file_path=write["file_path"]).verdict == "silent"
    assert claude.send_before_event("Write", **write).verdict == "PENDING"
    (action,) = claude.list_actions()
    assert (action.flags, action.undoable, "notes" in str(action)) == (
        [pb.FLAG_OUTSIDE_WORKSPACE],
        False,
        False,
    )
    assert server.reviewer.detail(action.id).preview.text == f"{write['file_path']}\n\nremember"
    server.approve_action(action, "APPROVED")
    assert claude.send_before_event("Write", **write).verdict == "allow"
    assert get_state(claude.send_after_event()) == "EXECUTED"


def test_calls_crossing_workspace_boundary_are_guarded(server, codex, tmp_path):
    (server.root / "out").symlink_to(tmp_path)
    assert codex.send_before_event("Bash", {"cwd": str(tmp_path)}, command="make").verdict == "PENDING"
    assert (
        codex.send_before_event("apply_patch", command=wrap_patch("*** Add File: out/a\n+a")).verdict
        == "PENDING"
    )
    both = wrap_patch("*** Add File: a\n+a\n*** Add File: ../a\n+a")
    assert codex.send_before_event("apply_patch", command=both).verdict == "PATH_OUTSIDE_WORKSPACE"
    assert (
        HookSession(server, cwd=tmp_path)
        .send_before_event("Write", file_path=f"{server.root}/locked", content="")
        .verdict
        == "DENIED"
    )


def test_new_worktree_is_guarded_and_labelled(server, tmp_path):
    server.run_git("init", "-q")
    server.run_git("commit", "-qm", "First", "--allow-empty")
    server.run_git("worktree", "add", "-qb", "fix/login", tmp_path / "login")
    session = HookSession(server, cwd=tmp_path / "login")
    assert session.send_before_event("Write", file_path="asked", content="").verdict == "PENDING"
    (action,) = session.list_actions()
    assert (action.workspace, action.branch, action.paths[0].path) == ("project@login", "fix/login", "asked")
    server.reviewer.remove_workspace("project@login")
    assert session.send_before_event("Write", file_path="asked", content="").verdict == "silent"
