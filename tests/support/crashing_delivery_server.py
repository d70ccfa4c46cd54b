"""`python crashing_delivery_server.py FILE serve ...` runs a server that crashes and restarts as deliveries
advance.

It is killed once before and once after each commit that changes a delivery's phase or step. FILE gets a line
for each such point and for each kill. The server is forked, so a restart repeats no imports.
"""

import importlib
import os
import signal
import sys
import threading
from pathlib import Path

from interlock_cli.main import main
from interlock_delivery.store.deliveries import DeliveryStore
from interlock_host.service_table import SERVICES


def _kill_self():
    os.kill(os.getpid(), signal.SIGKILL)


def _describe_position(record):
    return f"{record.phase.name} {record.session}" if record.delivery.step else record.phase.name


def _inject_crashes(log_file):
    original_change = DeliveryStore.update_in_transaction

    def crash_once(crash_point):
        if crash_point not in log_file.read_text().splitlines():
            _append_line(log_file, crash_point)
            _kill_self()

    async def change_with_crashes(records, id, work):
        def run_with_crashes(tx, record):
            before = _describe_position(record)
            work(tx, record)
            if (position := _describe_position(record)) != before:
                crash_once(f"before {position}")
                tx.after_commit.insert(0, lambda: crash_once(f"after {position}"))

        return await original_change(records, id, run_with_crashes)

    DeliveryStore.update_in_transaction = change_with_crashes


def _append_line(log_file, line):
    with log_file.open("a") as file:
        print(line, file=file)


def _serve_with_restarts(log_file):
    for name in SERVICES:
        importlib.import_module(f"interlock_{name.replace('-', '_')}.service")
    importlib.import_module("interlock_host.server")
    log_file.touch()
    _inject_crashes(log_file)
    read_end, write_end = os.pipe()
    while child := os.fork():
        if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != -signal.SIGKILL:
            sys.exit(1)
        _append_line(log_file, "killed")
    os.close(write_end)
    threading.Thread(target=lambda: os.read(read_end, 1) or _kill_self(), daemon=True).start()
    sys.exit(main())


if __name__ == "__main__":
    _serve_with_restarts(Path(sys.argv.pop(1)))
