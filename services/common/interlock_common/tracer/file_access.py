"""Reads files that traced processes may be changing, without blocking on them."""

import errno
import fcntl
import os
import signal
import stat

from interlock_common.tracer.trace import FileState

_READ_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY  # The path may have become a FIFO.
_FICLONE = 0x40049409
_CHUNK_BYTES = 2**20


def open_regular_file(path: bytes, status: os.stat_result) -> int:
    """Opens `path`, whose `lstat` is `status`, for reading, even if its owner has no read permission."""
    try:
        return os.open(path, _READ_FLAGS)
    except PermissionError:
        if status.st_uid != os.geteuid():
            raise
    os.chmod(path, stat.S_IMODE(status.st_mode) | stat.S_IRUSR)
    try:
        return os.open(path, _READ_FLAGS)
    finally:
        os.chmod(path, stat.S_IMODE(status.st_mode))


def has_writer(descriptor: int) -> bool | None:
    """Returns whether any process has the file open or mapped for writing, or None if that is unknown."""
    try:
        fcntl.fcntl(
            descriptor, fcntl.F_SETSIG, signal.SIGURG
        )  # A broken lease's SIGIO would kill the tracer.
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return True if error.errno == errno.EAGAIN else None
    return False


def read_state(path: bytes, status: os.stat_result, image: str = "") -> FileState:
    """Returns the state of `path`, whose `lstat` is `status`."""
    try:
        names = sorted(map(os.fsencode, os.listxattr(path, follow_symlinks=False)))
        xattrs = tuple([(name, os.getxattr(path, name, follow_symlinks=False)) for name in names])
    except OSError:
        xattrs = ()
    target = os.readlink(path) if stat.S_ISLNK(status.st_mode) else b""
    signature = status.st_size, status.st_mtime_ns, status.st_dev, status.st_ino
    return FileState(status.st_mode, status.st_uid, status.st_gid, *signature, xattrs, target, image)


def has_same_content(state: FileState, status: os.stat_result) -> bool:
    """Returns whether `status` has the signature of `state`."""
    return (state.inode, state.size, state.mtime_ns) == (status.st_ino, status.st_size, status.st_mtime_ns)


def matches_state(state: FileState | None, status: os.stat_result | None) -> bool:
    """Returns whether `status` shows no change since `state`. A directory's entries are not compared."""
    if state is None or status is None:
        return state is None and status is None
    if (state.st_mode, state.uid, state.gid) != (status.st_mode, status.st_uid, status.st_gid):
        return False
    return stat.S_ISDIR(state.st_mode) or has_same_content(state, status)


def copy_content(source_fd: int, target_fd: int, size: int) -> None:
    """Makes the empty file `target_fd` a copy of the first `size` bytes of `source_fd`, keeping holes."""
    if size <= _CHUNK_BYTES:
        copied_bytes = _copy_range(source_fd, target_fd, 0, size)
        if copied_bytes == size:
            return
    else:
        try:
            fcntl.ioctl(target_fd, _FICLONE, source_fd)
        except OSError:
            _copy_extents(source_fd, target_fd, size)
    os.ftruncate(target_fd, size)


def _copy_extents(source_fd: int, target_fd: int, size: int) -> None:
    end = 0
    while end < size:
        try:
            start = os.lseek(source_fd, end, os.SEEK_DATA)
            end = min(size, os.lseek(source_fd, start, os.SEEK_HOLE))
        except OSError as error:
            if error.errno == errno.ENXIO:  # Only a hole remains.
                return
            start, end = end, size
        _copy_range(source_fd, target_fd, start, end)


def _copy_range(source_fd: int, target_fd: int, offset: int, end: int) -> int:
    """Returns the offset at which copying ended, which is less than `end` if the source has shrunk."""
    while offset < end and (data := os.pread(source_fd, min(_CHUNK_BYTES, end - offset), offset)):
        offset += os.pwrite(target_fd, data, offset)
    return offset
