"""Times a CLI call against a bare import of gRPC, and measures the idle server's memory."""

import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks import measurement
from support.subprocess_server import INTERLOCK, SubprocessServer

ROUNDS = 30
PENDING_COUNT = 5
MAX_IDLE_MB = 150
CLI_LABEL, BASELINE_LABEL = "`interlock pending`", '`python -c "import grpc"`'


def run_benchmark(directory: Path) -> None:
    """Records the table and comparisons `cli`."""
    with SubprocessServer(directory) as server:
        ids = [server.agent.write(f"{number}.py", "pass\n").id for number in range(PENDING_COUNT)]
        env = server.env | {"PYTHONDONTWRITEBYTECODE": ""}

        def time_command(*command: str) -> float:
            return 1000 * measurement.measure_seconds(
                lambda: subprocess.check_output(command, cwd=server.root, env=env)
            )

        assert all(action_id[:6].encode() in server.run_cli("pending").stdout for action_id in ids)
        commands = (INTERLOCK, "pending"), (sys.executable, "-c", "import grpc")
        rounds = [[time_command(*command) for command in commands] for _ in range(ROUNDS)]
        idle_mb = measurement.read_memory_mb(server.processes["all"].pid)
    cli_times, baseline_times = zip(*rounds, strict=True)
    measurement.record_table(
        "cli",
        ["Process", "ms"],
        [
            [CLI_LABEL, measurement.format_median_and_range(cli_times)],
            [BASELINE_LABEL, measurement.format_median_and_range(baseline_times)],
        ],
    )
    comparisons = [
        measurement.Comparison(
            CLI_LABEL,
            "ms",
            statistics.median(cli_times),
            statistics.median(baseline_times),
            BASELINE_LABEL,
            1 / 1.5,
        ),
        measurement.Comparison("Server memory, idle", "MB", idle_mb, MAX_IDLE_MB),
    ]
    measurement.record_comparisons("cli", comparisons)
