"""Detects files that can change without a new timestamp: a write to a dirty mapped page sets none."""

import os
import stat
import time

from interlock_file_mutation.fs.leases import is_open_for_writing
from interlock_file_mutation.fs.tree import Tree

# Writeback cleans a page within about 35 seconds, and the next write to it then sets the timestamps.
_MAX_DIRTY_NS = 60 * 10**9


def may_be_mapped(tree: Tree, path: str, status: os.stat_result) -> bool:
    """Returns whether the file at `path`, with `status`, may have a dirty page in a writable mapping."""
    if not (stat.S_ISREG(status.st_mode) and status.st_size):
        return False
    try:
        with tree.open_file(path) as descriptor:
            is_open = is_open_for_writing(descriptor)
    except OSError:  # Removed or unreadable, so there is no content to back up.
        return False
    return time.time_ns() - status.st_ctime_ns < _MAX_DIRTY_NS if is_open is None else is_open
