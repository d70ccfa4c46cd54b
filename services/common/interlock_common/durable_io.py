"""File writes that survive a power failure, and file locks."""

import fcntl
import os
import sys
import tempfile
from pathlib import Path


def sync_descriptor(descriptor: int) -> None:
    """Flushes the file or directory at `descriptor` to stable storage."""
    if sys.platform == "darwin":
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # There, fsync stops at the drive's cache.
    else:
        os.fsync(descriptor)


def start_writeback(descriptor: int) -> None:
    """Starts asynchronous writeback of the file, to shorten a later `sync_descriptor`."""
    if sys.platform == "linux":
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def sync_directory(path: Path) -> None:
    """Makes the entries of the directory `path` durable."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def write_private_file(path: Path, data: bytes, *, replace: bool = True) -> None:
    """Writes `data` to `path` atomically and durably, with mode 0600.

    Without `replace`, keeps an existing file.
    """
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, temporary_path = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            sync_descriptor(descriptor)
        (os.replace if replace else os.link)(temporary_path, path)
    except FileExistsError:
        pass
    finally:
        Path(temporary_path).unlink(missing_ok=True)
    sync_directory(path.parent)


def try_lock_file(
    path: Path | str, flags: int = os.O_RDWR | os.O_CREAT, *, shared: bool = False
) -> int | None:
    """Returns a descriptor that holds a `flock` on `path` until it is closed, or None if it is locked."""
    descriptor = os.open(path, flags, 0o600)
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor
