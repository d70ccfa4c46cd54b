"""The directories mounted as /tmp for confined commands: one per agent session and workspace."""

import hashlib
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from uuid import uuid4

from interlock.v1.executor_pb2 import Job
from interlock_common.concurrency import run_in_thread
from interlock_common.database.retention_clock import RetentionClock

_DISCARDED_PREFIX = "discarded-"


class SessionTempDirectories:
    """Creates directories in `parent`, and removes those unused for longer than `retention`."""

    def __init__(self, parent: Path, retention: timedelta) -> None:
        self._parent = parent
        self._retention = retention
        self._refcounts = Counter[Path]()
        parent.mkdir(mode=0o700, exist_ok=True)

    @contextmanager
    def acquire_directory(self, job: Job) -> Iterator[Path]:
        """Yields the directory for the session of `job`, protected from removal until exit."""
        owner = (job.requester.role, job.requester.name, job.proposal.session, job.place.workspace.name)
        directory = self._parent / hashlib.sha256(repr(owner).encode()).hexdigest()[:32]
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._refcounts[directory] += 1
        try:
            yield directory
        finally:
            self._refcounts -= Counter([directory])
            with suppress(OSError):
                os.utime(directory)

    async def remove_unused(self, clock: RetentionClock) -> None:
        """Removes the directories whose retention has expired according to `clock`."""
        cutoff_time = await clock.get_time_ns() / 1e9 - self._retention.total_seconds()
        for directory in list(self._parent.iterdir()):
            # No await between the check and the rename, so no command can acquire an expired directory.
            if directory not in self._refcounts and directory.stat().st_mtime < cutoff_time:
                directory.rename(self._parent / f"{_DISCARDED_PREFIX}{uuid4().hex}")
        for directory in list(self._parent.glob(f"{_DISCARDED_PREFIX}*")):
            await run_in_thread(_remove_tree, directory)


def _remove_tree(directory: Path) -> None:
    """Removes `directory`, including read-only subdirectories such as those of Go's module cache."""
    _make_writable(str(directory))
    for parent, names, _ in os.walk(directory):
        for name in names:
            _make_writable(os.path.join(parent, name))
    shutil.rmtree(directory, ignore_errors=True)


def _make_writable(directory: str) -> None:
    if not os.path.islink(directory):
        with suppress(OSError):
            os.chmod(directory, 0o700)
