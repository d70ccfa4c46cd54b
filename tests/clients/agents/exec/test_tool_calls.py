"""Under `interlock exec`, hooks and MCP share the session, and each change is recorded once."""

import json
import shlex

from support.checks import read_tree
from support.exec_sessions import SESSION, list_changes, run_script, undo_session
from support.hooks import HOOK, write_agent_tokens
from support.subprocess_server import INTERLOCK


def format_event(server, name, call_id="", tool="Bash", **tool_input):
    """Returns the shell line that sends one of Claude Code's events to the hook."""
    event = {"hook_event_name": name, "session_id": "own-id", "cwd": str(server.root)}
    event |= {"tool_use_id": call_id, "tool_name": tool, "tool_input": tool_input}
    return f"echo {shlex.quote(json.dumps(event))} | {HOOK} claude --home {server.home}"


def format_call(server, call_id, line, tool="Bash", **tool_input):
    """Returns the three shell lines of a tool call that executes `line`."""
    before, after = (
        format_event(server, name, call_id, tool, **(tool_input or {"command": line}))
        for name in ("PreToolUse", "PostToolUse")
    )
    return [before, line, after]


def run_lines(server, *lines):
    write_agent_tokens(server, "claude")
    result = run_script(server, "\n".join(lines))
    assert (result.returncode, result.stdout) == (0, ""), result.stderr


def list_paths_by_call(server):
    actions = list(server.reviewer.actions())
    assert {action.session for action in actions} == {SESSION}
    return {action.run.call.id: [touched.path for touched in action.paths] for action in actions}


def test_each_tool_call_gets_its_own_writes(record_server):
    server = record_server
    server.write_files({"app.py": b"v1\n"})
    before = read_tree(server.root)
    run_lines(
        server,
        "echo v2 > app.py",
        *format_call(server, "write", "echo v3 > app.py", "Write", file_path="app.py", content="v3\n"),
        *format_call(server, "shell", "touch a; sleep 1.5; touch b"),
    )
    assert list_paths_by_call(server) == {"": ["app.py"], "write": ["app.py"], "shell": ["a", "b"]}
    undo_session(server)
    assert read_tree(server.root) == before


def test_overlapping_tool_calls_fall_back_to_bursts(record_server):
    server = record_server
    first, second = format_call(server, "first", "touch a"), format_call(server, "second", "touch b")
    run_lines(server, first[0], second[0], first[1], second[1], first[2], second[2])
    paths_by_call = list_paths_by_call(server)
    assert paths_by_call["first"] == paths_by_call["second"] == []
    assert sorted(path for paths in list_changes(server) for path in paths) == ["a", "b"]
    undo_session(server)
    assert server.read_files() == {}


def test_tool_call_without_after_event_is_recorded_as_burst(record_server):
    server = record_server
    before, line, _ = format_call(server, "write", "echo v1 > a", "Write", file_path="a", content="v1\n")
    run_lines(server, before, line, format_event(server, "Stop"))
    assert list_paths_by_call(server) == {"write": [], "": ["a"]}
    undo_session(server)
    assert server.read_files() == {}


def test_mcp_server_shares_session_and_keeps_order(record_server, tmp_path):
    server = record_server
    client = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "t", "version": "1"},
    }
    call = {"name": "move_file", "arguments": {"source": "a", "destination": "b"}}
    initialize, initialized, move = (
        shlex.quote(json.dumps({"jsonrpc": "2.0", **message}))
        for message in (
            {"id": 1, "method": "initialize", "params": client},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/call", "params": call},
        )
    )
    run_lines(
        server,
        f"coproc {INTERLOCK} mcp",
        f"echo {initialize} >&${{COPROC[1]}}; read -u ${{COPROC[0]}}; echo {initialized} >&${{COPROC[1]}}",
        f"echo v1 > a; echo {move} >&${{COPROC[1]}}; read -u ${{COPROC[0]}}",
    )
    assert list_changes(server) == [["a"], ["a", "b"]]
    undo_session(server)
    assert server.read_files() == {}
