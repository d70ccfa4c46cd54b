import pytest

from interlock_common.tracer.tracer import is_tracing_available
from support.checks import require_available
from support.subprocess_server import SubprocessServer


@pytest.fixture(autouse=True)
def user_home(tmp_path, monkeypatch):
    """The HOME of the server and of every agent."""
    require_available(not is_tracing_available(), "Write tracing")
    (tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    return tmp_path / "user"


@pytest.fixture
def record_server(tmp_path):
    """A single-process server with the `record` preset."""
    with SubprocessServer(tmp_path, "record") as server:
        yield server
