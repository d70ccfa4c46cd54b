"""Linux file leases, which show whether other descriptors of a file are open."""

import fcntl
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

_NETWORK_FILE_SYSTEMS = {b"nfs", b"nfs4", b"cifs", b"smb3"}


def is_open_for_writing(descriptor: int) -> bool | None:
    """Returns whether any process has the file at the read-only `descriptor` open or mapped for writing.

    Returns None if no lease is available: it needs Linux, a local file system and ownership of the file.
    """
    with hold_lease(descriptor, exclusive=False) as is_granted:
        return None if is_granted is None else not is_granted


@contextmanager
def hold_lease(descriptor: int, *, exclusive: bool) -> Iterator[bool | None]:
    """Yields True with the lease held, False if another descriptor conflicts, or None if unsupported."""
    if sys.platform != "linux":
        yield None
        return
    is_granted: bool | None = True
    try:
        # A lease break sends SIGIO, which terminates the process. SIGURG is ignored by default.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK if exclusive else fcntl.F_RDLCK)
    except BlockingIOError:  # A network file system also returns EAGAIN when it holds no delegation.
        is_granted = None if _is_on_network_file_system(os.fstat(descriptor).st_dev) else False
    except OSError:
        is_granted = None
    try:
        yield is_granted
    finally:
        if is_granted:
            with suppress(BlockingIOError):  # The kernel revokes a broken lease after a timeout.
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)


@cache
def _is_on_network_file_system(device: int) -> bool:
    device_field = b"%d:%d" % (os.major(device), os.minor(device))
    with suppress(OSError):
        for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
            if line.split()[2] == device_field:
                return line.partition(b" - ")[2].split()[0] in _NETWORK_FILE_SYSTEMS
    return False
