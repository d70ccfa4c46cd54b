"""`interlock bypass`: permissions, bounds and events."""

import json
import time
from datetime import timedelta

import pytest

from interlock.home import read_bypass_end
from interlock_host.admin import bypass
from support.checks import assert_raises_reason, wait_until
from support.subprocess_server import SubprocessServer


def list_bypass_events(server):
    """Returns the logged bypass events, after the server has published every record."""
    wait_until(lambda: not bypass.list_bypass_records(server.home))
    last = server.agent.write(f"{time.time_ns()}", "")
    events = []
    for event in server.monitor.watch(types=["pause", "action"]):
        if event.action_id == last.id:
            return events
        if event.HasField("pause"):
            events.append(event)
    raise AssertionError("The watch ended.")


def test_bypass_with_or_without_server_is_logged_once(tmp_path):
    server = SubprocessServer(tmp_path)
    assert server.run_cli("bypass", "30m").returncode == 0
    until = json.loads((server.home / "pause.json").read_text())["until"]
    assert until == pytest.approx(time.time() + 1800, abs=60)
    offline_status = server.run_cli("status")
    assert (offline_status.returncode, b"bypassed until" in offline_status.stdout) == (5, True)
    (record,) = bypass.list_bypass_records(server.home)
    written, started = record.read_bytes(), time.time_ns()
    (record.parent / "0.event").write_bytes(b"damaged")

    with server:
        assert json.loads(server.run_cli("status", "--json").stdout)["bypassUntil"]
        wait_until(lambda: not record.exists())
        record.write_bytes(written)  # As a crash between publishing and deleting leaves it.
        assert server.run_cli("bypass", "--end", token=server.issue_token("rex", "reviewer")).returncode == 0
        assert json.loads(server.run_cli("bypass", "--end", "--json").stdout) == {"ended": False}
        first, second = list_bypass_events(server)

    assert (first.actor, first.pause.until.seconds) == ("operator", until)
    assert first.time.ToNanoseconds() < started
    assert (second.actor, second.pause.HasField("until")) == ("rex", False)
    assert not (server.home / "pause.json").exists()


def test_bypass_requires_unrestricted_reviewer(account_with_server, shared_server):
    tokens = {
        shared_server.issue_token("ada", "agent"): "PERMISSION_DENIED",
        shared_server.issue_token("rex", "reviewer", workspaces=["project"]): "PERMISSION_DENIED",
        "": "UNAUTHENTICATED",
    }
    for token, reason in tokens.items():
        assert (
            account_with_server.run_cli_json("bypass", "1m", code=1, INTERLOCK_TOKEN=token)["reason"]
            == reason
        )
    assert read_bypass_end(account_with_server.home) is None


@pytest.mark.parametrize("duration", [timedelta(), bypass.MAX_DURATION + timedelta(seconds=1)])
def test_bypass_with_duration_out_of_range_is_rejected(tmp_path, duration):
    with assert_raises_reason("INVALID_REQUEST"):
        bypass.start_bypass(tmp_path, duration, "operator")
    assert not list(tmp_path.iterdir())


def test_bypass_that_cannot_be_logged_does_not_start(account):
    account.home.mkdir()
    (account.home / "pause-log").write_text("in the way")
    assert account.run_cli("bypass", "1m").returncode == 1
    assert read_bypass_end(account.home) is None


def test_status_shows_manually_extended_bypass(account):
    account.write_file(account.home / "pause.json", '{"until": 1e15}')
    assert "bypassed until" in account.run_cli("status").stdout


@pytest.mark.parametrize("text", ['{"until": 1}', "", "[]", '{"until": "soon"}', '{"until": Infinity}'])
def test_expired_or_corrupt_bypass_is_inactive(tmp_path, text):
    (tmp_path / "pause.json").write_text(text)
    assert read_bypass_end(tmp_path) is None


@pytest.mark.parametrize("arguments", [["pause", "30m"], ["resume"], ["--json", "pause"], ["help", "pause"]])
def test_removed_command_points_to_thaw_and_bypass(account, arguments):
    result = account.run_cli(*arguments)
    assert (result.returncode, "thaw" in result.stderr, "bypass" in result.stderr) == (2, True, True)
    assert read_bypass_end(account.home) is None


@pytest.mark.parametrize("arguments", [[], ["30m", "--end"]])
def test_bypass_requires_either_duration_or_end(account, arguments):
    assert account.run_cli("bypass", *arguments).returncode == 2
    assert read_bypass_end(account.home) is None
