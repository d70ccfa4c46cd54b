"""Deleting and restoring a 2 GiB file, which is streamed. It needs Linux and 4 GiB of free disk."""

import hashlib
import os
import time
from pathlib import Path

from benchmarks import measurement
from interlock.v1.action_pb2 import ACTION_STATE_EXECUTED
from support.subprocess_server import SubprocessServer

FILE_SIZE_MIB = 2048


def run_benchmark(directory: Path) -> None:
    """Records the table `large_file`."""
    with SubprocessServer(directory, "flow") as server:
        path, expected_hash = server.root / "large.bin", hashlib.sha256()
        with path.open("wb") as file:
            for _ in range(FILE_SIZE_MIB):
                file.write(chunk := os.urandom(2**20))  # Incompressible.
                expected_hash.update(chunk)
        rows = [["Idle", "", _format_peak_memory(server)]]

        start = time.monotonic()
        action = server.agent.delete(path.name)
        rows.append(["Delete", f"{time.monotonic() - start:.0f}", _format_peak_memory(server)])
        assert (action.state, path.exists()) == (ACTION_STATE_EXECUTED, False), action

        start = time.monotonic()
        server.undo_action(action)
        rows.append(["Undo", f"{time.monotonic() - start:.0f}", _format_peak_memory(server)])
        with path.open("rb") as file:
            assert hashlib.file_digest(file, "sha256").digest() == expected_hash.digest()
    measurement.record_table(
        "large_file", ["A 2 GiB file", "Seconds", "The server's peak resident memory so far, MB"], rows
    )


def _format_peak_memory(server: SubprocessServer) -> str:
    return measurement.format_number(measurement.read_memory_mb(server.processes["all"].pid, peak=True))
