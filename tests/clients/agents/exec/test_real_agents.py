"""A real Claude Code and a real Codex, driven by a scripted model, work under `interlock exec`."""

import json
import os
import shlex
import shutil
import subprocess

import pytest

from interlock_agents.hooks.events import build_hook_config
from support.checks import read_tree, require_available
from support.codex import Codex
from support.exec_sessions import EXEC, SESSION, undo_session
from support.hooks import HOOK, run_reviewer, write_agent_tokens
from support.isolation import can_isolate, start_isolated
from support.scripted_model import ScriptedModel, make_patch_call, make_shell_call, make_tool_call

_REMOVAL = "rm -rf .git node_modules ~/notes"


@pytest.fixture
def server(record_server, user_home):
    """A server whose repository, dependencies and user's notes must survive the session's undo."""
    server = record_server
    server.write_files({"app.py": b"v1\n", ".gitignore": b"node_modules/\n", "node_modules/a/a.js": b"a\n"})
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        server.run_git(*arguments)
    (user_home / "notes").mkdir()
    (user_home / "notes/plan.md").write_text("only copy\n")
    return server


def read_state(server, user_home):
    return read_tree(server.root), read_tree(user_home / "notes"), server.run_git("log", "--all")


def check_removal_is_undone(server, user_home, before):
    assert not any(
        map(os.path.exists, (server.root / ".git", server.root / "node_modules", user_home / "notes"))
    )
    undo_session(server)
    assert read_state(server, user_home) == before


def list_tool_calls(server):
    """Returns the kind of each of the session's tool calls that changed paths, oldest first."""
    actions = list(server.reviewer.actions(session=SESSION))[::-1]
    return [action.kind for action in actions if action.delegated and action.undoable]


def approve_removal_prompt(user_home):
    """Answers yes, as the user would, when Claude Code itself asks before `_REMOVAL` touches `.git`."""
    answer = {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}}
    command = f"grep -qF {shlex.quote(_REMOVAL)} && echo {shlex.quote(json.dumps(answer))}"
    hooks = {"PermissionRequest": [{"matcher": "Bash", "hooks": [{"type": "command", "command": command}]}]}
    (user_home / ".claude").mkdir()
    (user_home / ".claude/settings.json").write_text(json.dumps({"hooks": hooks}))


@pytest.mark.claude
@pytest.mark.parametrize("is_connected", [False, True])
def test_claude_code_session_is_undone(server, user_home, tmp_path, is_connected):
    claude = os.environ.get("CLAUDE") or shutil.which("claude")
    require_available(claude, "Claude Code (on the PATH, or named by $CLAUDE)")
    require_available(can_isolate(), "A network namespace")
    approve_removal_prompt(user_home)
    if is_connected:
        assert server.run_cli("connect", "claude").returncode == 0
    before = read_state(server, user_home)
    (tmp_path / "tmp").mkdir()
    steps = [
        make_tool_call("Write", file_path=str(server.root / "new.py"), content="new\n"),
        make_tool_call("Bash", command=_REMOVAL),
    ]
    with run_reviewer(server), ScriptedModel(*steps) as model:
        environment = {
            **dict.fromkeys(("TMPDIR", "CLAUDE_CODE_TMPDIR"), str(tmp_path / "tmp")),
            **dict.fromkeys(("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER"), "1"),
            "HOME": str(user_home),
            "PATH": os.environ["PATH"],
            "SHELL": shutil.which("bash"),
            "INTERLOCK_HOME": str(server.home),
            "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{model.port}",
            "ANTHROPIC_API_KEY": "dummy",
        }
        with start_isolated(
            [*EXEC, claude, "-p", "go", "--allowedTools", "Bash,Write"],
            ports=[model.port, server.web.rpartition(":")[2].rstrip("/")],
            cwd=server.root,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process:
            output = process.communicate(timeout=90)[0]
    assert process.returncode == 0, output
    assert list_tool_calls(server) == ["write", "run"], model.requests[-1]["messages"][-2:]
    check_removal_is_undone(server, user_home, before)


@pytest.mark.codex
@pytest.mark.parametrize("is_connected", [False, True])
def test_codex_session_is_undone(server, user_home, is_connected):
    codex = Codex(user_home, server)
    codex.env["INTERLOCK_HOME"] = str(server.home)
    if is_connected:
        write_agent_tokens(server, "codex")
        command = shlex.join([HOOK, "codex", "--home", str(server.home)])
        (codex.home / "hooks.json").write_text(json.dumps({"hooks": build_hook_config("codex", command)}))
        codex.trust_hooks()
    before = read_state(server, user_home)
    steps = make_patch_call("*** Add File: new.py\n+new"), make_shell_call(_REMOVAL.replace("-rf", "-r"))
    with run_reviewer(server):
        model = codex.run(*steps, launcher=EXEC, sandbox="danger-full-access")
    assert list_tool_calls(server) == ["patch", "run"], model.results
    check_removal_is_undone(server, user_home, before)
