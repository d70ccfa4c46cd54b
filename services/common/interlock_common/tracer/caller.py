"""Inspects a thread of the traced process tree through /proc."""

import errno
import os

from interlock_common.tracer.seccomp import Notification

_MAX_PATH_BYTES = 4096
_ADDRESS_MASK = 2**56 - 1  # arm64 ignores a pointer's top byte.
_MIN_CLOCK_TICKS = 2  # At least 10 ms of CPU time, in which any intercepted call has taken effect.


class UntraceableCallError(Exception):
    """The paths that a call changes can't be determined."""


def read_memory(thread_id: int, address: int, size: int) -> bytes:
    """Returns up to `size` bytes at `address`. Raises EFAULT if the address is not mapped."""
    try:
        descriptor = os.open(b"/proc/%d/mem" % thread_id, os.O_RDONLY)
    except OSError as error:
        raise UntraceableCallError from error
    try:
        return os.pread(descriptor, size, address & _ADDRESS_MASK)
    except OSError:
        raise OSError(errno.EFAULT, os.strerror(errno.EFAULT)) from None
    finally:
        os.close(descriptor)


def read_path(thread_id: int, address: int) -> bytes:
    """Returns the C string at `address`. Raises EFAULT if it is not a valid path argument."""
    for size in (256, _MAX_PATH_BYTES):
        path, terminator, _ = read_memory(thread_id, address, size).partition(b"\0")
        if terminator:
            return path
    raise OSError(errno.EFAULT, os.strerror(errno.EFAULT))


class CallProgress:
    """Detects the return of a call that was allowed to continue, which seccomp does not report."""

    __slots__ = ("_first_clock_ticks", "_notification")

    def __init__(self, notification: Notification) -> None:
        self._notification = notification
        self._first_clock_ticks: int | None = None

    def has_returned(self) -> bool:
        """Returns True if the thread has exited, sleeps outside the call, or has computed for a while."""
        try:
            fields = self._read_file(b"syscall").split()
            if fields[0] != b"running":
                arguments = tuple(int(field, 16) for field in fields[1:7])
                return (int(fields[0]), arguments) != (
                    self._notification.number,
                    self._notification.arguments,
                )
            clock_ticks = sum(map(int, self._read_file(b"stat").rpartition(b")")[2].split()[11:13]))
        except (OSError, IndexError):
            return True
        if self._first_clock_ticks is None:
            self._first_clock_ticks = clock_ticks
        return clock_ticks - self._first_clock_ticks > _MIN_CLOCK_TICKS

    def _read_file(self, name: bytes) -> bytes:
        thread_id = self._notification.thread_id
        descriptor = os.open(b"/proc/%d/task/%d/%s" % (thread_id, thread_id, name), os.O_RDONLY)
        try:
            return os.read(descriptor, 1024)
        finally:
            os.close(descriptor)
