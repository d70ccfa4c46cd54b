"""Fixtures that run outside executors as subprocesses, and a local webhook server."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from interlock.v1.registry_pb2 import CAPABILITY_EXECUTOR_READY
from support.checks import wait_until
from support.locations import REPOSITORY_ROOT
from support.subprocess_server import SubprocessServer

TEST_DIRECTORY = Path(__file__).parent
PROGRAMS = {
    "channel": REPOSITORY_ROOT / "examples/webhook_executor.py",
    "worker": TEST_DIRECTORY / "programs/chores.py",
    "hosted": TEST_DIRECTORY / "programs/bare.py",
}


class ExecutorProcesses:
    """Executor processes, by family."""

    def __init__(self, server):
        self.server, self.processes = server, {}

    def spawn_process(self, family, token_for=None, **env):
        token = self.server.issue_token(family, "executor", families=[token_for or family])
        env = self.server.env | {"INTERLOCK_TOKEN": token, "INTERLOCK_ADDRESS": self.server.address} | env
        return subprocess.Popen(
            [sys.executable, PROGRAMS[family]], env=env, stderr=subprocess.PIPE, text=True
        )

    def start(self, family, **env):
        self.kill(family)
        self.processes[family] = process = self.spawn_process(family, **env)
        wait_until(lambda: process.poll() is not None or self.is_ready(family))
        assert process.poll() is None, process.stderr.read()
        return process

    def kill(self, family):
        """Kills the executor of `family`, probes it so that the registry notices, and returns its stderr."""
        if process := self.processes.pop(family, None):
            process.kill()
            log = process.communicate()[1]
            self.server.reviewer.probe(family)
            return log
        return None

    def is_ready(self, family):
        return self.server.monitor.entries(family)[0].capability == CAPABILITY_EXECUTOR_READY


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    with SubprocessServer(
        tmp_path_factory.mktemp("outside"), "record", registry__heartbeat="400ms"
    ) as server:
        yield server


@pytest.fixture(scope="module")
def executors(shared_server):
    processes = ExecutorProcesses(shared_server)
    yield processes
    for process in processes.processes.values():
        process.kill()
        process.communicate()


class _WebhookHandler(BaseHTTPRequestHandler):
    """Records each POST, and responds as the `webhook` fixture configures."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.posts.append((self.path, body))
        if not self.server.answering.is_set():
            self.server.answering.wait()
            return
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_arguments):
        pass


@pytest.fixture(scope="module")
def _listener():
    with ThreadingHTTPServer(("127.0.0.1", 0), _WebhookHandler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/hook/plum?key=otter"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def webhook(_listener):
    """A local HTTP server. It lists `posts`, and responds with `status` while `answering` is set."""
    _listener.posts, _listener.status, _listener.answering = [], 204, threading.Event()
    _listener.answering.set()
    yield _listener
    _listener.answering.set()
