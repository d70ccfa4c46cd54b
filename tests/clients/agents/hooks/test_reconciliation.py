"""What is recorded when a tool's effect differs from its preview, or its after-event is missing."""

import pytest

from interlock.v1.action_pb2 import FLAG_DIFFERS_FROM_PREVIEW
from support.checks import assert_raises_reason, get_state
from support.hooks import HookSession, write_agent_tokens
from support.scripted_model import wrap_patch
from support.subprocess_server import SubprocessServer

WRITE = {"file_path": "a.txt", "content": "new"}


def list_uncertain_paths(action):
    return [touched.path for touched in action.paths if touched.uncertain]


@pytest.mark.parametrize("files", [{"a.txt": b"new\n"}, {}])
def test_result_differing_from_preview_is_flagged(server, claude, files):
    claude.send_before_event("Write", **WRITE)
    server.write_files(files)
    ended = claude.send_after_event()
    assert (get_state(ended), ended.flags, list_uncertain_paths(ended)) == (
        "EXECUTED",
        [FLAG_DIFFERS_FROM_PREVIEW],
        [],
    )
    assert ("a.txt" in ended.run.summary, ended.undoable) == (True, bool(files))


@pytest.mark.parametrize(
    ("event", "files", "expected_state", "uncertain_paths"),
    [
        ("Stop", {"a.txt": b"new"}, "EXECUTED", []),
        ("UserPromptSubmit", {}, "FAILED", []),
        ("SessionEnd", {"a.txt": b"mine"}, "INTERRUPTED", ["a.txt"]),
    ],
)
def test_file_tool_without_after_event_is_reconciled_from_files(
    server, claude, event, files, expected_state, uncertain_paths
):
    claude.send_before_event("Write", **WRITE)
    server.write_files(files)
    ended = claude.send_event(event)
    assert (get_state(ended), list_uncertain_paths(ended), ended.undoable) == (
        expected_state,
        uncertain_paths,
        bool(files),
    )


def test_undo_of_command_without_after_event_requires_paths(server, gemini):
    gemini.send_before_event("run_shell_command", command="make")
    server.write_files({"built": b"x", "mine": b"x"})
    ended = gemini.send_event("AfterAgent")
    assert get_state(ended) == "INTERRUPTED"
    with assert_raises_reason("UNDO_CONFLICT"):
        server.reviewer.undo(ended.id)
    server.undo_action(ended, paths=["built"])
    assert server.read_files() == {"mine": b"x"}


def test_parallel_calls_are_paired_by_id(server, claude):
    claude.send_before_event("Bash", command="make")
    command = claude.last_call
    claude.send_before_event("Write", **WRITE)
    server.write_files({"a.txt": b"new", "built": b"x"})
    claude.send_after_event(command)
    assert [get_state(action) for action in claude.list_actions()] == ["EXECUTING", "EXECUTED"]
    claude.send_after_event()
    assert [
        [(touched.path, touched.uncertain) for touched in action.paths] for action in claude.list_actions()
    ] == [
        [("a.txt", False)],
        [("built", False)],
    ]


def test_turn_end_keeps_actions_of_subagents_and_other_sessions(server, claude):
    other = HookSession(server)
    other.send_before_event("Bash", command="ls")
    claude.send_before_event("Bash", {"agent_id": "helper"}, command="ls")
    assert get_state(claude.send_event("Stop")) == "EXECUTING"
    assert get_state(claude.send_event("SubagentStop", agent_id="helper")) == "INTERRUPTED"
    assert get_state(other.list_actions()[0]) == "EXECUTING"


def test_next_codex_call_ends_failed_patch(server, codex):
    codex.send_before_event("apply_patch", command=wrap_patch("*** Add File: a.txt\n+first"))
    codex.send_before_event("Bash", command="make")
    server.write_files({"a.txt": b"made"})
    command_action = codex.send_after_event(tool_response="")
    assert (
        get_state(codex.list_actions()[1]),
        command_action.paths[0].path,
        list_uncertain_paths(command_action),
    ) == (
        "FAILED",
        "a.txt",
        [],
    )


def test_cancel_ends_capture(server, claude):
    claude.send_before_event("Bash", command="make")
    server.write_files({"built": b"x"})
    ended = server.reviewer.cancel(claude.list_actions()[0].id)
    assert (get_state(ended), list_uncertain_paths(ended)) == ("CANCELLED", ["built"])
    assert claude.send_after_event() == ended


def test_session_end_releases_intents(server, claude):
    server.create_client("claude", "agent", session=claude.id).claim(["a.txt"])
    assert claude.send_before_event("Write", **WRITE).verdict == "silent"
    claude.send_event("SessionEnd")
    assert server.reviewer.intents() == []


@pytest.mark.parametrize("split", [False, True])
def test_started_action_survives_restart(tmp_path, split):
    with SubprocessServer(tmp_path, "record", split=split) as server:
        write_agent_tokens(server)
        session = HookSession(server)
        assert session.send_before_event("Bash", command="make").verdict == "silent"
        server.write_files({"built": b"x"})
        server.restart("guarded-action", "executors")
        ended = session.send_after_event(tool_response={"stdout": "ok"})
        assert (get_state(ended), server.reviewer.output(ended.id)) == ("EXECUTED", b"ok")
        server.undo_action(ended)
        assert server.read_files() == {}


def test_capture_ignores_codex_sandbox_directories(server, codex):
    (server.root / ".aws").mkdir()
    assert codex.send_before_event("Bash", command="make").verdict == "silent"
    (server.root / ".aws").rmdir()
    (server.root / ".codex").mkdir()
    server.write_files({".agents/notes.md": b"kept"})
    assert [touched.path for touched in codex.send_after_event().paths] == [".agents", ".agents/notes.md"]
