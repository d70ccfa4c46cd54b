"""Health from start to stop, and draining on a signal."""

import http.client
import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import pytest

from support.checks import get_state, wait_until
from support.subprocess_server import get_health
from support.tables import lock_writes


def get_http_status(server, path="/healthz"):
    address = json.loads((server.home / "server.json").read_text())["web"].removeprefix("http://")
    with closing(http.client.HTTPConnection(address, timeout=10)) as connection:
        connection.request("GET", path)
        return connection.getresponse().status


def test_health_check_needs_no_token(server):
    assert (
        get_health(server.address)
        == get_health(server.address, "interlock.v1.GuardedActionService")
        == "SERVING"
    )
    with pytest.raises(grpc.RpcError) as caught:
        get_health(server.address, "interlock.v1.NoSuchService")
    assert caught.value.code() == grpc.StatusCode.NOT_FOUND
    assert (get_http_status(server), get_http_status(server, "/other")) == (200, 404)


def test_shutdown_waits_for_running_mutation(server):
    action = server.agent.write("a.txt", "finished")
    process = server.processes["all"]
    with ThreadPoolExecutor() as pool, lock_writes(server.home, "file-mutation"):
        approval = pool.submit(server.reviewer.approve, action.id, action.digest)
        wait_until(lambda: get_state(server.monitor.get(action.id)) == "EXECUTING")
        process.terminate()
        wait_until(lambda: get_health(server.address) == "NOT_SERVING")
        assert get_http_status(server) == 503
        assert not approval.done()
    assert get_state(approval.result()) == "EXECUTED"
    assert process.wait(30) == 0
    assert server.read_files() == {"a.txt": b"finished"}


@pytest.mark.parametrize(
    "signal_number", [signal.SIGTERM, signal.SIGINT], ids=lambda signal_number: signal_number.name
)
def test_shutdown_with_open_watch_and_wait_exits_cleanly(any_layout_server, signal_number):
    action = any_layout_server.agent.write("a.txt", "waits")
    events = any_layout_server.monitor.watch(action_id=action.id)
    assert get_state(next(events).action) == "PENDING"
    with ThreadPoolExecutor() as pool, any_layout_server.create_client("ada", "agent", patience=60) as agent:
        waiting = pool.submit(agent.wait, action.id)
        assert set(any_layout_server.kill(signal_number=signal_number)) == {0}
        assert not [
            *any_layout_server.home.glob("server.json"),
            *any_layout_server.home.glob("services/*.json"),
        ]
        assert "Traceback" not in any_layout_server.log.read_text()

        any_layout_server.start()
        any_layout_server.approve_action(action)
        assert get_state(waiting.result(30)) == "EXECUTED"
    assert get_state(next(events).action) == "APPROVED"
