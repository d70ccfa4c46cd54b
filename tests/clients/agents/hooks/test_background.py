"""A command that outlives its tool call is captured until the turn ends."""

import pytest

from interlock.v1.action_pb2 import FLAG_IRREVERSIBLE
from interlock_agents.hooks.shell_lines import starts_background_job
from support.checks import get_state, wait_until
from support.hooks import HookSession, write_agent_tokens
from support.subprocess_server import SubprocessServer

TASK = {"backgroundTaskId": "b1"}


@pytest.mark.parametrize(
    ("agent", "tool", "arguments", "response"),
    [
        ("claude", "Bash", {"run_in_background": True}, {}),
        ("claude", "Bash", {}, TASK),
        ("claude", "Bash", {}, {"timedOutAfterMs": 120000}),
        ("claude", "Bash", {}, {"backgroundedByUser": True}),
        ("claude", "Bash", {"command": "make > log 2>&1 &"}, {}),
        ("claude", "Monitor", {}, {"taskId": "m1"}),
        ("codex", "Bash", {"command": "make &"}, ""),
        ("gemini", "run_shell_command", {"is_background": True}, {}),
        ("gemini", "run_shell_command", {}, {"llmContent": "Command moved to background (PID: 7)."}),
    ],
)
def test_change_after_tool_call_returned_is_undone(server, agent, tool, arguments, response):
    server.write_files({"plan.md": b"unsaved"})
    session, arguments = HookSession(server, agent), {"command": "make"} | arguments
    if session.send_before_event(tool, **arguments).verdict == "PENDING":
        server.approve_action(session.list_actions()[0], "APPROVED")
        session.send_before_event(tool, **arguments)
    assert get_state(session.send_after_event(tool_response=response)) == "EXECUTING"
    (server.root / "plan.md").unlink()
    server.undo_action(session.send_event("AfterAgent" if agent == "gemini" else "Stop"), paths=["plan.md"])
    assert server.read_files() == {"plan.md": b"unsaved"}


@pytest.mark.parametrize(
    ("fields", "expected_state"),
    [
        ({"background_tasks": []}, "EXECUTED"),
        ({"background_tasks": [{"id": "b2", "status": "running"}]}, "EXECUTED"),
        ({"background_tasks": [{"id": "b1", "status": "running"}]}, "INTERRUPTED"),
        ({}, "INTERRUPTED"),
    ],
)
def test_turn_end_flags_task_unless_known_to_have_ended(server, claude, fields, expected_state):
    claude.send_before_event("Bash", command="make")
    claude.send_after_event(tool_response=TASK | {"stdout": "started"})
    server.write_files({"built": b"x"})
    ended = claude.send_event("Stop", **fields)
    assert (get_state(ended), FLAG_IRREVERSIBLE in ended.flags) == (
        expected_state,
        expected_state != "EXECUTED",
    )
    assert (ended.paths[0].uncertain, server.reviewer.output(ended.id)) == (True, b"started")


def start_task(session, task_id, command="make"):
    """Returns the id of the tool call."""
    if session.send_before_event("Bash", command=command, run_in_background=True).verdict == "PENDING":
        session.server.approve_action(session.list_actions()[0], "APPROVED")
        session.send_before_event("Bash", command=command, run_in_background=True)
    session.send_after_event(tool_response={"backgroundTaskId": task_id})
    return session.last_call["tool_use_id"]


def send_task_notification(session, task_id, call_id, body):
    header = f"<task-notification>\n<task-id>{task_id}</task-id>\n<tool-use-id>{call_id}</tool-use-id>\n"
    prompt = f"{header}<output-file>/tasks/{task_id}.output</output-file>\n{body}\n</task-notification>"
    session.send_event("UserPromptSubmit", prompt=prompt)


def test_task_notification_ends_only_its_own_capture(server, claude):
    server.write_files({"plan.md": b"unsaved"})
    call_id = start_task(claude, "b1")
    start_task(claude, "b2", "make all")
    send_task_notification(claude, "b1", call_id, "<status>completed</status>")
    running, ended = claude.list_actions()
    assert (get_state(running), get_state(ended), list(ended.flags)) == ("EXECUTING", "EXECUTED", [])
    (server.root / "plan.md").unlink()
    server.undo_action(claude.send_event("Stop", background_tasks=[]), paths=["plan.md"])
    assert server.read_files() == {"plan.md": b"unsaved"}


@pytest.mark.parametrize(
    ("command", "body"),
    [
        ("make", "<status>running</status>"),
        ("make", "<event>\n<status>completed</status>\n</event>"),
        ("make &", "<status>completed</status>"),
    ],
)
def test_task_notification_keeps_capture_of_running_process(claude, command, body):
    send_task_notification(claude, "b1", start_task(claude, "b1", command), body)
    assert get_state(claude.list_actions()[0]) == "EXECUTING"
    assert get_state(claude.send_event("Stop")) == "INTERRUPTED"


def test_background_command_that_failed_to_start_ends_at_once(claude):
    claude.send_before_event("Bash", command="make", run_in_background=True)
    assert get_state(claude.send_after_event(event="PostToolUseFailure", error="Exit code 2")) == "FAILED"


def test_task_of_subagent_is_captured_until_main_turn_ends(claude):
    claude.send_before_event("Bash", {"agent_id": "explorer"}, command="make")
    claude.send_after_event(tool_response=TASK)
    assert get_state(claude.send_event("SubagentStop", agent_id="explorer")) == "EXECUTING"
    assert get_state(claude.send_event("Stop", background_tasks=[])) == "EXECUTED"


def test_identical_gemini_call_does_not_end_background_task(gemini):
    for content in ("Command moved to background (PID: 7).", "Output: done"):
        gemini.send_before_event("run_shell_command", command="make")
        gemini.send_after_event(tool_response={"llmContent": content})
    assert [get_state(action) for action in gemini.list_actions()] == ["EXECUTED", "EXECUTING"]


def test_background_capture_outlasts_delegated_for(tmp_path):
    with SubprocessServer(tmp_path, "record", actions__delegated_for="3s") as server:
        write_agent_tokens(server)
        session, unreported = HookSession(server), HookSession(server)
        start_task(session, "b1")
        unreported.send_before_event("Bash", command="make all")
        wait_until(lambda: get_state(unreported.list_actions()[0]) == "INTERRUPTED")
        server.write_files({"built": b"x"})
        ended = session.send_event("Stop", background_tasks=[])
        assert (get_state(ended), [touched.path for touched in ended.paths]) == ("EXECUTED", ["built"])


def test_background_task_survives_restart(tmp_path):
    with SubprocessServer(tmp_path, "record") as server:
        write_agent_tokens(server)
        session = HookSession(server)
        session.send_before_event("Bash", command="make")
        session.send_after_event(tool_response=TASK)
        server.restart("guarded-action")
        server.write_files({"built": b"x"})
        ended = session.send_event("Stop", background_tasks=[])
        assert (get_state(ended), ended.paths[0].path) == ("EXECUTED", "built")


@pytest.mark.parametrize("line", ["a &", "a & b", "(a &) # c", "sh -c 'a &'", "setsid a", "a & wait; b &"])
def test_background_job_is_detected(line):
    assert starts_background_job(line)


@pytest.mark.parametrize(
    "line",
    ["a && b", "a 2>&1 |& b &>c", "a 'b&c' d\\&", "a & b & wait", "cat <<'E'\na & b\nE", "a $((1&2)) # &"],
)
def test_other_ampersand_is_no_background_job(line):
    assert not starts_background_job(line)
