"""Finds the other names of a file, all of which a write changes."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress

from interlock_common.tracer.libc import get_status

_MIN_SCAN_INTERVAL_SECONDS = 5.0
_MAX_SCAN_TIME_FRACTION = 0.05


class HardLinkIndex:
    """Maps inodes to paths: those that traced calls named, and those under `roots`, scanned on demand."""

    def __init__(self, roots: Sequence[bytes]) -> None:
        self._roots = roots
        self._paths: dict[int, tuple[bytes, ...]] = {}
        self._next_scan_time = 0.0

    def add_path(self, inode: int, path: bytes) -> None:
        """Notes that `path` is, or is about to be, a name of `inode`."""
        if path and path not in (paths := self._paths.get(inode, ())):
            self._paths[inode] = (*paths, path)

    def find_paths(self, path: bytes, status: os.stat_result) -> list[bytes]:
        """Returns the known names of the file with `status`. `path` is one of them, or b""."""
        self.add_path(status.st_ino, path)
        paths = self._verify_paths(status)
        if len(paths) < status.st_nlink and (start_time := time.monotonic()) >= self._next_scan_time:
            self._scan_roots()
            interval = (time.monotonic() - start_time) / _MAX_SCAN_TIME_FRACTION
            self._next_scan_time = start_time + max(_MIN_SCAN_INTERVAL_SECONDS, interval)
            paths = self._verify_paths(status)
        return paths

    def _verify_paths(self, status: os.stat_result) -> list[bytes]:
        paths = []
        for path in self._paths.get(status.st_ino, ()):
            with suppress(OSError):
                if (path_status := get_status(path)) and os.path.samestat(path_status, status):
                    paths.append(path)
        return paths

    def _scan_roots(self) -> None:
        directories = list(self._roots)
        while directories:
            with suppress(OSError), os.scandir(directories.pop()) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        directories.append(entry.path)
                    else:
                        self.add_path(entry.inode(), entry.path)
