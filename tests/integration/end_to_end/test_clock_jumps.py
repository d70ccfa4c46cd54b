"""Wall-clock jumps and a suspended server end nothing early."""

import json
import os
import signal
import time

import pytest

from support.checks import get_state, wait_until
from support.clocks import FakeClock
from support.subprocess_server import SubprocessServer

WAIT_FOR_FILE = "until [ -e proceed ]; do sleep 0.05; done"


def start_command(server, line, **options):
    action = server.agent.run(f"touch started; {line}", **options)
    server.reviewer.approve(action.id, action.digest, detach=True)
    wait_until((server.root / "started").exists)
    return action


def wait_until_jump_is_seen(server, *services):
    paths = [server.home / "clocks" / f"{service}.json" for service in services]
    wait_until(lambda: all(json.loads(path.read_text())["offset_ns"] for path in paths))


@pytest.mark.parametrize("restarts", [False, True])
def test_backup_survives_corrected_forward_jump(tmp_path, restarts):
    clock = FakeClock(server := SubprocessServer(tmp_path, "flow"))
    with server:
        server.write_files({"notes": b"only copy\n"})
        action = server.agent.delete("notes")
        clock.set_offset("+60d")
        if restarts:
            server.restart()
            wait_until_jump_is_seen(server, "guarded-action", "observation")
        wait_until_jump_is_seen(server, "file-mutation")
        clock.set_offset("+0")
        server.restart()
        assert server.reviewer.detail(action.id).preview.diffs
        server.undo_action(action)
        assert server.read_files() == {"notes": b"only copy\n"}


def test_command_that_exits_while_server_is_suspended_is_executed(tmp_path):
    timeout_seconds = 3
    with SubprocessServer(tmp_path) as server:
        action = start_command(server, f"{WAIT_FOR_FILE}; touch done", timeout=timeout_seconds)
        deadline = time.monotonic() + timeout_seconds + 1
        os.kill(server.processes["all"].pid, signal.SIGSTOP)
        server.write_files({"proceed": b""})
        wait_until(lambda: (server.root / "done").exists() and time.monotonic() > deadline)
        os.kill(server.processes["all"].pid, signal.SIGCONT)
        assert get_state(server.reviewer.wait(action.id)) == "EXECUTED"
