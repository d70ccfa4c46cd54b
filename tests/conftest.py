import asyncio
import inspect
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")

from support.checks import skip_in_fast_run  # noqa: E402
from support.postgres import PostgresServer  # noqa: E402
from support.subprocess_server import SubprocessServer  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A shell's background job ignores SIGINT, and its children would inherit that. Some tests send them SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)

_LAYOUTS = {"params": [False, True], "ids": ["one-process", "split"]}


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs an `async def` test in an event loop of its own."""
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    asyncio.run(test(**{name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}))
    return True


def pytest_runtest_setup(item):
    """Leaves tests with the marker `slow` out of the fast tests."""
    if item.get_closest_marker("slow"):
        skip_in_fast_run("it is marked slow")


@pytest.fixture(scope="session", autouse=True)
def _isolated_environment():
    """Removes the developer's Interlock, git and pytest variables from the environment that tests inherit."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name == "PYTEST_ADDOPTS" or name.startswith(("INTERLOCK_", "GIT_")):
                patch.delenv(name)
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        for role in ("AUTHOR", "COMMITTER"):
            patch.setenv(f"GIT_{role}_NAME", "test")
            patch.setenv(f"GIT_{role}_EMAIL", "test@example.com")
        yield


@pytest.fixture(scope="session")
def postgres():
    """A shared PostgreSQL server.

    Each test calls `create_database()`, and a test that stops the server restarts it.
    """
    # Without fsync, killing the server still loses nothing that it wrote.
    with PostgresServer(fsync="off") as server:
        yield server


@pytest.fixture
def server(tmp_path):
    """A single-process server with the `review` preset."""
    with SubprocessServer(tmp_path) as server_instance:
        yield server_instance


@pytest.fixture
def flow_server(tmp_path):
    """A single-process server with the `flow` preset."""
    with SubprocessServer(tmp_path, "flow") as server_instance:
        yield server_instance


@pytest.fixture(**_LAYOUTS)
def any_layout_server(request, tmp_path):
    """A server with the `review` preset, once as one process and once as a process for each service."""
    with SubprocessServer(tmp_path, split=request.param) as server_instance:
        yield server_instance
