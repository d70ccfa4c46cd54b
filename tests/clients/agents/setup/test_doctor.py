"""`interlock doctor` reports problems of the server and of connected agents."""

import json
import os
import subprocess

import pytest

from interlock_agents.hooks.events import EVENTS
from interlock_agents.setup.agents import Target
from interlock_agents.setup.connect import plan_connect
from interlock_agents.setup.doctor.checks import check_agents
from interlock_common.tracer.tracer import is_tracing_available
from support.checks import wait_until
from support.clocks import revoke_with_future_timestamp
from support.codex import Codex
from support.isolation import start_isolated
from support.subprocess_server import INTERLOCK, SubprocessServer


def parse_levels(output):
    findings = [json.loads(line) for line in output.splitlines()]
    assert all(finding["remedy"] for finding in findings if finding["level"] == "problem")
    return {finding["check"]: finding["level"] for finding in findings}


def run_doctor(account, **options):
    result = account.run_cli("doctor", "--json", **options)
    levels = parse_levels(result.stdout)
    assert (result.returncode, result.stderr) == ("problem" in levels.values(), "")
    return levels


def select_checks(level, levels):
    return {check for check in levels if levels[check] == level}


def connect_agent(account, agent, mcp=False, project=False):
    plan = plan_connect(account.home, Target.from_environment(agent, mcp=mcp, project=project))
    plan.apply()
    return plan.file.path


def find_problems(account):
    return {finding.check: finding for finding in check_agents(account.home) if finding.level == "problem"}


def test_doctor_passes_valid_setup_and_reconnect_fixes_revoked_token(account_with_server, shared_server):
    account_with_server.run_cli_json("connect", "claude")
    account_with_server.run_cli_json("connect", "gemini", "--mcp")
    levels = run_doctor(account_with_server)
    assert select_checks("ok", levels) >= {
        *("settings", "server", "gateway", "workspace", "policy"),
        *("claude token", "claude hooks", "gemini token", "gemini mcp"),
    }
    assert not select_checks("problem", levels)
    is_confined = "Not confined" not in shared_server.reviewer.entries("terminal")[0].notes[0]
    assert levels["confinement"] == ("ok" if is_confined else "warning")
    assert levels["tracing"] == ("warning" if is_tracing_available() else "ok")

    account_with_server.run_cli_json("connect", "gemini", "--mcp", "--remove")
    shared_server.reviewer.revoke_tokens("claude")
    assert select_checks("problem", run_doctor(account_with_server)) == {"claude token"}
    account_with_server.run_cli_json("connect", "claude")
    assert not select_checks("problem", run_doctor(account_with_server))


def test_connect_after_future_dated_revocation_issues_valid_token(tmp_path, account):
    with SubprocessServer(tmp_path / "server") as server:
        revoke_with_future_timestamp(server, "claude")
        account.run_cli_json("connect", "claude", INTERLOCK_HOME=str(server.home))
        token = (server.home / "agents/claude.token").read_text().strip()
        assert (
            account.run_cli("status", INTERLOCK_HOME=str(server.home), INTERLOCK_TOKEN=token).returncode == 0
        )


def test_doctor_reports_server_warnings_and_problems(tmp_path, account, monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)  # The server needs bash.
    with SubprocessServer(tmp_path, terminal__confine=False, capture__trace=False) as server:
        account.env["INTERLOCK_HOME"], account.cwd = str(server.home), account.directory
        server.reviewer.freeze()
        server.run_cli("bypass", "5m")
        server.write_files({".interlock/policy.toml": b"[[rule"})
        server.agent.write("a.txt", "")
        wait_until(lambda: server.reviewer.status().policy_problems)
        (server.home / "server.json").write_text(json.dumps({"address": server.address}))
        levels = run_doctor(account)
        assert select_checks("warning", levels) == {
            *("workspace", "confinement", "tracing", "freeze", "bypass", "agents")
        }
        assert select_checks("problem", levels) == {"policy", "gateway"}

    (server.home / "settings.toml").write_text("colour = 1")
    levels = run_doctor(account)
    assert (select_checks("problem", levels), levels["bypass"]) == ({"server", "settings"}, "warning")


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda text: "{}",
        lambda text: text[:-5],
        lambda text: text.replace("my home", "another home"),
        lambda text: text.replace("Write|", ""),
        lambda text: text.replace(" claude ", " claude; touch ran; "),
    ],
    ids=["emptied", "cut-short", "other-home", "other-matcher", "other-command"],
)
def test_modified_configuration_is_reported_and_not_run(account, monkeypatch, corrupt):
    path = connect_agent(account, "claude", project=True)
    monkeypatch.chdir(account.directory)
    assert not find_problems(account)
    path.write_text(corrupt(path.read_text()))
    assert f"--project -C {account.cwd}" in find_problems(account)["claude hooks"].remedy
    assert not list(account.directory.parent.rglob("ran"))


@pytest.mark.parametrize(
    ("agent", "name", "text"),
    [
        ("claude", ".claude/settings.json", '{"disableAllHooks": true}'),
        ("codex", ".codex/config.toml", "features.hooks = false"),
        ("gemini", ".gemini/settings.json", '{"hooksConfig": {"enabled": false}}'),
    ],
)
def test_hooks_disabled_by_project_are_reported(account, agent, name, text):
    connect_agent(account, agent)
    settings_file = account.write_file(account.cwd / name, text)
    assert str(settings_file) in find_problems(account)[f"{agent} hooks"].detail


@pytest.mark.parametrize("script", ["#!/gone/python\n", "#!/bin/sh\nexit 0\n"], ids=["broken", "silent"])
def test_broken_command_is_reported(account, monkeypatch, script):
    for program in ("interlock-hook", "interlock"):
        account.write_file(f"old/{program}", script).chmod(0o755)
    monkeypatch.setattr("sys.argv", [str(account.directory / "old/interlock")])
    connect_agent(account, "claude")
    connect_agent(account, "claude", mcp=True)
    assert set(find_problems(account)) == {"claude hooks", "claude mcp"}


def test_missing_or_non_agent_token_is_reported(account):
    connect_agent(account, "gemini")
    server, token = SubprocessServer(account.directory), account.home / "agents/gemini.token"
    server.home = account.home
    token.write_text(server.issue_token("gemini", "reviewer"))
    assert set(find_problems(account)) == {"gemini token"}
    token.unlink()
    assert set(find_problems(account)) == {"gemini token"}


@pytest.mark.codex
def test_doctor_reports_hook_trust_of_real_codex(account_with_server, shared_server):
    codex = Codex(account_with_server.directory, shared_server)
    env = codex.env | {"INTERLOCK_HOME": str(shared_server.home)}
    ports = [address.rpartition(":")[2] for address in (shared_server.address, shared_server.web)]

    def get_trust_level():
        options = {"env": env, "cwd": shared_server.root, "stdout": subprocess.PIPE}
        with start_isolated([INTERLOCK, "doctor", "--json"], ports, **options) as process:
            return parse_levels(process.communicate()[0])["codex trust"]

    account_with_server.run_cli_json(
        "connect", "codex", program=account_with_server.install_programs("my tools")
    )
    listed = {hook["eventName"].lower(): hook["matcher"] or "" for hook in codex.list_hooks()}
    assert listed == {event.name.lower(): event.matcher for event in EVENTS["codex"]}
    assert get_trust_level() == "problem"
    codex.trust_hooks()
    assert get_trust_level() == "ok"
    account_with_server.run_cli_json("connect", "codex", "--wait", "1m")
    assert get_trust_level() == "problem"
    account_with_server.run_cli_json("connect", "codex", "--remove")
    assert codex.list_hooks() == []
