"""Compares a home that has 1,000,000 actions with an empty one."""

import os
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import measurement, synthetic_history
from benchmarks.edit_workload import make_interlock_editor, time_edits
from support.subprocess_server import SubprocessServer

ACTION_COUNT = 1_000_000
PAGE_SIZE = 50


def run_benchmark(directory: Path) -> None:
    """Records the table and comparisons `history`."""
    operations: dict[str, tuple[int, Callable[[SubprocessServer], float]]] = {
        "start-up": (3, _time_startup),
        "`log`": (7, _time_log),
        "`log FILE`": (7, partial(_time_log, path=synthetic_history.get_file_path(0))),
        "`log DIRECTORY`": (7, partial(_time_log, path="src")),
        "propose": (3, lambda server: time_edits(make_interlock_editor(server), server.root, 100)),
        "list": (3, _time_list),  # Last, when the empty home also has a full page.
    }
    rows, comparisons = [], []
    with (
        SubprocessServer(directory / "full", "flow") as full,
        SubprocessServer(directory / "empty", "flow") as empty,
    ):
        synthetic_history.populate_history(full, ACTION_COUNT)
        os.sync()
        assert (
            len(list(full.reviewer.actions(limit=PAGE_SIZE, path=synthetic_history.get_file_path(0))))
            == PAGE_SIZE
        )
        for operation, (rounds, timer) in operations.items():
            times = list(zip(*((timer(full), timer(empty)) for _ in range(rounds)), strict=True))
            rows.append([f"{operation}, ms", *map(measurement.format_median_and_range, times)])
            title, medians = f"{ACTION_COUNT:,} actions: {operation}", map(statistics.median, times)
            comparisons.append(measurement.Comparison(title, "ms", *medians, "An empty home", 1 / 1.5))
        servers = full, empty
        rows.append(
            [
                "server, MB",
                *(
                    measurement.format_number(measurement.read_memory_mb(server.processes["all"].pid))
                    for server in servers
                ),
            ]
        )
        sizes = (sum(file.stat().st_size for file in server.home.glob("*.sqlite*")) for server in servers)
        rows.append(["databases, MB", *(measurement.format_number(size / 1e6) for size in sizes)])
    measurement.record_table("history", ["", f"{ACTION_COUNT:,} actions", "An empty home"], rows)
    measurement.record_comparisons("history", comparisons)


def _time_startup(server: SubprocessServer) -> float:
    server.kill()
    return 1000 * measurement.measure_seconds(server.start)


def _time_log(server: SubprocessServer, path: str = ".") -> float:
    return 1000 * measurement.measure_seconds(lambda: server.run_cli("log", path).check_returncode())


def _time_list(server: SubprocessServer) -> float:
    def list_page(_number: int) -> None:
        assert len(list(server.reviewer.actions(limit=PAGE_SIZE))) == PAGE_SIZE

    return measurement.measure_median_ms(list_page, 100)
