"""Identifies a directory across renames. Hooks import this module, so it uses only the standard library."""

import ctypes
import os
import struct
import sys

_AT_FDCWD = -100
_STATX_BTIME = 0x800
_STATX_SIZE = 256
_STATX_BTIME_OFFSET = 80


def read_directory_identity(path: str) -> list[int]:
    """Returns the inode number of `path` and its birth time, or without a birth time its device number.

    A file system reuses the inode number of a deleted directory, and a device number can change at a reboot.
    """
    status = os.stat(path)
    if sys.platform == "darwin":
        return [status.st_ino, round(status.st_birthtime * 10**6)]
    return [status.st_ino, _read_birth_time_ns(path) or status.st_dev]


def _read_birth_time_ns(path: str) -> int:
    """Returns 0 if the C library, the kernel or the file system provides no birth time."""
    statx, buffer = getattr(ctypes.CDLL(None), "statx", None), ctypes.create_string_buffer(_STATX_SIZE)
    if statx is None or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, buffer) != 0:
        return 0
    (mask,) = struct.unpack_from("I", buffer)
    seconds, nanoseconds = struct.unpack_from("qI", buffer, _STATX_BTIME_OFFSET)
    return int(seconds * 10**9 + nanoseconds) if mask & _STATX_BTIME else 0
