"""Times the remaining features by interface and by deployment layout, varying one factor at a time."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import measurement
from benchmarks.features import FEATURES, POLICY, Job, Project
from benchmarks.interfaces import Interface, make_client_interface, open_interfaces
from support.postgres import PostgresServer
from support.subprocess_server import SubprocessServer

MIN_CALLS, MAX_CALLS, TIME_BUDGET_SECONDS = 3, 25, 0.2  # Calls beyond MIN_CALLS must fit in the budget.
LAYOUTS = {  # (split, on PostgreSQL, scale)
    "Split": (True, False, 1),
    "PostgreSQL": (False, True, 1),
    "PostgreSQL, split": (True, True, 1),
    "Ten times the size": (False, False, 10),
    "PostgreSQL, ten times": (False, True, 10),
}


def run_benchmark(directory: Path) -> None:
    """Records the tables `survey-interfaces` and `survey-layouts`."""
    with _start_project(directory / "base") as project, open_interfaces(project.server) as interfaces:
        by_interface = _time_features(project, interfaces)
    _record_columns("survey-interfaces", by_interface)

    by_layout = {"Base": by_interface["Client"]}
    with PostgresServer() as postgres:
        for number, (name, (split, uses_postgres, scale)) in enumerate(LAYOUTS.items()):
            database = {"database": postgres.create_database()} if uses_postgres else {}
            with _start_project(directory / str(number), scale, split=split, **database) as project:
                by_layout |= _time_features(project, {name: make_client_interface(project.server)})
    _record_columns("survey-layouts", by_layout)


@contextmanager
def _start_project(directory: Path, scale: int = 1, **options: object) -> Iterator[Project]:
    directory.mkdir()
    (directory / "policy.toml").write_text(POLICY)
    with SubprocessServer(directory, directory / "policy.toml", **options) as server:
        yield Project(server, scale)


def _time_features(project: Project, interfaces: dict[str, Interface]) -> dict[str, list[str]]:
    """Returns a column for each of `interfaces`. They alternate by feature, so all see a similar tree."""
    rows = [
        [_time_feature(project, prepare, interface) for interface in interfaces.values()]
        for prepare in FEATURES.values()
    ]
    return dict(zip(interfaces, map(list, zip(*rows, strict=True)), strict=True))


def _time_feature(project: Project, prepare: Callable[[Project], Job], interface: Interface) -> str:
    (field, run_job), times, deadline = interface, [], time.monotonic() + TIME_BUDGET_SECONDS
    while len(times) < MIN_CALLS or (len(times) < MAX_CALLS and time.monotonic() < deadline):
        if getattr(job := prepare(project), field) is None:
            return ""
        start = time.perf_counter()
        response = run_job(job)
        times.append((time.perf_counter() - start) * 1000)
        assert job.check(str(response)), (prepare.__name__, field, str(response)[:2000])
    return measurement.format_number(statistics.median(times))


def _record_columns(name: str, columns: dict[str, list[str]]) -> None:
    measurement.record_table(name, ["Median ms", *columns], zip(FEATURES, *columns.values(), strict=True))
