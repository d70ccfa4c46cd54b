"""The server's memory through 100,000 real actions. It takes minutes, so it prints as it goes."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import measurement
from interlock import Client
from support.checks import get_state
from support.subprocess_server import SubprocessServer

ACTION_COUNT = 100_000
STAGE_COUNT = 10
AGENT_COUNT = 4
ACTIONS_PER_SESSION = 100
MAX_MEMORY_MB = 250


def run_benchmark(directory: Path) -> None:
    """Records the table and comparison `memory`."""
    with SubprocessServer(directory, "record") as server, ThreadPoolExecutor(AGENT_COUNT) as pool:
        server.run_git("init", "--quiet")
        pid, start, rows = server.processes["all"].pid, time.monotonic(), []
        for stage in range(STAGE_COUNT):
            session_offsets = range(
                stage * ACTION_COUNT // STAGE_COUNT,
                (stage + 1) * ACTION_COUNT // STAGE_COUNT,
                ACTIONS_PER_SESSION,
            )
            list(pool.map(partial(_run_session, server), session_offsets))
            resident, peak = measurement.read_memory_mb(pid), measurement.read_memory_mb(pid, peak=True)
            rows.append(
                [
                    f"{session_offsets.stop:,}",
                    *map(measurement.format_number, (time.monotonic() - start, resident, peak)),
                ]
            )
            print("{} actions after {} s: {} MB, {} MB at most".format(*rows[-1]), flush=True)
    measurement.record_table("memory", ["Actions", "Seconds", "Resident MB", "Peak MB"], rows)
    label = f"Server memory after {ACTION_COUNT:,} actions"
    measurement.record_comparisons("memory", [measurement.Comparison(label, "MB", resident, MAX_MEMORY_MB)])


def _run_session(server: SubprocessServer, offset: int) -> None:
    """Writes, edits and reads an 8 KB file, runs a command and undoes an edit, in a new session."""
    name = f"src/{offset // 10_000}/{offset}.py"
    with Client(
        server.address, server.issue_token("ada", "agent"), server.root, session=f"session-{offset}"
    ) as agent:
        actions = [agent.write(name, f"# {name:61}\n" * 127 + "count = 0\n"), agent.run(f"wc -l {name}")]
        count = 0
        while len(actions) < ACTIONS_PER_SESSION - 1:
            if len(actions) % 5 == 0:
                actions.append(agent.read(name))
            else:
                actions.append(agent.edit(name, f"count = {count}\n", f"count = {count + 1}\n"))
                count += 1
    actions.append(server.undo_action(actions[-1]))
    assert {get_state(action) for action in actions} == {"EXECUTED"}
