"""Calls the server of a home, and starts it if none runs.

The calls use the HTTP gateway, because a process with gRPC's threads can't fork safely.
"""

import fcntl
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NoReturn

from interlock.errors import InterlockError, Reason, RequestError
from interlock.home import OPERATOR_TOKEN_FILE
from interlock_agents.hooks.errors import ToolBlockedError
from interlock_agents.hooks.gateway import GatewayClient
from interlock_agents.hooks.home import Home

LOG_FILE = "server.log"

_CALL_TIMEOUT_SECONDS = 30
_START_TIMEOUT_SECONDS = 60
_POLL_INTERVAL_SECONDS = 0.05
# The server outlives this shell and runs other agents' commands, so it inherits no credential of this one.
_SERVER_VARIABLES = ("HOME", "LANG", "LOGNAME", "PATH", "SHELL", "SSH_AUTH_SOCK", "TMPDIR", "TZ", "USER")
_SERVER_VARIABLE_PREFIXES = ("INTERLOCK_", "LC_", "XDG_")
_CLIENT_VARIABLES = ("INTERLOCK_ADDRESS", "INTERLOCK_SESSION", "INTERLOCK_TOKEN")


class _Credentials(Home):
    """A home that supplies `token`, or the operator's token if `token` is empty."""

    def __init__(self, directory: Path, token: str) -> None:
        super().__init__(str(directory))
        self._token = token

    def read_token(self, agent: str) -> str:
        try:
            return self._token or self._read_file(OPERATOR_TOKEN_FILE).decode().strip()
        except OSError:
            raise ToolBlockedError("UNAUTHENTICATED", "This home has no operator's token.") from None


class ServerClient:
    """Calls the server of `home` with `token`, or as the operator if `token` is empty."""

    def __init__(self, home: Path, token: str = "") -> None:
        self.home = home
        self._credentials = _Credentials(home, token)

    def call(
        self, method: str, timeout_seconds: float = _CALL_TIMEOUT_SECONDS, **request: Any
    ) -> dict[str, Any]:
        """Returns the JSON response of `method`. Raises InterlockError on failure."""
        try:
            return GatewayClient(self._credentials, "", timeout_seconds).call(method, **request)
        except ToolBlockedError as error:
            raise InterlockError(error.reason, error.message) from None

    def is_server_running(self) -> bool:
        """Returns whether a server answers."""
        try:
            self.call("GetStatus")
        except InterlockError as error:
            if not error.has_reason(Reason.UNAVAILABLE):
                raise
            return False
        return True


def ensure_server(client: ServerClient) -> bool:
    """Starts a detached server unless one runs, and returns whether it did. Raises UNAVAILABLE on failure."""
    if client.is_server_running():
        return False
    client.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    log_path = client.home / LOG_FILE
    with open(os.open(log_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as log:
        fcntl.flock(log, fcntl.LOCK_EX)  # Concurrent calls must start one server.
        try:
            if client.is_server_running():
                return False
            # The intermediate process exits, so the server is no descendant of this one.
            if not (pid := os.fork()):
                _launch_server(client, log.fileno())
            os.waitpid(pid, 0)
        finally:
            fcntl.flock(log, fcntl.LOCK_UN)  # The server shares the descriptor, and would keep the lock.
    if not client.is_server_running():
        raise RequestError(Reason.UNAVAILABLE, f"The server did not start. Its output is in {log_path}.")
    return True


def _launch_server(client: ServerClient, log_fd: int) -> NoReturn:
    """Starts the server, and exits once it answers or has exited."""
    try:
        environment = {
            name: value
            for name, value in os.environ.items()
            if name in _SERVER_VARIABLES
            or (name.startswith(_SERVER_VARIABLE_PREFIXES) and name not in _CLIENT_VARIABLES)
        }
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", "interlock_cli", "serve"],
            env=environment | {"INTERLOCK_HOME": str(client.home)},
            stdin=subprocess.DEVNULL,
            stdout=log_fd,
            stderr=log_fd,
            start_new_session=True,
        )
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while server.poll() is None and time.monotonic() < deadline and not client.is_server_running():
            time.sleep(_POLL_INTERVAL_SECONDS)
    finally:
        os._exit(0)
