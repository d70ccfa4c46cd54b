"""The server runs `notify.command` when actions become pending."""

import json
import signal
import sys
from pathlib import Path

import pytest

from interlock_common.config.settings import Settings
from interlock_common.config.toml import validate_document
from support.checks import assert_raises_reason, get_state, wait_until
from support.subprocess_server import SubprocessServer

# Logs its environment and arguments, then blocks while the file `hold` exists.
_NOTIFIER = """
import json, os, sys, time
variables = {k.split("_")[-1]: v for k, v in os.environ.items() if k.startswith("INTERLOCK_WAITING_")}
server = os.getppid()
with open("calls", "a") as calls:
    print(json.dumps(variables | {"arguments": sys.argv[1:], "pid": os.getpid()}), file=calls)
while os.path.exists("hold") and os.getppid() == server:
    time.sleep(0.02)
"""


def create_server_with_notifier(directory, **settings):
    command = json.dumps([sys.executable, "-S", "-c", _NOTIFIER, "$HOME; *"])
    server = SubprocessServer(directory, notify__command=command, notify__interval="50ms", **settings)
    server.home.mkdir()
    (server.home / "hold").touch()
    (server.home / "calls").touch()
    return server


def wait_for_notification(server, number):
    lines = wait_until(lambda: (server.home / "calls").read_text().split("\n")[number - 1 : -1])
    return json.loads(lines[0])


def is_alive(pid):
    return Path(f"/proc/{pid}").exists()


def test_notifier_batches_pending_actions_without_blocking_server(tmp_path):
    with create_server_with_notifier(tmp_path, notify__timeout="10m") as server:
        first = server.agent.write("private-name.txt", "private content")
        notification = wait_for_notification(server, 1)
        assert {
            name: notification[name] for name in ("ID", "AGENT", "WORKSPACE", "KIND", "NEW", "TOTAL")
        } == {
            "ID": first.id,
            "AGENT": "ada",
            "WORKSPACE": "project",
            "KIND": "file.write",
            "NEW": "1",
            "TOTAL": "1",
        }
        assert "private" not in str(notification)
        assert notification["arguments"] == ["$HOME; *"]

        decided, *waiting = (server.agent.write(f"{number}.txt", "") for number in range(4))
        server.approve_action(decided)
        reviewer_action = server.reviewer.write("own.txt", "")
        assert get_state(reviewer_action) == "EXECUTED"
        next(server.monitor.watch(action_id=reviewer_action.id))
        assert is_alive(notification["pid"])
        (server.home / "hold").unlink()
        notification = wait_for_notification(server, 2)
        assert (notification["ID"], notification["NEW"], notification["TOTAL"]) == (waiting[0].id, "3", "4")

        (server.home / "hold").touch()
        server.agent.write("last.txt", "")
        blocked_pid = wait_for_notification(server, 3)["pid"]
        assert server.kill(signal_number=signal.SIGTERM) == [0]
        assert not is_alive(blocked_pid)


def test_hung_command_is_killed_and_next_runs(tmp_path):
    with create_server_with_notifier(tmp_path, notify__timeout="1s") as server:
        server.agent.write("a.txt", "")
        hung_pid = wait_for_notification(server, 1)["pid"]
        second = server.agent.write("b.txt", "")
        assert wait_for_notification(server, 2)["ID"] == second.id
        assert not is_alive(hung_pid)
        assert "notify.timeout" in server.log.read_text()


def test_missing_program_is_logged(tmp_path):
    with SubprocessServer(tmp_path, notify__command=json.dumps([str(tmp_path / "missing")])) as server:
        server.approve_action(server.agent.write("a.txt", ""))
        server.agent.write("b.txt", "")
        wait_until(lambda: "notify.command" in server.log.read_text())


@pytest.mark.parametrize("command", ["notify-send Interlock", [""], ["a\0b"], [1]])
def test_command_that_is_not_argument_list_is_rejected(command):
    with assert_raises_reason("INVALID_REQUEST"):
        validate_document(Settings, {"notify": {"command": command}}, "settings.toml")
