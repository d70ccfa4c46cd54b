"""Keeps bulk data from using the space that the databases need to record an outcome."""

import shutil
from pathlib import Path

_MAX_RESERVED_BYTES = 32 * 2**20  # Each service's write-ahead log grows to about 4 MiB.


def has_free_space(directory: Path, size: int) -> bool:
    """Whether the file system of `directory` keeps its reserve after `size` more bytes."""
    return get_usable_bytes(directory) >= size


def get_usable_bytes(directory: Path) -> int:
    """Returns the free space of the file system of `directory` minus its reserve, which may be negative."""
    usage = shutil.disk_usage(directory)
    return usage.free - min(_MAX_RESERVED_BYTES, usage.total // 4)
