"""Times a hook process against an empty Python process.

The calls are interleaved and allowed by the policy, in a git repository of 1,000 files.
"""

import json
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from benchmarks import measurement
from interlock_agents.hooks import main
from support.checks import get_state
from support.hooks import HOOK, write_agent_tokens
from support.subprocess_server import SubprocessServer

ROUNDS = 20
BASELINE_LABEL = "python -c pass"
LAUNCHERS = {"interlock-hook": [HOOK], "python -I -S main.py": [sys.executable, "-I", "-S", main.__file__]}


def run_benchmark(directory: Path) -> None:
    """Records the table `hook`."""
    times = defaultdict[tuple[str, str], list[float]](list)
    with SubprocessServer(directory, "record") as server:
        write_agent_tokens(server)
        server.run_git("init", "-q")
        server.write_files(
            {f"package_{number // 50}/module_{number}.py": b"count = 0\n" for number in range(1000)}
        )
        file = server.root / "package_0/module_0.py"

        def call_hook(label: str, launcher: str, event: str, tool: str, **arguments: str) -> None:
            fields = {"hook_event_name": event, "tool_name": tool, "tool_input": arguments}
            fields |= {"session_id": "bench", "tool_use_id": "call", "cwd": str(server.root)}
            times[label, launcher].append(
                _time_process([*LAUNCHERS[launcher], "claude", f"--home={server.home}"], fields)
            )

        baseline_times = []
        for number in range(ROUNDS):
            for launcher in LAUNCHERS:
                baseline_times.append(_time_process([sys.executable, "-c", "pass"], {}))
                call_hook("Read", launcher, "PreToolUse", "Read", file_path=str(file))
                edit = {"old_string": file.read_text(), "new_string": f"count = {number} # {launcher}\n"}
                call_hook("Before an edit", launcher, "PreToolUse", "Edit", file_path=str(file), **edit)
                file.write_text(edit["new_string"])
                call_hook("After an edit", launcher, "PostToolUse", "Edit")
                call_hook("Before a command", launcher, "PreToolUse", "Bash", command="make")
                call_hook("After a command", launcher, "PostToolUse", "Bash")
        assert [get_state(action) for action in server.reviewer.actions()] == ["EXECUTED"] * (
            3 * len(LAUNCHERS) * ROUNDS
        )

    baseline_ms = statistics.median(baseline_times)
    medians = {key: statistics.median(samples) for key, samples in times.items()}
    rows = [
        [
            label,
            *(
                f"{medians[label, launcher]:.0f} ms, {medians[label, launcher] / baseline_ms:.1f}"
                for launcher in LAUNCHERS
            ),
        ]
        for label in dict.fromkeys(label for label, _ in medians)
    ]
    measurement.record_table(
        "hook", [f"Median, and times `{BASELINE_LABEL}` ({baseline_ms:.1f} ms)", *LAUNCHERS], rows
    )


def _time_process(command: list[str], event: object) -> float:
    start = time.perf_counter()
    subprocess.run(command, input=json.dumps(event).encode(), stdout=subprocess.DEVNULL, check=True)
    return (time.perf_counter() - start) * 1000
