"""The CLI's behaviour when no server is running."""

import json
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from interlock.home import find_home
from interlock.version import VERSION
from interlock_cli.commands import COMMAND_GROUPS
from interlock_cli.parser import parse_arguments
from interlock_common.auth.tokens import TokenAuthority, get_role_name
from support.cli_output import get_error_reason, get_stdout

COMMANDS = [name for group in COMMAND_GROUPS.values() for name in group]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_documentation(command, capfd, pytestconfig):
    with pytest.raises(SystemExit) as exit_info:
        parse_arguments([command, "--help"])
    assert exit_info.value.code == 0
    assert f"usage: interlock {command}" in capfd.readouterr().out
    assert f"`{command}" in (pytestconfig.rootpath / "docs/cli.md").read_text()


def test_version_option_prints_version(offline_cli):
    assert get_stdout(offline_cli.run_cli("--version")) == f"interlock {VERSION}\n"


def test_mistyped_command_prints_suggestion(offline_cli):
    result = offline_cli.run_cli("aprove")
    get_stdout(result, 2)
    assert b"`approve`" in result.stderr


@pytest.mark.parametrize(
    "words",
    [
        ("approve", "abcd", "--digest", ""),
        ("approve", "abcd", "abce", "--digest", "d"),
        ("rm", "a", "--expect", ""),
        ("undo", "abcd", ""),
        ("log", "--since", "soon"),
        ("edit", "a", "b", "c", "--count", "99999999999"),
        ("edit", "a", "caf\udce9", "c"),
        ("review",),
    ],
    ids=ascii,
)
def test_invalid_arguments_exit_with_usage_error(offline_cli, words):
    assert get_stdout(offline_cli.run_cli(*words), 2) == ""


def test_missing_directory_error_names_directory(offline_cli):
    result = offline_cli.run_cli("-C", "nowhere", "pending", "--json")
    get_stdout(result, 1)
    error = json.loads(result.stderr)
    assert (error["reason"], "nowhere" in error["message"]) == ("NOT_FOUND", True)


@pytest.mark.parametrize(("words", "code"), [(["log"], 1), (["run", "true"], 125)])
def test_non_utf8_workspace_name_is_invalid_request(offline_cli, words, code):
    assert (
        get_error_reason(offline_cli.run_cli("-W", "caf\udce9", *words, token="any"), code)
        == "INVALID_REQUEST"
    )


def test_tilde_with_unknown_user_is_literal_path(offline_cli, monkeypatch):
    assert (
        get_error_reason(offline_cli.run_cli("policy", "check", "~no-such-user/policy.toml"), 1)
        == "NOT_FOUND"
    )
    monkeypatch.setenv("INTERLOCK_HOME", "~no-such-user/home")
    assert find_home() == Path.cwd() / "~no-such-user/home"


def test_pending_without_server_exits_unavailable(offline_cli):
    assert get_error_reason(offline_cli.run_cli("pending"), 5) == "UNAVAILABLE"


def test_status_json_with_unreachable_server_prints_json_error(offline_cli):
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))  # Reserved, but not listening.
        offline_cli.env["INTERLOCK_ADDRESS"] = f"127.0.0.1:{bound_socket.getsockname()[1]}"
        result = offline_cli.run_cli("status", "--json", token="any")
    get_stdout(result, 5)
    assert json.loads(result.stderr)["reason"] == "UNAVAILABLE"


def test_token_create_prints_only_the_token(offline_cli):
    printed = get_stdout(
        offline_cli.run_cli("token", "create", "ada", "--role", "agent", "--workspace", "api", "--ttl", "1h")
    )
    tokens = TokenAuthority(offline_cli.home)
    tokens.add_revocations([])
    identity = tokens.verify_token(printed.removesuffix("\n"))
    assert (identity.name, get_role_name(identity.role), identity.workspaces) == ("ada", "agent", ["api"])


def test_token_create_executor_without_family_is_invalid(offline_cli):
    assert (
        get_error_reason(offline_cli.run_cli("token", "create", "hook", "--role", "executor"))
        == "INVALID_REQUEST"
    )


def test_frequent_commands_import_no_slow_modules():
    rare = {"serve", "config", "token", "completion", "open"}
    rare |= {"connect", "doctor", "service", "bypass", "key", "secrets", "home"}
    frequent = [name for name in COMMANDS if name not in rare]
    script = (
        f"import sys, {', '.join(f'interlock_cli.commands.{name}' for name in frequent)}; print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "grpc" in loaded
    assert not loaded & {"pydantic", "jwt", "interlock_host", "interlock_common", "argcomplete"}


@pytest.mark.parametrize(
    ("line", "expected"), [("interlock pen", "pending"), ("interlock rm --dry", "--dry-run")]
)
def test_completion_in_bash_completes_commands_and_options(offline_cli, line, expected):
    script = f"""PATH={sys.prefix}/bin:$PATH; eval "$(interlock completion bash)"
    COMP_LINE='{line}' COMP_POINT={len(line)}
    _python_argcomplete interlock; echo ${{COMPREPLY[@]}}"""
    assert subprocess.check_output(["bash", "-c", script], env=offline_cli.env, text=True).split() == [
        expected
    ]


def show_settings(server, content=None):
    """Writes `content` as the settings file, if given, and returns the parsed output of `config show`."""
    if content is not None:
        server.home.mkdir(exist_ok=True)
        (server.home / "settings.toml").write_bytes(content)
    return tomllib.loads(get_stdout(server.run_cli("config", "show")))


def test_config_init_writes_defaults_and_never_overwrites(offline_cli):
    defaults = show_settings(offline_cli)
    get_stdout(offline_cli.run_cli("config", "init"))
    get_stdout(offline_cli.run_cli("config", "validate"))
    path = offline_cli.home / "settings.toml"
    uncommented = path.read_bytes().replace(b"\n# ", b"\n").split(b"\n\n", 1)[1]
    actual = show_settings(offline_cli, uncommented)
    for name, default in defaults.items():  # A setting without a default has an example value.
        assert (
            actual[name].items() >= default.items() if isinstance(default, dict) else actual[name] == default
        )
    assert actual["listen"] == "127.0.0.1:7433"
    assert get_error_reason(offline_cli.run_cli("config", "init")) == "ALREADY_EXISTS"
    assert path.read_bytes() == uncommented


def test_config_show_reads_bom_and_crlf_and_environment_overrides_file(offline_cli):
    offline_cli.env["INTERLOCK_LIMITS__PATHS"] = "7"
    limits = show_settings(offline_cli, b"\xef\xbb\xbf[limits]\r\npaths = 5\r\noutput_bytes = 1537\r\n")[
        "limits"
    ]
    assert (limits["paths"], limits["output_bytes"]) == (7, "1537B")


def test_config_relative_policy_path_resolves_against_settings_file(offline_cli):
    offline_cli.write_files({"mine.toml": b""})
    assert show_settings(offline_cli, b'policy = "mine.toml"')["policy"] == str(
        offline_cli.home / "mine.toml"
    )
    assert get_error_reason(offline_cli.run_cli("config", "validate")) == "NOT_FOUND"


@pytest.mark.parametrize("line", ["pths = 5", "paths = true", "paths = 0", 'request_bytes = "1,5GiB"'])
def test_config_validate_invalid_setting_names_key(offline_cli, line):
    offline_cli.write_files({"draft.toml": f"[limits]\n{line}".encode()})
    result = offline_cli.run_cli("config", "validate", "draft.toml")
    assert get_error_reason(result) == "INVALID_REQUEST"
    assert f"draft.toml: limits.{line.split()[0]}" in result.stderr.decode()
