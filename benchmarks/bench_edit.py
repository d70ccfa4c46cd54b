"""One durable edit of an 8 KB file: back it up, write it atomically with fsync, record it.

"Asked" adds a durable wait for an approval, which is given at once.
"""

import shutil
import statistics
import subprocess
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from benchmarks import measurement
from benchmarks.edit_workload import Edit, create_agents, make_interlock_editor, time_edits
from benchmarks.peers import dbos_edit, filesystem_edit, langgraph_edit, temporal_edit
from support.subprocess_server import SubprocessServer

ROUNDS = 3
AGENT_COUNT = 16
SINGLE_AGENT, THREADS, PROCESSES = (
    "one agent, p50 ms",
    f"{AGENT_COUNT} threads, edits/s",
    f"{AGENT_COUNT} processes, edits/s",
)
MODES = {"allowed": False, "asked": True}

Samples = dict[tuple[str, str, "System"], list[float]]
"""The result of each round, by mode, concurrency and system."""


@dataclass(frozen=True)
class System:
    """Interlock or a peer. It is skipped if its `program` is not on the PATH."""

    name: str
    start: Callable[[Path, Path, bool], AbstractContextManager[Edit]]
    single_agent_edits: int
    edits_per_agent: int
    concurrencies: tuple[str, ...] = (SINGLE_AGENT, THREADS)
    program: str = ""


@contextmanager
def _start_interlock(root: Path, _home: Path, needs_approval: bool) -> Iterator[Edit]:
    with SubprocessServer(root.parent, "review" if needs_approval else "flow") as server:
        yield make_interlock_editor(server, needs_approval)


_ALL_CONCURRENCIES = (SINGLE_AGENT, THREADS, PROCESSES)
INTERLOCK = System("Interlock", _start_interlock, 200, 20, _ALL_CONCURRENCIES)
PEERS = (
    System(f"LangGraph {version('langgraph')}", langgraph_edit.start_editor, 200, 20, _ALL_CONCURRENCIES),
    System(f"DBOS {version('dbos')}", dbos_edit.start_editor, 40, 6),
    System(
        f"Temporal SDK {version('temporalio')}",
        temporal_edit.start_editor,
        20,
        4,
        program=temporal_edit.PROGRAM,
    ),
)
UNGUARDED = System(
    "Unguarded MCP server", filesystem_edit.start_editor, 200, 20, program=filesystem_edit.PROGRAM
)


def run_benchmark(directory: Path) -> None:
    """Records the table and comparisons `edit`."""
    systems = [system for system in (INTERLOCK, *PEERS, UNGUARDED) if _is_installed(system)]
    samples: Samples = defaultdict(list)
    for mode in MODES:
        participants = [system for system in systems if not (MODES[mode] and system is UNGUARDED)]
        _run_interleaved(directory / mode, mode, participants, samples)
    rows = [
        [
            f"{mode.capitalize()}, {concurrency}",
            *(_format_cell(samples.get((mode, concurrency, system))) for system in systems),
        ]
        for mode in MODES
        for concurrency in _ALL_CONCURRENCIES
    ]
    measurement.record_table("edit", ["", *(system.name for system in systems)], rows)
    measurement.record_comparisons("edit", _iter_comparisons(samples))


def _is_installed(system: System) -> bool:
    if missing := system.program and not shutil.which(system.program):
        print(f"{system.name} is left out: `{system.program}` is not on the PATH. See docs/performance.md.\n")
    return not missing


def _run_interleaved(directory: Path, mode: str, systems: list[System], samples: Samples) -> None:
    """Interleaves `systems` to spread load spikes. Starts one at a time, since some poll while idle."""
    for round_index in range(ROUNDS):
        for number, system in enumerate(systems):
            root, home = (directory / f"{round_index}-{number}" / name for name in ("project", "home"))
            subprocess.run(["git", "init", "--quiet", root], check=True)
            home.mkdir(mode=0o700)
            with system.start(root, home, MODES[mode]) as edit:
                for concurrency in system.concurrencies:
                    samples[mode, concurrency, system].append(
                        _measure_system(system, concurrency, edit, root)
                    )


def _measure_system(system: System, concurrency: str, edit: Edit, root: Path) -> float:
    if concurrency == SINGLE_AGENT:
        return time_edits(edit, root, system.single_agent_edits)
    with create_agents(edit, root, AGENT_COUNT, system.edits_per_agent) as agent_list:
        if concurrency == THREADS:
            return measurement.measure_rate_in_threads(agent_list, system.edits_per_agent)
        preload = ["benchmarks.edit_workload", langgraph_edit.__name__]
        return measurement.measure_rate_in_processes(agent_list, system.edits_per_agent, preload)


def _iter_comparisons(samples: Samples) -> Iterator[measurement.Comparison]:
    """Compares Interlock with the best peer, each at its best concurrency."""
    for label, unit, concurrencies, select_best, peer_target in (
        ("One edit, {}", "ms", (SINGLE_AGENT,), min, 2),
        (f"{AGENT_COUNT} agents' edits, {{}}", "edits/s", (THREADS, PROCESSES), max, 3),
    ):
        for mode in MODES:
            medians = [
                (statistics.median(rounds), system)
                for (sample_mode, concurrency, system), rounds in samples.items()
                if sample_mode == mode and concurrency in concurrencies
            ]
            interlock_value = select_best(value for value, system in medians if system is INTERLOCK)
            for peers, target in ((PEERS, peer_target), ((UNGUARDED,), None)):
                if peer_results := [(value, system.name) for value, system in medians if system in peers]:
                    yield measurement.Comparison(
                        label.format(mode), unit, interlock_value, *select_best(peer_results), target
                    )


def _format_cell(rounds: list[float] | None) -> str:
    return measurement.format_median_and_range(rounds) if rounds else ""
