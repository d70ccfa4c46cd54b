"""On any error the hook blocks a guarded call, and prints nothing for an unguarded one."""

import json
import shutil
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from interlock_agents.hooks import events, main
from interlock_agents.hooks.errors import ToolBlockedError
from interlock_agents.hooks.gateway import GatewayClient
from interlock_agents.hooks.home import Home
from support.hooks import HookResponse, HookSession


@pytest.fixture
def stopped_server(server, tmp_path):
    """A copy of the home whose server was killed: its port is bound, and nothing listens."""
    home = tmp_path / "home"
    shutil.copytree(server.home / "agents", home / "agents")
    shutil.copy(server.home / "workspaces.json", home)
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        (home / "server.json").write_text(
            json.dumps({"web": f"http://127.0.0.1:{bound_socket.getsockname()[1]}"})
        )
        yield SimpleNamespace(home=home, root=server.root, socket=bound_socket)


def test_hook_without_server_denies_only_inside_workspace(stopped_server, tmp_path):
    response = HookSession(stopped_server, "codex").send_before_event("Bash", command="ls")
    assert (response.verdict, "interlock serve" in response.message) == ("UNAVAILABLE", True)
    outside = HookSession(stopped_server, cwd=tmp_path)
    assert outside.send_before_event("Bash", command="rm a").verdict == "silent"
    assert outside.send_before_event("Write", file_path="a", content="").verdict == "silent"
    assert (
        HookResponse(
            HookSession(stopped_server).start(b'{"hook_event_name": "Stop", "session_id": "a"}')
        ).verdict
        == "silent"
    )


def test_call_to_unresponsive_server_times_out(stopped_server):
    stopped_server.socket.listen()
    with pytest.raises(ToolBlockedError, match="TIMED_OUT"):
        GatewayClient(Home(str(stopped_server.home)), "claude", 0.05).call("GetStatus")


@pytest.mark.parametrize(("seconds", "verdict"), [(60, "silent"), (-1, "UNAVAILABLE"), (None, "UNAVAILABLE")])
def test_bypass_works_without_server(stopped_server, seconds, verdict):
    (stopped_server.home / "pause.json").write_text(json.dumps({"until": seconds and time.time() + seconds}))
    assert HookSession(stopped_server).send_before_event("Bash", command="rm a").verdict == verdict


@pytest.mark.parametrize("token", ["", "wrong", "two\r\nlines"])
def test_invalid_token_denies_with_remedy(server, stopped_server, token):
    shutil.copy(server.home / "server.json", stopped_server.home)
    (stopped_server.home / "agents/claude.token").write_text(token)
    response = HookSession(stopped_server).send_before_event("Bash", command="ls")
    assert (response.verdict, "interlock connect claude" in response.message) == ("UNAUTHENTICATED", True)


@pytest.mark.parametrize("stdin", [b"", b"\xff", b"[]", b'{"hook_event_name": "PreToolUse"}', b"[" * 50_000])
def test_malformed_event_denies(claude, stdin):
    assert HookResponse(claude.start(stdin)).verdict == "INVALID_REQUEST"


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("Write", {"file_path": "a"}),
        ("Write", {"file_path": "a\0", "content": ""}),
        ("Bash", {"command": None}),
        ("Bash", {"command": "ls \ud800"}),
    ],
)
def test_malformed_arguments_deny(claude, tool, arguments):
    assert claude.send_before_event(tool, **arguments).verdict == "INVALID_REQUEST"


@pytest.mark.parametrize(("event", "code"), [("PreToolUse", 2), ("Stop", 1)])
def test_invalid_arguments_block_tool_but_not_turn_end(claude, event, code):
    hook = claude.start(json.dumps({"hook_event_name": event}).encode(), "--wait", "soon")
    assert (hook.communicate()[1].startswith(b"usage"), hook.returncode) == (True, code)


def test_hook_sees_added_and_removed_workspace(server, tmp_path):
    session = HookSession(server, cwd=tmp_path)
    server.reviewer.add_workspace(tmp_path)
    assert session.send_before_event("Read", file_path="missing").verdict == "NOT_FOUND"
    server.reviewer.remove_workspace(tmp_path)
    assert session.send_before_event("Read", file_path="missing").verdict == "silent"


def test_hook_imports_only_fast_standard_library_modules(server):
    event = {
        "hook_event_name": "PreToolUse",
        "session_id": "bare",
        "cwd": str(server.root),
        "tool_use_id": "a",
    }
    event |= {"tool_name": "Bash", "tool_input": {"command": "ls"}}
    command = [
        sys.executable,
        "-I",
        "-S",
        "-X",
        "importtime",
        main.__file__,
        "claude",
        f"--home={server.home}",
    ]
    result = subprocess.run(command, input=json.dumps(event), capture_output=True, text=True)
    assert (result.stdout, len(list(server.reviewer.actions(session="bare")))) == ("", 1)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "socket" in imported
    assert imported.isdisjoint({"typing", "pathlib", "http", "argparse", "dataclasses", "hashlib"})


@pytest.mark.parametrize(("agent", "unit"), [("claude", 1), ("codex", 1), ("gemini", 1000)])
def test_configured_timeout_exceeds_hook_deadline(agent, unit):
    ((group,), *_) = events.build_hook_config(agent, "hook", wait_seconds=100).values()
    assert 100 + events.PROCESSING_TIMEOUT_SECONDS < group["hooks"][0]["timeout"] / unit < 200
