"""Runs the named benchmarks, or all but the slow ones."""

import argparse
import importlib
import os
import tempfile
import time
from pathlib import Path

from benchmarks.measurement import MACHINE

SLOW_BENCHMARKS = ("asking", "console", "large_file", "memory", "releases")
BENCHMARK_NAMES = sorted(
    path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py")
)


def main() -> None:
    """Runs each selected benchmark in its own temporary directory."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARK_NAMES))
    names = parser.parse_args().names or [name for name in BENCHMARK_NAMES if name not in SLOW_BENCHMARKS]
    if unknown := set(names) - set(BENCHMARK_NAMES):
        parser.error(f"There is no benchmark {unknown.pop()!r}. Choose from: {', '.join(BENCHMARK_NAMES)}.")
    for variable in list(os.environ):  # Everything runs on its defaults, and sends no traces.
        if variable.startswith(("INTERLOCK_", "GIT_", "LANGCHAIN_", "LANGSMITH_")):
            del os.environ[variable]

    temp_root = os.environ.get("TMPDIR", "/var/tmp")  # /tmp is often in memory, where fsync costs nothing.
    print(f"{MACHINE}, files in {temp_root}")
    for name in names:
        print(f"\n## {name}\n", flush=True)
        start = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="interlock-bench-", dir=temp_root) as directory:
            importlib.import_module(f"benchmarks.bench_{name}").run_benchmark(Path(directory))
        print(f"That took {time.monotonic() - start:.0f} s.", flush=True)


if __name__ == "__main__":
    main()
