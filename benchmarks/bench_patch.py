"""One patch that changes a line in each of many 2 KB files, beside `git apply` and an fsync of each.

Interlock also previews, backs up and records the change. Git does none of that.
"""

import os
import statistics
from collections.abc import Callable
from pathlib import Path

from benchmarks import measurement
from support.checks import get_state, read_tree
from support.patches import replace_tree, run_git
from support.subprocess_server import SubprocessServer

ROUNDS = {1000: 5, 10_000: 1}
"""For each number of files."""
TARGETS = {1000: 1 / 3}
PEER = "`git apply`, fsync"


def run_benchmark(directory: Path) -> None:
    """Records the table and comparisons `patch`."""
    times_by_size = {size: _compare_with_git(directory / str(size), size) for size in ROUNDS}
    rows = [[f"{size:,}", *map(measurement.format_number, times)] for size, times in times_by_size.items()]
    measurement.record_table("patch", ["Files", "Interlock, s", f"{PEER}, s"], rows)
    comparisons = [
        measurement.Comparison(f"A patch of {size:,} files", "s", *times, PEER, TARGETS.get(size))
        for size, times in times_by_size.items()
    ]
    measurement.record_comparisons("patch", comparisons)


def _compare_with_git(directory: Path, size: int) -> list[float]:
    names = [f"package_{number // 100}/module_{number}.py" for number in range(size)]
    with SubprocessServer(directory, "flow") as server:
        git_root = directory / "by-git"
        for root in (server.root, git_root):
            replace_tree(root, {name: _generate_content(name) for name in names})
            run_git(root, "init", "-q")

        def apply_with_interlock(diff: bytes) -> None:
            assert get_state(server.agent.patch(diff)) == "EXECUTED"

        def apply_with_git(diff: bytes) -> None:
            run_git(git_root, "apply", stdin=diff)
            for name in (*names, *{os.path.dirname(name) for name in names}):
                descriptor = os.open(git_root / name, os.O_RDONLY)
                os.fsync(descriptor)
                os.close(descriptor)

        times = []
        for count in range(ROUNDS[size]):  # Interleaved, to spread load spikes.
            diff = "".join(_generate_file_diff(name, count) for name in names).encode()
            times.append([_time_patch(apply, diff) for apply in (apply_with_interlock, apply_with_git)])
        assert read_tree(server.root) == read_tree(git_root)
    return [statistics.median(column) for column in zip(*times, strict=True)]


def _generate_content(name: str) -> bytes:
    rest = "".join(f"value_{line:02} = '{name}'".ljust(63) + "\n" for line in range(32))
    return f"# Above.\ncount = 0\n# Below.\n{rest}".encode()


def _generate_file_diff(name: str, count: int) -> str:
    hunk = f"@@ -1,3 +1,3 @@\n # Above.\n-count = {count}\n+count = {count + 1}\n # Below.\n"
    return f"--- a/{name}\n+++ b/{name}\n{hunk}"


def _time_patch(apply: Callable[[bytes], None], diff: bytes) -> float:
    os.sync()  # Otherwise one system would flush the other's dirty pages.
    return measurement.measure_seconds(lambda: apply(diff))
