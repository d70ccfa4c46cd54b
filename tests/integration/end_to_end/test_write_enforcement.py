"""A traced script can't write what a rule denies, and its agent learns the rule."""

import os

import pytest

from interlock.v1.action_pb2 import FLAG_INTENT_BREACH
from interlock_common.tracer.tracer import is_tracing_available
from support.checks import get_state, require_available, wait_until
from support.subprocess_server import SubprocessServer

POLICY = """
extends = "record"

[[rule]]
name = "keep-migrations"
decision = "deny"
reason = "Released migrations never change."
paths = ["db/migrations/"]
effects = ["modify", "delete"]
"""
FILES = {"db/migrations/1.sql": b"v1\n", "api/routes.py": b"v1\n", ".claude/settings.json": b"{}\n"}


@pytest.fixture
def traced_server(tmp_path):
    """A server with `POLICY`, `FILES` and a temporary HOME."""
    require_available(not is_tracing_available(), "seccomp user notification")
    (tmp_path / "policy.toml").write_text(POLICY)
    (tmp_path / "user").mkdir()
    server = SubprocessServer(tmp_path, tmp_path / "policy.toml")
    server.env["HOME"] = str(tmp_path / "user")
    server.write_files(FILES)
    with server:
        yield server


def run_script(server, client, script):
    """Runs `script` from a file, so that no rule sees its paths before it runs."""
    server.write_files({"script.sh": script.encode()})
    action = client.run("bash script.sh")
    (server.root / "script.sh").unlink()
    return action


def run_exec(server, script):
    return server.run_cli("exec", "--session", "s1", "--", "bash", "-c", script)


def wait_for_blocked_events(server):
    def list_events():
        return list(server.monitor.watch(until_now=True, types=["blocked_write"]))

    wait_until(list_events)
    return list_events()


@pytest.mark.parametrize(
    "script",
    [
        "echo v2 > db/migrations/1.sql",
        "echo v2 >> db/migrations/1.sql",
        "rm db/migrations/1.sql",
        "mv db old",
        "mv db/migrations/1.sql 1.sql",
        "echo v2 > new; mv new db/migrations/1.sql || { rm new; false; }",
        "ln -s db/migrations/1.sql link; echo v2 > link || { rm link; false; }",
        "chmod 600 db/migrations/1.sql",
    ],
)
def test_run_script_cannot_change_denied_path(traced_server, script):
    action = run_script(traced_server, traced_server.agent, script)
    assert action.exit_code == 1
    assert traced_server.read_files() == FILES
    assert "keep-migrations" in action.run.summary
    assert "Released migrations never change" in action.run.summary
    [event] = wait_for_blocked_events(traced_server)
    assert (event.action_id, event.actor, event.blocked_write.rule) == (action.id, "ada", "keep-migrations")


def test_run_script_may_have_effects_that_rule_omits(traced_server):
    script = "set -e; mkdir -p db/migrations; rm -f db/migrations/0.sql; echo v1 > db/migrations/2.sql"
    action = run_script(traced_server, traced_server.agent, script)
    assert action.exit_code == 0
    assert traced_server.read_files() == FILES | {"db/migrations/2.sql": b"v1\n"}


def test_run_intent_blocks_other_agent_but_not_holder_or_reviewer(traced_server):
    holder = traced_server.create_client("bob", "agent")
    holder.claim(["api"], ttl=60)
    script = "echo v2 >> api/routes.py"
    blocked = run_script(traced_server, traced_server.agent, script)
    assert (blocked.exit_code, list(blocked.paths)) == (1, [])
    assert wait_for_blocked_events(traced_server)[0].blocked_write.path == "api/routes.py"
    for client in (holder, traced_server.reviewer):
        assert get_state(run_script(traced_server, client, script)) == "EXECUTED"
    assert traced_server.read_files()["api/routes.py"] == b"v1\nv2\nv2\n"


@pytest.mark.parametrize("script", ["echo > .claude/settings.json", "mv .claude old", "rm -r .claude"])
def test_run_script_cannot_change_hook_file(traced_server, script):
    run_script(traced_server, traced_server.agent, script)
    assert traced_server.read_files() == FILES
    assert wait_for_blocked_events(traced_server)[0].blocked_write.rule == "(set-up)"


def test_exec_cannot_write_claimed_path(traced_server):
    traced_server.agent.claim(["api"], ttl=60)
    result = run_exec(traced_server, "echo v2 > api/routes.py")
    assert (result.returncode, traced_server.read_files()) == (1, FILES)
    assert b"(intent)" in result.stderr
    blocked = wait_for_blocked_events(traced_server)[0].blocked_write
    assert (blocked.rule, blocked.path, blocked.session) == ("(intent)", "api/routes.py", "s1")


def test_exec_cannot_write_home_and_event_has_no_absolute_path(traced_server, tmp_path):
    assert run_exec(traced_server, f"touch {traced_server.home}/new").returncode == 1
    assert not (traced_server.home / "new").exists()
    blocked = wait_for_blocked_events(traced_server)[0].blocked_write
    assert (blocked.rule, blocked.path, blocked.path_count) == ("(set-up)", "", 1)
    events = traced_server.monitor.watch(until_now=True)
    assert not any(os.fsencode(tmp_path) in event.SerializeToString() for event in events)


def test_exec_agent_may_write_its_settings_but_its_child_may_not(traced_server, tmp_path):
    script = (
        "mkdir ~/.claude; echo own > ~/.claude/settings.json; "
        "sh -c 'echo child > ~/.claude/settings.json'; mv ~/.claude ~/.cache; true"
    )
    run_exec(traced_server, script)
    assert (tmp_path / "user/.claude/settings.json").read_bytes() == b"own\n"


def test_exec_without_hooks_cannot_write_during_freeze(traced_server):
    traced_server.reviewer.freeze()
    run_exec(traced_server, "echo > /dev/null && echo v2 > api/routes.py")
    assert traced_server.read_files() == FILES
    assert wait_for_blocked_events(traced_server)[0].blocked_write.rule == "(frozen)"


def test_run_follows_intent_claimed_and_released_while_it_runs(traced_server):
    script = (
        "touch started; while true >> api/routes.py; do sleep 0.1; done; "
        "touch blocked; until echo v2 > api/routes.py; do sleep 0.1; done"
    )
    traced_server.write_files({"script.sh": script.encode()})
    traced_server.agent.run("bash script.sh", background=True)
    wait_until((traced_server.root / "started").exists)
    holder = traced_server.create_client("bob", "agent")
    intent = holder.claim(["api"], ttl=600)
    wait_until((traced_server.root / "blocked").exists)
    holder.release(intent.id)
    wait_until(lambda: (traced_server.root / "api/routes.py").read_bytes() == b"v2\n")


def test_run_without_tracing_flags_intent_breach(tmp_path):
    with SubprocessServer(tmp_path, "record", capture__trace=False) as server:
        server.write_files(FILES)
        server.create_client("bob", "agent").claim(["api"], ttl=60)
        assert FLAG_INTENT_BREACH in run_script(server, server.agent, "echo v2 > api/routes.py").flags
