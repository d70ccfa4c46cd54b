"""Decides which paths the tracer backs up: all that it doesn't skip and that fit in the quota."""

import os
import stat
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from interlock_executors.terminal.losses.coverage import Boundary, Coverage

_SIZE_TIMEOUT_SECONDS = 0.5


@dataclass(frozen=True)
class TraceLimits:
    """What the tracer doesn't back up: paths for which `is_skipped` is true, and bytes over `quota_bytes`."""

    is_skipped: Callable[[str], bool]
    quota_bytes: int


class TracedCoverage(Coverage):
    """The coverage of a traced command. Blocks."""

    is_traced = True

    def __init__(self, boundary: Boundary, deadline: float, limits: TraceLimits) -> None:
        super().__init__(boundary, deadline)
        self._limits = limits
        self._file_sizes: dict[str, int] = {}  # Of the files that the line's earlier commands can destroy.
        self._total_bytes = 0
        self._size_deadline = time.monotonic() + _SIZE_TIMEOUT_SECONDS

    def can_restore_outside_path(self, path: str) -> bool:
        return not self._limits.is_skipped(path) and self._fits_quota(path, recursive=True)

    def _find_in_workspace(self, start_path: str, recursive: bool) -> Iterator[str]:
        if not self._fits_quota(start_path, recursive=recursive):
            yield start_path

    def _fits_quota(self, start_path: str, *, recursive: bool) -> bool:
        """Adds the files at `start_path` to the line's total, and returns whether they fit.

        A tree that takes too long to measure counts as fitting: the tracer fails a call without a backup.
        """
        pending, has_content = [start_path], False
        while pending and not (has_content and self._total_bytes > self._limits.quota_bytes):
            path = pending.pop()
            try:
                status = os.lstat(path)
                if stat.S_ISREG(status.st_mode) and status.st_size:
                    has_content = True
                    self._total_bytes += status.st_size - self._file_sizes.get(path, 0)
                    self._file_sizes[path] = status.st_size
                elif stat.S_ISDIR(status.st_mode) and recursive and time.monotonic() < self._size_deadline:
                    pending += (f"{path}/{name}" for name in os.listdir(path))
            except OSError:
                continue
        return not has_content or self._total_bytes <= self._limits.quota_bytes
