"""The steps in docs/settings.md, run as they are written."""

import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from interlock import InterlockError
from support import faults
from support.checks import assert_raises_reason, get_state, wait_until
from support.deliveries import ASK, DeliveryServer, get_delivery_state, make_command_step
from support.manual import read_code_blocks
from support.subprocess_server import INTERLOCK, SubprocessServer


def read_documented_scripts(engine):
    """Returns the documented backup and restore scripts for `engine`."""
    return read_code_blocks("settings", f"On {engine}")


def run_script(server, script, *programs):
    path = os.pathsep.join([str(Path(INTERLOCK).parent), *map(str, programs), os.defpath])
    env = server.env | {"PATH": path, "BACKUP": str(server.home.with_name("backup"))}
    result = subprocess.run(["sh", "-ec", script], env=env, capture_output=True, timeout=60)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("engine", ["SQLite", "PostgreSQL"])
def test_restored_home_undoes_old_actions_and_reruns_nothing(tmp_path, request, engine):
    postgres = request.getfixturevalue("postgres") if engine == "PostgreSQL" else None
    programs = [postgres.bin_directory] if postgres else []
    back_up, restore = read_documented_scripts(engine)
    large = random.Random(1).randbytes(300_000)  # Its backup is a file in the home.
    with DeliveryServer(
        tmp_path, "review", database=postgres.create_database() if postgres else ""
    ) as server:
        delivery = server.wait_for_state(server.start_delivery(ASK, make_command_step("true")), "WAITING")
        server.switch_workspace().write_files({"large": large})
        old = server.approve_action(server.agent.delete("large"))
        pending = server.agent.run("echo ran >> count")
        running = server.agent.run("touch began; sleep 600", background=True)
        server.approve_action(running, "EXECUTING")
        wait_until((server.root / "began").exists)
        *_, retained_event = server.monitor.watch(until_now=True)

        run_script(server, back_up, *programs)
        assert b"IN_USE" in server.run_cli("home", "restored").stderr
        server.approve_action(pending)
        lost_event = next(
            e for e in server.monitor.watch(action_id=pending.id) if get_state(e.action) == "EXECUTED"
        )
        server.kill()
        if postgres:
            server.env["INTERLOCK_DATABASE"] = postgres.create_database()
            restore, declare = restore.strip().rsplit("\n", 1)
            run_script(server, restore, *programs)
            server.env["INTERLOCK_HOME"] = f"{server.home}.old"  # Only the intact one knows of later writes.
            assert (
                b"RESTORED"
                in server.run_cli("serve", "--listen", "127.0.0.1:0", "--web", "127.0.0.1:0").stderr
            )
            server.env["INTERLOCK_HOME"] = str(server.home)
            restore = declare
        run_script(server, restore, *programs)
        server.start()

        restored_actions = [server.reviewer.get(action.id) for action in (pending, running)]
        assert [(get_state(a), a.reason) for a in restored_actions] == [
            ("EXPIRED", "RESTORED"),
            ("INTERRUPTED", "RESTORED"),
        ]
        with assert_raises_reason("ALREADY_DECIDED"):
            server.reviewer.approve(pending.id, pending.digest)
        stopped = server.reviewer.delivery(delivery.id)
        assert (get_delivery_state(stopped), stopped.reason) == ("STOPPED", "RESTORED")
        server.undo_action(old)
        assert (server.read_files()["large"], server.read_files()["count"]) == (large, b"ran\n")
        with assert_raises_reason("HISTORY_GONE"):
            next(server.monitor.watch(lost_event.cursor))
        assert next(e for e in server.monitor.watch(retained_event.cursor) if e.action.reason == "RESTORED")

        if not postgres:  # The mark is gone, so an ordinary restart closes nothing.
            waiting = server.agent.write("new", "text")
            server.restart()
            server.approve_action(waiting)


def test_restored_partial_change_is_not_rolled_back_over_later_edits(tmp_path):
    back_up, restore = read_documented_scripts("SQLite")
    crashing_command = sys.executable, faults.__file__, "rename", "1"
    with SubprocessServer(tmp_path, "record", command=crashing_command, database="") as server:
        server.write_files({"a": b"old\n", "b": b"old\n"})
        diff = "".join(f"--- a/{name}\n+++ b/{name}\n@@ -1 +1 @@\n-old\n+new\n" for name in "ab")
        with pytest.raises(InterlockError):
            server.create_client("ada", "agent", patience=0).patch(diff)
        assert server.kill() == [-signal.SIGKILL]
        run_script(server, back_up)

        later = {"a": b"new\n", "b": b"new\nand more\n"}  # As if it was finished, and work went on.
        server.write_files(later)
        run_script(server, restore)
        server.command = (INTERLOCK,)
        server.start()
        (action,) = server.reviewer.actions()
        assert get_state(action) == "INTERRUPTED"
        with assert_raises_reason("UNDO_CONFLICT"):
            server.reviewer.undo(action.id)
        assert server.read_files().items() >= later.items()
