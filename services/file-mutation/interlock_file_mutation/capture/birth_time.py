"""Reads when a file's inode was created. Unlike its other timestamps, no write or rename changes that."""

import ctypes
import os
import struct

_AT_SYMLINK_NOFOLLOW = 0x100
_STATX_BTIME = 0x800
_STATX_BYTES = 256
_STATX_BTIME_OFFSET = 80

_statx = getattr(ctypes.CDLL(None), "statx", None)


def get_birth_time_ns(directory_descriptor: int, name: bytes, status: os.stat_result) -> int | None:
    """Returns the birth time of `name`, whose `lstat` result is `status`, or None if it is not recorded."""
    if birth_seconds := getattr(status, "st_birthtime", None):
        return int(birth_seconds * 10**9)
    buffer = ctypes.create_string_buffer(_STATX_BYTES)
    if not _statx or _statx(directory_descriptor, name, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, buffer):
        return None
    if not struct.unpack_from("I", buffer)[0] & _STATX_BTIME:
        return None
    seconds, nanoseconds = struct.unpack_from("qI", buffer, _STATX_BTIME_OFFSET)
    return int(seconds * 10**9 + nanoseconds) or None
