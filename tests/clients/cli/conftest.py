"""Fixtures that run the CLI against a shared server, without a server, or on a pseudo-terminal."""

import os
import pty
import re
import select
import signal
import subprocess
import termios
import time
from contextlib import ExitStack

import pytest

from support.subprocess_server import INTERLOCK, SubprocessServer

_COLOUR = re.compile(r"\x1b\[\d+m")


class Terminal:
    """Runs `interlock` with `arguments` on a pseudo-terminal, and records its output."""

    def __init__(self, server, arguments, env):
        self.master, self.slave = pty.openpty()
        self.initial_modes, self.raw, self._read_to = self.get_modes(), b"", 0
        env = (
            {name: value for name, value in server.env.items() if name != "NO_COLOR"}
            | {"TERM": "xterm"}
            | env
        )
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        self.process = subprocess.Popen([INTERLOCK, *arguments], cwd=server.root, env=env, **streams)

    @property
    def text(self):
        return _COLOUR.sub("", self.raw.decode(errors="replace")).replace("\r\n", "\n")

    def expect_output(self, expected):
        """Waits for `expected`, and returns the output since the last call, up to and including it."""
        deadline = time.monotonic() + 20
        while (index := self.text.find(expected, self._read_to)) < 0:
            assert time.monotonic() < deadline, f"No {expected!r} in:\n{self.text}"
            self._read_output(0.1)
        start, self._read_to = self._read_to, index + len(expected)
        return self.text[start : self._read_to]

    def send_keys(self, keys):
        os.write(self.master, keys.encode())

    def get_modes(self):
        return termios.tcgetattr(self.slave)

    def wait_for_exit(self):
        while self._read_output(0.05) or self.process.poll() is None:
            pass
        self._read_output(0)
        return self.process.returncode

    def close(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)

    def _read_output(self, timeout_seconds):
        if ready := select.select([self.master], [], [], timeout_seconds)[0]:
            self.raw += os.read(self.master, 65536)
        return ready


@pytest.fixture(scope="session")
def _shared_server(tmp_path_factory):
    with SubprocessServer(tmp_path_factory.mktemp("cli"), limits__output_bytes="64KiB") as server:
        yield server


@pytest.fixture
def cli(_shared_server, tmp_path):
    """The shared server, with a fresh workspace as its root and the agent `ada` in it."""
    server = _shared_server
    server.root = tmp_path / "project"
    server.root.mkdir()
    server.workspace_name = server.reviewer.add_workspace(server.root).name
    server.agent, server.agent_token = (
        server.create_client("ada", "agent"),
        server.issue_token("ada", "agent"),
    )
    return server


@pytest.fixture
def offline_cli(tmp_path):
    """A home with no server."""
    return SubprocessServer(tmp_path)


@pytest.fixture
def start_terminal():
    """Returns a function that starts the CLI on a pseudo-terminal."""
    with ExitStack() as exit_stack:

        def start_cli(server, *arguments, **env):
            session = Terminal(server, arguments, env)
            exit_stack.callback(session.close)
            return session

        yield start_cli
