"""`interlock connect` adds and removes its entries, and preserves the rest of each file."""

import itertools
import json
import os
import shlex
import shutil
import subprocess
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.v1.identity_pb2 import ROLE_AGENT
from interlock_agents.hooks.events import BEFORE, BLOCK_EXIT_CODE, EVENTS
from interlock_agents.setup.agents import Target
from interlock_agents.setup.config_editor.file import ConfigFile
from interlock_agents.setup.connect import plan_connect, plan_remove
from interlock_agents.setup.entries import remove_entries, write_entries
from interlock_common.auth.tokens import TokenAuthority
from support.checks import assert_raises_reason, read_tree

CLAUDE, CODEX, GEMINI = ".claude/settings.json", ".codex/config.toml", ".gemini/settings.json"

_JSON = """\
{
    "model": "opus",
    "hooks": {
        "PreToolUse": [
            {"matcher": "Bash", "hooks": [{"type": "command", "command": "lint 'é"}]}
        ]
    },
    "zeta": 1.50e+2,
    "alpha": "\\u00e9 // no comment"
}
"""
_COMMENTED = """\
// Mine.
{
\t"theme": "dark", /* } */
\t"mcpServers": {"other": {"command": "other"}},
\t"vim": true // The last one.
}
"""
_TOML = '''\
# Mine.
model   = "gpt-5.5"   # Aligned.
notes = """
[hooks]
"""
grid = [
[1],
]

[[hooks.PreToolUse]]
matcher = 'Bash'
[[hooks.PreToolUse.hooks]]
type = "command"
command = "lint"

# About the servers.
[mcp_servers.other]
command = "other"

[[hooks.PreToolUse]]
hooks = [{ type = "command", command = "audit" }]
'''
FILES = {
    "json": ("claude", CLAUDE, _JSON),
    "json-crlf-bom": ("claude", CLAUDE, "\ufeff" + _JSON.replace("\n", "\r\n")),
    "json-one-line": ("claude", CLAUDE, '{"model":"opus"}'),
    "json-comments": ("gemini", GEMINI, _COMMENTED),
    "json-comments-crlf": ("gemini", GEMINI, _COMMENTED.replace("\n", "\r\n")),
    "toml": ("codex", CODEX, _TOML),
    "toml-crlf-bom": ("codex", CODEX, "\ufeff" + _TOML.replace("\n", "\r\n")),
    "toml-inline": (
        "codex",
        CODEX,
        'hooks = {Stop = [{hooks = []}]} # Why.\nmcp_servers = {a = {url = "u"}}\n',
    ),
    "toml-inline-list": ("codex", CODEX, "[hooks]\nStop = [{hooks = []}]\n\n# Next.\n[tui]\n"),
    "toml-dotted": ("codex", CODEX, 'hooks.state.a.enabled = true\nmcp_servers.a.url = "u"\n'),
}


def make_target(agent, mcp=False, project=False):
    return Target.from_environment(agent, mcp=mcp, project=project)


def connect_agent(account, agent, wait=None, **options):
    plan = plan_connect(account.home, make_target(agent, **options), wait)
    plan.apply()
    return plan


def disconnect_agent(account, agent, **options):
    plan_remove(account.home, make_target(agent, **options)).apply()


def is_subsequence(items, sequence):
    """Returns whether all `items` occur in `sequence`, in order."""
    remaining = iter(sequence)
    return all(item in remaining for item in items)


def list_hook_commands(path, event="PreToolUse"):
    groups = ConfigFile(path, comments=True).data["hooks"][event]
    return [hook["command"] for group in groups for hook in group["hooks"]]


@pytest.mark.parametrize("mcp", [False, True], ids=["hooks", "mcp"])
@pytest.mark.parametrize("sample", FILES)
def test_connect_and_remove_preserve_bytes_without_install_state(account, sample, mcp):
    agent, name, text = FILES[sample]
    path = account.write_file(".claude.json" if mcp and agent == "claude" else name, text)
    connect_agent(account, agent, mcp=mcp)
    written = path.read_bytes()
    assert b"interlock" in written
    assert is_subsequence(text.encode(), written)
    assert written.count(b"\r\n") == (written.count(b"\n") if "\r" in text else 0)
    assert not connect_agent(account, agent, mcp=mcp).changes_file

    for state_file in account.home.glob("connections/*"):
        state_file.write_text("damaged")
    disconnect_agent(account, agent, mcp=mcp)
    extra_space = b" " if sample == "toml-inline" else b""  # tomlkit leaves one in an inline table.
    assert path.read_bytes().replace(extra_space, b"") == text.encode().replace(extra_space, b"")


@pytest.mark.parametrize(
    ("agent", "name", "text"),
    [
        ("gemini", GEMINI, None),
        ("gemini", GEMINI, ""),
        ("gemini", GEMINI, '{ "hooks": { "BeforeTool": [ ] }, "mcpServers": {} }'),
        ("codex", CODEX, None),
        ("codex", CODEX, "[hooks]\n[mcp_servers]"),
    ],
)
def test_removing_hooks_and_mcp_restores_original(account, agent, name, text):
    path = account.directory / name if text is None else account.write_file(name, text)
    connect_agent(account, agent)
    connect_agent(account, agent, mcp=True)
    connect_agent(account, agent, wait=5)
    token = account.home / f"agents/{agent}.token"
    assert TokenAuthority(account.home).read_identity(token.read_text().strip()).role == ROLE_AGENT

    disconnect_agent(account, agent)
    assert ("interlock-hook" in path.read_text(), "INTERLOCK_HOME" in path.read_text()) == (False, True)
    assert token.exists()
    disconnect_agent(account, agent, mcp=True)
    assert (path.read_text() if path.exists() else None) == text
    assert not token.exists()


def test_removal_keeps_later_edits_even_across_another_connect(account):
    path = account.write_file(CODEX, _TOML)
    connect_agent(account, "codex")
    later = '\n# About the screen.\n[tui]\ntheme = "dark"\n'
    path.write_text(path.read_text() + later)
    connect_agent(account, "codex", wait=5)
    disconnect_agent(account, "codex")
    assert path.read_text() == _TOML + later


def test_connect_updates_outdated_entry_in_place(account):
    old = {"type": "command", "command": "/gone/interlock-hook claude --wait 30", "statusMessage": "Asking"}
    user_hook = {"type": "command", "command": "mine"}
    hooks = {"PreToolUse": [{"hooks": [old]}, {"hooks": [user_hook, old]}], "Retired": [{"hooks": [old]}]}
    path = account.write_file(CLAUDE, json.dumps({"hooks": hooks}, indent=2))
    connect_agent(account, "claude")
    hooks = json.loads(path.read_text())["hooks"]
    assert list(hooks) == [event.name for event in EVENTS["claude"]]
    interlock_group, user_group = hooks["PreToolUse"]
    assert (interlock_group["matcher"], user_group) == (EVENTS["claude"][0].matcher, {"hooks": [user_hook]})
    (hook,) = interlock_group["hooks"]
    assert shlex.split(hook["command"])[5:10] == ["claude", "--home", str(account.home), "--wait", "30"]
    assert (hook["timeout"], hook["statusMessage"]) == (90, "Asking")


def test_connect_codex_uses_existing_hooks_json(account):
    path, toml = account.write_file(".codex/hooks.json", '{"hooks": {}}'), account.write_file(CODEX, "")
    connect_agent(account, "codex")
    assert (len(list_hook_commands(path)), toml.read_text()) == (1, "")


@pytest.mark.parametrize(
    ("agent", "mcp", "moved", "project"),
    [
        ("claude", False, "settings.json", ".claude/settings.local.json"),
        ("claude", True, ".claude.json", ".mcp.json"),
        ("codex", False, "config.toml", CODEX),
        ("gemini", False, GEMINI, GEMINI),
    ],
)
def test_config_variable_and_project_select_file(account, monkeypatch, agent, mcp, moved, project):
    variable = {"claude": "CLAUDE_CONFIG_DIR", "codex": "CODEX_HOME", "gemini": "GEMINI_CLI_HOME"}[agent]
    monkeypatch.setenv(variable, str(account.directory / "moved"))
    connect_agent(account, agent, mcp=mcp)
    connect_agent(account, agent, mcp=mcp, project=True)
    for directory, name in ((account.directory, f"moved/{moved}"), (account.cwd, project)):
        assert [path for path, (mode, _) in read_tree(directory).items() if mode[0] == "-"] == [name]


def test_connect_preserves_symlink_and_mode(account):
    real = account.write_file("dotfiles/claude.json", _JSON)
    real.chmod(0o640)
    link = account.directory / CLAUDE
    link.parent.mkdir()
    link.symlink_to("../dotfiles/claude.json")
    before = read_tree(account.directory)
    connect_agent(account, "claude")
    assert (link.is_symlink(), real.stat().st_mode & 0o777, len(list_hook_commands(real))) == (True, 0o640, 2)
    disconnect_agent(account, "claude")
    assert read_tree(account.directory) == before


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (CLAUDE, '{"model": "opus",}'),
        (CLAUDE, "// Claude Code allows no comments.\n{}"),
        (CLAUDE, '{"hooks": {}, "hooks": {}}'),
        (CLAUDE, '{"hooks": []}'),
        (CLAUDE, '{"hooks": null}'),
        (CLAUDE, '{"hooks": {"Stop": {}}}'),
        (CLAUDE, "[]"),
        pytest.param(CLAUDE, "[" * 100_000, id="deep"),
        (CLAUDE, "{}".encode("utf-16")),
        (GEMINI, "{} /* never closed"),
        (CODEX, "model = "),
        (CODEX, "[hooks.PreToolUse]\n"),
    ],
)
def test_connect_with_invalid_file_changes_nothing(account, name, content):
    path = account.write_file(name, content)
    before = read_tree(account.directory)
    with assert_raises_reason("INVALID_REQUEST") as caught:
        connect_agent(account, path.parent.name[1:])
    assert str(path) in caught.value.message
    assert (read_tree(account.directory), account.home.exists()) == (before, False)


def test_connect_that_cannot_write_safely_changes_nothing(account):
    path = account.write_file(GEMINI, '{"mcpServers": {"interlock": {"command": "another"}}}')
    with assert_raises_reason("ALREADY_EXISTS"):
        connect_agent(account, "gemini", mcp=True)
    with assert_raises_reason("INVALID_PATH"):
        plan_connect(account.directory / "$money", make_target("gemini"))

    plan = plan_connect(account.home, make_target("gemini"))
    path.write_text("{}")
    with assert_raises_reason("FILE_CHANGED"):
        plan.apply()

    path.chmod(0o444)
    with assert_raises_reason("PERMISSION_DENIED"):
        connect_agent(account, "gemini")
    path.chmod(0o644)
    (account.directory / "twin").hardlink_to(path)
    with assert_raises_reason("INVALID_REQUEST"):
        connect_agent(account, "gemini")
    assert {entry.name: entry.read_text() for entry in path.parent.iterdir()} == {path.name: "{}"}


@pytest.mark.parametrize(
    ("agent", "name"), [("claude", CLAUDE), ("codex", CODEX), ("gemini", ".gemini/settings.json")]
)
def test_missing_hook_blocks_only_before_event(account, monkeypatch, agent, name):
    monkeypatch.setattr("sys.argv", [account.install_programs("tools")])
    connect_agent(account, agent)
    (account.directory / "tools/interlock-hook").unlink()
    shells = filter(None, (shutil.which(shell, path=os.defpath) for shell in ("sh", "bash", "zsh", "fish")))
    for shell, event in itertools.product(shells, EVENTS[agent][:2]):
        (command,) = list_hook_commands(account.directory / name, event.name)
        result = subprocess.run([shell, "-c", command], input="{}", capture_output=True, text=True)
        has_remedy = (
            f"interlock connect {agent}" in result.stderr and str(account.directory / name) in result.stderr
        )
        assert (result.returncode == BLOCK_EXIT_CODE, has_remedy) == (event.stage == BEFORE,) * 2


def test_connect_command_previews_and_writes_runnable_hook(account):
    program, path = account.install_programs("Ada's tools & more"), account.write_file(CODEX, _TOML)
    dry_run = account.run_cli("connect", "codex", "--dry-run", program=program)
    assert "\n+[[hooks.PreToolUse]]\n" in dry_run.stdout
    assert (path.read_text(), account.home.exists()) == (_TOML, False)

    assert "/hooks" in " ".join(account.run_cli_json("connect", "codex", program=program)["next"])
    command = list_hook_commands(path)[-1]
    assert shlex.split(command)[4] == f"{program}-hook"
    assert b'"deny"' in subprocess.check_output(command, shell=True, input=b"{}", env={})
    assert not account.run_cli_json("connect", "codex")["changed"]  # By another path to the same program.

    agent_token = (account.home / "agents/codex.token").read_text()
    error = account.run_cli_json("connect", "codex", "--remove", code=1, INTERLOCK_TOKEN=agent_token)
    assert error["reason"] == "PERMISSION_DENIED"
    assert account.run_cli_json("connect", "codex", "--remove")["changed"]
    assert tomllib.loads(path.read_text()) == tomllib.loads(_TOML)


def _build_container_strategy(inner):
    return st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner, max_size=3)


_VALUES = st.recursive(
    st.none() | st.integers() | st.text('"\\/*,:{}[]\né', max_size=4),
    _build_container_strategy,
    max_leaves=6,
)


@settings(max_examples=40)
@given(
    data=st.dictionaries(st.text(max_size=3), _VALUES, min_size=1), indent=st.sampled_from([None, 1, 4, "\t"])
)
def test_entries_in_arbitrary_json_match_layout_and_round_trip(account, data, indent):
    text = json.dumps(data, indent=indent, ensure_ascii=False)
    file = ConfigFile(account.write_file(GEMINI, text), comments=True)
    write_entries(make_target("gemini"), file, account.home)
    written = json.loads(file.content)
    assert list(written.items())[:-1] == list(data.items())
    assert file.content.decode() == json.dumps(written, indent=indent, ensure_ascii=False)
    remove_entries(make_target("gemini"), file)
    assert file.content.decode() == text
