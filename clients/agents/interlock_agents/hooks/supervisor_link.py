"""Tells the supervisor of the enclosing `interlock exec` when tool calls begin and end."""

from __future__ import annotations

import os
import socket

SESSION_VARIABLE = "INTERLOCK_SESSION"
EXEC_ID_VARIABLE = "INTERLOCK_EXEC_ID"
BEGIN_CALL, END_CALL, END_TURN, FLUSH = "begin-call", "end-call", "end-turn", "flush"

_TIMEOUT_SECONDS = 10
_MAX_RESPONSE_BYTES = 256


def get_socket_address(exec_id: str) -> str:
    """Returns the abstract address of the supervisor `exec_id`. A path could be too long."""
    return f"\0interlock-exec-{exec_id}"


def get_exec_session(home_directory: str) -> str:
    """Returns the session of the enclosing `interlock exec` in `home_directory`, if there is one."""
    exec_id = os.environ.get(EXEC_ID_VARIABLE)
    if not exec_id or os.environ.get("INTERLOCK_HOME") != home_directory:
        return ""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        # A process can inherit the variables from outside the traced tree, and outlive the supervisor.
        is_listening = connection.connect_ex(get_socket_address(exec_id)) == 0
    return os.environ.get(SESSION_VARIABLE, "") if is_listening and _has_seccomp_filter() else ""


class SupervisorRequest:
    """Sends `operation` and waits for the response. After a failure, the supervisor records a burst.

    The response to END_CALL is `spool_id`, if the call overlapped no other. The supervisor reserves it
    for the call's action until `close`.
    """

    def __init__(self, operation: str, call_id: str = "") -> None:
        self._connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._connection.settimeout(_TIMEOUT_SECONDS)
        try:
            self._connection.connect(get_socket_address(os.environ[EXEC_ID_VARIABLE]))
            self._connection.send(f"{operation} {call_id}".encode(errors="replace"))
            self.spool_id = self._connection.recv(_MAX_RESPONSE_BYTES).decode()
        except OSError:
            self.spool_id = ""

    def close(self) -> None:
        """Closes the connection."""
        self._connection.close()


def _has_seccomp_filter() -> bool:
    with open("/proc/self/status", "rb") as file:
        return b"\nSeccomp:\t2\n" in file.read()
