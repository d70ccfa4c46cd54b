"""The hook retries through a failover, and loses neither a tool call nor its report."""

import json
import shutil
import socket
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from interlock.v1.action_pb2 import ACTION_STATE_EXECUTED
from interlock_agents.hooks import gateway
from interlock_agents.hooks.errors import ToolBlockedError
from interlock_agents.hooks.home import Home
from support.checks import wait_until
from support.hooks import HookResponse, HookSession, run_reviewer

LOST_RESPONSE = "The server executes the request, and the response is lost."
UNAVAILABLE = {"reason": "UNAVAILABLE"}
RATE_LIMITED = {"reason": "LIMIT_EXCEEDED", "metadata": {"retry_after": "0.01"}}


@contextmanager
def start_failing_proxy(server, home, failure):
    """Yields a home whose gateway is a proxy for `server`. The first call of each method gets `failure`."""
    calls = []

    class Relay(BaseHTTPRequestHandler):
        """Forwards requests, and injects the failure."""

        def do_POST(self):
            method, body = self.path.rpartition("/")[2], self.rfile.read(int(self.headers["content-length"]))
            is_first = method not in calls
            calls.append(method)
            if is_first and failure != LOST_RESPONSE:
                self.wfile.write(
                    b"HTTP/1.0 503 No\r\n\r\n" + json.dumps({"details": [{"debug": failure}]}).encode()
                )
                return
            with build_opener(ProxyHandler({})).open(
                Request(server.web + self.path, body, self.headers)
            ) as response:
                if not is_first:
                    self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + response.read())

    shutil.copytree(server.home / "agents", home / "agents")
    shutil.copy(server.home / "workspaces.json", home)
    with HTTPServer(("127.0.0.1", 0), Relay) as http_server:
        (home / "server.json").write_text(json.dumps({"web": f"http://127.0.0.1:{http_server.server_port}"}))
        threading.Thread(target=http_server.serve_forever, args=[0.01], daemon=True).start()
        yield SimpleNamespace(home=home, root=server.root, reviewer=server.reviewer, calls=calls)
        http_server.shutdown()


@pytest.mark.parametrize(
    "failure", [LOST_RESPONSE, UNAVAILABLE, RATE_LIMITED], ids=["lost", "unavailable", "limited"]
)
def test_retried_calls_create_one_action_with_report(server, tmp_path, failure):
    with start_failing_proxy(server, tmp_path, failure) as proxy:
        session = HookSession(proxy)
        assert session.send_before_event("Bash", command="make").verdict == "allow"
        session.send_after_event(tool_response={"stdout": "built"})
    (action,) = session.list_actions()
    assert action.state == ACTION_STATE_EXECUTED
    assert server.reviewer.output(action.id) == b"built"
    assert proxy.calls == ["Propose"] * 2 + ["StartAction"] * 2 + ["EndAction"] * 2


def test_wait_for_reviewer_resumes_after_unavailable(server, tmp_path):
    with start_failing_proxy(server, tmp_path, UNAVAILABLE) as proxy:
        hook = HookSession(proxy).start_before_event("Write", {"file_path": "asked", "content": "x"}, wait=30)
        wait_until(lambda: proxy.calls.count("Wait") == 2)
        with run_reviewer(server):
            assert HookResponse(hook).verdict == "allow"


def test_lost_response_does_not_end_identical_gemini_call(server, tmp_path):
    with start_failing_proxy(server, tmp_path, LOST_RESPONSE) as proxy:
        session = HookSession(proxy, "gemini")
        for _ in range(2):
            assert session.send_before_event("run_shell_command", command="make").verdict == "allow"
        session.send_after_event(tool_response={})
    assert [action.state == ACTION_STATE_EXECUTED for action in session.list_actions()] == [False, True]


def test_refused_connection_is_retried_only_in_team(server, tmp_path, monkeypatch):
    shutil.copytree(server.home / "agents", tmp_path / "agents")

    def simulate_failover(_seconds):
        shutil.copy(server.home / "server.json", tmp_path)

    monkeypatch.setattr(gateway, "time", SimpleNamespace(monotonic=time.monotonic, sleep=simulate_failover))
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        (tmp_path / "server.json").write_text(
            json.dumps({"web": f"http://127.0.0.1:{bound_socket.getsockname()[1]}"})
        )
        with pytest.raises(ToolBlockedError, match="UNAVAILABLE"):
            gateway.GatewayClient(Home(str(tmp_path)), "claude", 30).call("GetStatus")
        (tmp_path / "team.id").touch()
        assert gateway.GatewayClient(Home(str(tmp_path)), "claude", 30).call("GetStatus")
