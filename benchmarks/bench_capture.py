"""Times a traced command, a scanned one and an edit against shadow-git checkpoints, by tree size."""

import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from benchmarks import measurement
from benchmarks.edit_workload import make_interlock_editor, time_edits
from benchmarks.peers.shadow_git import WATCHER, ShadowGit
from interlock.v1.action_pb2 import ACTION_STATE_EXECUTED, Action
from interlock_common.config.settings import Capture
from interlock_delivery.engine.uncaptured_changes import WorktreeSnapshot
from support.subprocess_server import SubprocessServer

SIZES = (1_000, 20_000, 100_000)
FILES_PER_DIRECTORY = 100
ROUNDS = 3
COMMAND_COUNT = 6
EDIT_COUNT = 100
COMMAND_TARGETS, EDIT_TARGETS = {20_000: 2, 100_000: 2}, {100_000: 50}
INTERLOCK_LABEL, GIT_LABEL, WATCHMAN_LABEL = "Interlock", "Shadow git", "Shadow git with Watchman"
SCANNED_LABEL = "Interlock with `capture.trace` off"
COMMAND_LINE = "echo x >> f"
STABLE_TIMESTAMP_SECONDS = 3  # Both systems reread a file with a more recent timestamp.


def run_benchmark(directory: Path) -> None:
    """Records the table and comparisons `capture`."""
    if not shutil.which(WATCHER):
        print(f"Shadow git with Watchman is left out: `{WATCHER}` is not on the PATH.")
    columns, comparisons = zip(
        *(_compare_systems(directory / str(size), size) for size in SIZES), strict=True
    )
    rows = [[title, *(column[title] for column in columns)] for title in columns[0]]
    measurement.record_table("capture", ["Files", *(f"{size:,}" for size in SIZES)], rows)
    measurement.record_comparisons(
        "capture", [comparison for kind in zip(*comparisons, strict=True) for comparison in kind]
    )


def _compare_systems(directory: Path, size: int) -> tuple[dict[str, str], list[measurement.Comparison]]:
    """Returns the table's column for `size` files, keyed by row title, and its comparisons."""
    server, shadows = (
        SubprocessServer(directory / "interlock", "record"),
        {GIT_LABEL: ShadowGit(directory / "git")},
    )
    if shutil.which(WATCHER):
        shadows[WATCHMAN_LABEL] = ShadowGit(directory / "watched")
    scanning_server = SubprocessServer(directory / "scanned", "record", capture__trace=False)
    for system in (server, scanning_server, *shadows.values()):
        _create_files(system.root, size)
    _index_files(server)
    _index_files(scanning_server)
    os.sync()
    time.sleep(STABLE_TIMESTAMP_SECONDS)
    actions: list[Action] = []

    def run_guarded(target: SubprocessServer, line: str) -> None:
        actions.append(action := target.agent.run(line))
        assert (action.state, action.undoable, action.path_count) == (ACTION_STATE_EXECUTED, True, 1), action

    with (
        server,
        scanning_server,
        shadows[WATCHMAN_LABEL].start_watchman() if WATCHMAN_LABEL in shadows else nullcontext(),
    ):
        memory = [measurement.read_memory_mb(server.processes["all"].pid)]
        runs = {
            SCANNED_LABEL: partial(run_guarded, scanning_server),
            INTERLOCK_LABEL: partial(run_guarded, server),
        } | {name: shadow.run for name, shadow in shadows.items()}
        first_command_seconds = {
            name: measurement.measure_seconds(partial(run, COMMAND_LINE)) for name, run in runs.items()
        }
        os.sync()  # Otherwise Interlock's fsyncs would flush git's dirty pages.
        commands = _run_interleaved({name: partial(_time_command, run) for name, run in runs.items()})
        memory.append(measurement.read_memory_mb(server.processes["all"].pid))
        server.undo_action(actions[-1])
        assert (server.root / "f").read_bytes() + b"x\n" == (shadows[GIT_LABEL].root / "f").read_bytes()
        edits = _run_interleaved(
            {INTERLOCK_LABEL: partial(time_edits, make_interlock_editor(server), server.root, EDIT_COUNT)}
            | {
                name: partial(time_edits, git.edit_file, git.root, COMMAND_COUNT)
                for name, git in shadows.items()
            }
        )
    column = {
        **{
            f"A command, p50 ms: {name}": measurement.format_median_and_range(times)
            for name, times in commands.items()
        },
        **{
            f"An edit, p50 ms: {name}": measurement.format_median_and_range(times)
            for name, times in edits.items()
        },
        **{
            f"The first command, s: {name}": measurement.format_number(time)
            for name, time in first_command_seconds.items()
        },
        "A delivery's scan, s": measurement.format_number(_time_delivery_scan(server)),
        "Server MB: before, after": ", ".join(map(measurement.format_number, memory)),
    }
    return column, [
        _compare_with_fastest(f"An undoable edit, {size:,} files", edits, EDIT_TARGETS.get(size)),
        _compare_with_fastest(f"An undoable command, {size:,} files", commands, COMMAND_TARGETS.get(size)),
    ]


def _compare_with_fastest(
    label: str, rounds: Mapping[str, list[float]], target: float | None
) -> measurement.Comparison:
    medians = {name: statistics.median(times) for name, times in rounds.items() if name != SCANNED_LABEL}
    interlock_ms = medians.pop(INTERLOCK_LABEL)
    fastest = min(medians, key=medians.__getitem__)
    return measurement.Comparison(label, "ms", interlock_ms, medians[fastest], fastest, target)


def _time_command(run: Callable[[str], None]) -> float:
    return measurement.measure_median_ms(lambda _number: run(COMMAND_LINE), COMMAND_COUNT)


def _run_interleaved(timers: Mapping[str, Callable[[], float]]) -> dict[str, list[float]]:
    """Returns each timer's result for every round. Interleaving spreads load spikes over all of them."""
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(ROUNDS)]
    return {name: [results[name] for results in rounds] for name in timers}


def _time_delivery_scan(server: SubprocessServer) -> float:
    record = SimpleNamespace(manifest=SimpleNamespace(worktree=server.root))  # The only field that is read.
    return measurement.measure_seconds(WorktreeSnapshot(record, server.home / "walk.json", Capture()).save)


def _index_files(server: SubprocessServer) -> None:
    """Makes the workspace a repository with every file in its index, where an action has more to check."""
    server.write_files({".gitignore": b"/dist/\n*.log\n"})
    server.run_git("init", "--quiet")
    names = server.run_git("ls-files", "--others")
    subprocess.run(
        ["git", "update-index", "--add", "--info-only", "--stdin"], cwd=server.root, input=names, check=True
    )


def _create_files(root: Path, size: int) -> None:
    """Writes `size` distinct files. Both systems would deduplicate identical ones."""
    for number in range(size):
        path = root / f"src/{number // FILES_PER_DIRECTORY}/{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"value_{line} = {number * line}\n" for line in range(60)))
