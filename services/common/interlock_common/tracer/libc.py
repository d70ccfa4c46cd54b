"""Linux system calls that the `os` module lacks."""

import ctypes
import errno
import os
import struct

_library = ctypes.CDLL(None, use_errno=True)
_SYS_OPENAT2 = ctypes.c_long(437)
_RESOLVE_NO_SYMLINKS = 4
_OPEN_HOW = struct.Struct("QQQ")
_OPEN_HOW_SIZE = ctypes.c_long(_OPEN_HOW.size)
_PROC_SUPER_MAGIC = 0x9FA0
AT_FDCWD = -100


def call_libc(name: str, *arguments: object) -> int:
    """Calls the C function `name` and returns its result. Raises OSError if that is negative."""
    result: int = getattr(_library, name)(*arguments)
    if result < 0:
        error_number = ctypes.get_errno()
        raise OSError(error_number, os.strerror(error_number))
    return result


def open_without_symlinks(path: bytes, flags: int, directory_fd: int = AT_FDCWD) -> int:
    """Opens `path` with openat2. Raises ELOOP at a symlink, and ENOSYS or EPERM if openat2 is unavailable."""
    how = _OPEN_HOW.pack(flags | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS)
    return call_libc("syscall", _SYS_OPENAT2, directory_fd, path, how, _OPEN_HOW_SIZE)


def get_status(path: bytes) -> os.stat_result | None:
    """Returns the `lstat` of the absolute `path`, or None if it is absent or lies behind a symlink."""
    try:
        descriptor = open_without_symlinks(path, os.O_PATH | os.O_NOFOLLOW)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return None
        if error.errno not in (errno.ENOSYS, errno.EPERM):
            raise
        parent = os.path.dirname(path)
        return os.lstat(path) if os.path.realpath(parent) == parent and os.path.lexists(path) else None
    try:
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)


def is_on_procfs(descriptor: int) -> bool:
    """Returns whether `descriptor` refers to a file in any mount of procfs."""
    buffer = (ctypes.c_long * 32)()
    call_libc("fstatfs", descriptor, buffer)
    return bool(buffer[0] == _PROC_SUPER_MAGIC)


def create_timer() -> int:
    """Returns a non-blocking timerfd on the monotonic clock."""
    return call_libc("timerfd_create", 1, os.O_NONBLOCK | os.O_CLOEXEC)


def set_timer(timer_fd: int, delay_seconds: float | None) -> None:
    """Makes `timer_fd` unreadable until `delay_seconds` have passed, or forever if that is None."""
    nanoseconds = 0 if delay_seconds is None else max(1, int(delay_seconds * 1e9))
    call_libc("timerfd_settime", timer_fd, 0, struct.pack("4q", 0, 0, *divmod(nanoseconds, 10**9)), None)
