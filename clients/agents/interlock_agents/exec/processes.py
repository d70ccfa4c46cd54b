"""Linux process operations for the foreground process and the supervisor."""

import ctypes
import os
import signal
import time
from collections.abc import Collection
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 1  # Between SIGTERM and SIGKILL, so that an agent can restore the terminal.
_KILL_TIMEOUT_SECONDS = 5
_POLL_INTERVAL_SECONDS = 0.01


def become_subreaper() -> None:
    """Makes this process the parent of its orphaned descendants."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def is_stopped(pid: int) -> bool:
    """Returns whether a signal has stopped the process `pid`."""
    return _read_status_fields(pid)[:1] == [b"T"]


def list_descendants(excluded_pids: Collection[int] = ()) -> list[int]:
    """Returns this process's live descendants, apart from `excluded_pids` and their descendants."""
    children: dict[int, list[int]] = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        if (fields := _read_status_fields(pid)) and fields[0] != b"Z" and pid not in excluded_pids:
            children.setdefault(int(fields[1]), []).append(pid)
    descendants = children.pop(os.getpid(), [])
    for pid in descendants:
        descendants += children.pop(pid, [])
    return descendants


def terminate_descendants(excluded_pids: Collection[int]) -> None:
    """Sends SIGTERM and then SIGKILL to the processes of `list_descendants`."""
    for pid in list_descendants(excluded_pids):
        send_signal(pid, signal.SIGTERM)
    start_time = time.monotonic()
    while (pids := list_descendants(excluded_pids)) and time.monotonic() < start_time + _KILL_TIMEOUT_SECONDS:
        if time.monotonic() > start_time + _GRACE_SECONDS:
            for pid in pids:
                send_signal(pid, signal.SIGKILL)
        time.sleep(_POLL_INTERVAL_SECONDS)


def send_signal(pid: int, signal_number: int) -> None:
    """Sends `signal_number` to `pid`, unless that process has exited."""
    with suppress(ProcessLookupError):
        os.kill(pid, signal_number)


def _read_status_fields(pid: int) -> list[bytes]:
    """Returns the fields of /proc/PID/stat from the state on, or none if the process has exited."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()
    except OSError:
        return []
