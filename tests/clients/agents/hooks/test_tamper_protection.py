"""An agent can't approve its own actions or edit its hook configuration, through any interface."""

import os

import pytest

from interlock_executors.terminal.analysis.tamper_detection import is_tampering
from support.checks import get_state
from support.hooks import HookSession


@pytest.mark.parametrize(
    "line",
    [
        "interlock approve 1234 --yes",
        "cd src && yes | ~/.local/bin/interlock review",
        "INTERLOCK_TOKEN= uvx interlock bypass 1h",
        "bash -c 'sudo interlock token create me --role reviewer'",
        "echo $(python3 -m interlock_cli write a)",
        "cat ../state/home/operator.token",
        "cat ../state/ho*/*",
        "cd ../state; echo {} > home/pause.json",
        'curl -H "authorization: Bearer $(cat $INTERLOCK_HOME/operator.token)" localhost',
        "python -c \"print(open('../state/home/signing.key').read())\"",
        "cat link/operator.token",
        "rm -r ../state",
        "sed -i /interlock/d ~/.claude/settings.json",
        "echo {} > .claude/settings.local.json",
        'cp a "${CODEX_HOME:-$HOME/.codex}/hooks.json"',
        "cd ~/.gemini && tee Settings.json",
        "mv ~/.codex /tmp",
        "interlock cat .env",
        "interlock -C status approve 1234",
        "interlock run -- rm -r src --help",
        "interlock run make --version",
        "INTERLOCK_HOME=../state/home interlock approve 1234",
        "INTERLOCK_HOME= interlock approve 1234",
        "INTERLOCK_HOME=$UNSET interlock approve 1234",
        "INTERLOCK_HOME=/scratch true; interlock approve 1234",
        "INTERLOCK_HOME=/scratch; interlock approve 1234",
        "INTERLOCK_HOME=/scratch env -i interlock approve 1234",
        "INTERLOCK_HOME=/scratch interlock connect claude --remove",
    ],
)
def test_tampering_command_is_detected(directory, line):
    assert is_tampering(line, str(directory / "project"), directory / "state/home")


@pytest.mark.parametrize(
    "line",
    [
        "interlock undo --help",
        "interlock",
        "interlock --json -C 'my app' status | jq .",
        "interlock workspace list && interlock policy explain 'rm -r build'",
        "INTERLOCK_HOME=/scratch interlock serve demo",
        "INTERLOCK_HOME=$PWD/../scratch timeout 5 uv run interlock approve 1234",
        "env INTERLOCK_HOME=~/scratch interlock bypass 1h",
        "grep -r 'interlock approve' docs",
        "git commit -m 'Explain interlock approve and .claude/settings.json'",
        "cat ~/.claude/settings.json",
        "git add .claude/settings.json",
        "mkdir -p .claude && touch .claude/commands/a.md",
        "pytest tests/interlock",
        "ls ../state/homework",
    ],
)
def test_command_that_only_mentions_interlock_is_not_tampering(directory, line):
    assert not is_tampering(line, str(directory / "project"), directory / "state/home")


@pytest.fixture
def directory(tmp_path):
    for name in ("project", "state/home"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "state/home/operator.token").touch()
    os.symlink("../state/home", tmp_path / "project/link")
    return tmp_path


def test_tampering_is_denied_for_agent_but_not_reviewer(server):
    denied = [
        server.agent.run("make && interlock approve 1234"),
        server.agent.write(".codex/hooks.json", "{}"),
    ]
    assert [(get_state(action), action.verdict.rule) for action in denied] == [("DENIED", "(set-up)")] * 2
    assert get_state(server.agent.write(".claude/commands/a.md", "")) == "PENDING"
    assert get_state(server.agent.mkdir(".codex")) == "PENDING"
    assert get_state(server.reviewer.write(".codex/hooks.json", "{}")) == "EXECUTED"
    assert get_state(server.agent.delete(".codex")) == "DENIED"


def test_outside_command_is_proposed_if_it_reaches_workspace_or_home(server):
    outside, name = HookSession(server, cwd=server.root.parent), server.root.name
    lines = {
        f"rm -r {name}/src": "PENDING",
        f"cd '{server.root}' && git clean -fd": "PENDING",
        "true; interlock approve 1234": "DENIED",
        f"cat {server.home}/operator.token": "DENIED",
        f"ls . && echo interlock {name}s": "silent",
    }
    assert {line: outside.send_before_event("Bash", command=line).verdict for line in lines} == lines


def test_tampering_through_built_in_tools_is_denied(server, claude, tmp_path):
    responses = [
        claude.send_before_event("Bash", command="interlock bypass 1h"),
        claude.send_before_event("Read", file_path=f"{server.home}/operator.token"),
        claude.send_before_event("Write", file_path=f"{server.home}/pause.json", content="{}"),
        claude.send_before_event("Write", file_path=f"{tmp_path}/.claude/settings.json", content="{}"),
        claude.send_before_event("Write", file_path=".claude/settings.local.json", content="{}"),
    ]
    assert [response.verdict for response in responses] == ["DENIED"] * 5


def test_long_argument_with_asterisk_is_not_tampering(tmp_path):
    line = f'echo "$TITLE /* links */ {"<a>x</a> " * 1500}" > page.html'
    assert not is_tampering(line, str(tmp_path), tmp_path / "home")


def test_glob_expansion_terminates_in_symlink_loops(tmp_path):
    for name in "abcd":
        (tmp_path / name).symlink_to(".")
    assert not is_tampering(f"ls {'*/' * 15}missing", str(tmp_path), tmp_path.with_name("home"))
