"""Timing helpers, and storage of results in `results.json`, from which `figures.py` generates the docs."""

import json
import multiprocessing
import os
import platform
import re
import statistics
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path

from interlock.version import VERSION

Step = Callable[[int], None]
"""One agent's work, called with 0, 1, 2 and so on. It must pickle to be run in a process."""

WARM_UP_STEPS = 3
RESULTS_PATH = Path(__file__).with_name("results.json")
MACHINE = (
    f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, "
    f"load {os.getloadavg()[0]:.1f} at the start"
)


@dataclass(frozen=True)
class Comparison:
    """Interlock's `value` against a `baseline`, which is a fixed bound if `baseline_name` is empty.

    `target` is the required speedup: 2 for twice as fast, 1 / 3 for within three times, or None.
    """

    label: str
    unit: str
    value: float
    baseline: float
    baseline_name: str = ""
    target: float | None = 1

    @property
    def is_rate(self) -> bool:
        """Whether a higher value is better."""
        return self.unit.endswith("/s")

    @property
    def speedup(self) -> float:
        """Above 1 if Interlock is better than the baseline."""
        return self.value / self.baseline if self.is_rate else self.baseline / self.value

    @property
    def speedup_text(self) -> str:
        """The speedup as text, such as "2.4× slower"."""
        direction = "faster" if self.speedup >= 1 else "slower"
        return f"{format_number(max(self.speedup, 1 / self.speedup))}× {direction}"


def record_table(name: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints and stores a table, which fills the block `<!-- NAME -->` in results.md."""
    cells = [list(header), *map(list, rows)]
    print(format_table(cells), end="\n\n", flush=True)
    _store_result("tables", name, {"machine": MACHINE, "version": VERSION, "cells": cells})


def record_comparisons(name: str, comparisons: Iterable[Comparison]) -> None:
    """Stores the rows of benchmark `name` for the table of targets and the chart."""
    _store_result("comparisons", name, [asdict(comparison) for comparison in comparisons])


def format_table(cells: Sequence[Sequence[str]]) -> str:
    """Formats `cells` as a Markdown table whose header is the first row."""
    header, *rows = cells
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def format_number(value: float) -> str:
    """Formats `value` with fewer decimals the larger it is."""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 2 else 2}f}"


def format_median_and_range(values: Sequence[float]) -> str:
    """Formats `values` as "median (minimum to maximum)"."""
    median, minimum, maximum = (format_number(select(values)) for select in (statistics.median, min, max))
    return f"{median} ({minimum} to {maximum})"


def measure_seconds(function: Callable[[], object]) -> float:
    """Returns the duration of one call of `function`."""
    start = time.monotonic()
    function()
    return time.monotonic() - start


def read_memory_mb(pid: int, peak: bool = False) -> float:
    """Returns the current or `peak` resident memory of process `pid`. Needs Linux."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(f"{'VmHWM' if peak else 'VmRSS'}:(.*)kB", status)[0]) * 1024 / 1e6


def measure_median_ms(step: Step, count: int) -> float:
    """Returns the median duration of `count` calls of `step`, after the warm-up."""
    times = _run_steps(step, count, threading.Barrier(1))
    return statistics.median(end - start for start, end in pairwise(times)) * 1000


def measure_rate_in_threads(steps: Sequence[Step], count: int) -> float:
    """Returns the total calls per second, with a thread for each of `steps`."""
    with ThreadPoolExecutor(len(steps)) as pool:
        return _measure_rate(pool, steps, count, threading.Barrier(len(steps)))


def measure_rate_in_processes(steps: Sequence[Step], count: int, preload: Sequence[str] = ()) -> float:
    """Returns the total calls per second, with a process for each of `steps`. Imports `preload` once."""
    context = multiprocessing.get_context("forkserver")  # gRPC's threads don't survive a plain fork.
    context.set_forkserver_preload(list(preload))
    with context.Manager() as manager, ProcessPoolExecutor(len(steps), context) as pool:
        return _measure_rate(pool, steps, count, manager.Barrier(len(steps)))


def _store_result(section: str, name: str, value: object) -> None:
    results = json.loads(RESULTS_PATH.read_text())
    results[section][name] = value
    RESULTS_PATH.write_text(json.dumps(results, indent=1, sort_keys=True, ensure_ascii=False) + "\n")


def _measure_rate(pool: Executor, steps: Sequence[Step], count: int, barrier: threading.Barrier) -> float:
    futures = [pool.submit(_run_steps, step, count, barrier) for step in steps]
    times = [timestamp for future in futures for timestamp in future.result()]
    return len(steps) * count / (max(times) - min(times))


def _run_steps(step: Step, count: int, barrier: threading.Barrier) -> list[float]:
    """Returns the start time of the first timed step, followed by each step's end time."""
    try:
        for number in range(WARM_UP_STEPS):
            step(number)
    finally:
        barrier.wait()  # Even after a failure, or the other agents would wait for ever.
    times = [time.monotonic()]
    for number in range(WARM_UP_STEPS, WARM_UP_STEPS + count):
        step(number)
        times.append(time.monotonic())
    return times
