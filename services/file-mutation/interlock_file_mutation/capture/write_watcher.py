"""Watches a workspace's directories with inotify, to name the files that changed without being traced."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from inotify_simple import INotify, flags

from interlock_common.workspace import paths

_MAX_WATCHED_DIRECTORIES = 4096
_MAX_PATHS_PER_CAPTURE = 50_000
_WALK_TIMEOUT_SECONDS = 0.01  # For each call, so that a capture's cost is independent of the tree's size.
_CREATION_MASK = flags.CREATE | flags.MOVED_TO
_WATCH_MASK = (
    _CREATION_MASK
    | flags.MODIFY
    | flags.DELETE
    | flags.MOVED_FROM
    | flags.ONLYDIR
    | flags.DONT_FOLLOW
    | flags.EXCL_UNLINK
)


class WriteWatcher:
    """Collects the paths that change in one workspace during each open capture. Thread-safe.

    It watches the shallowest directories first, up to a limit. The constructor raises OSError if the user has
    no inotify instance left.
    """

    def __init__(self, root: str, is_skipped: Callable[[str], bool]) -> None:
        self._root = root
        self._is_skipped = is_skipped
        self._inotify = INotify()
        self._lock = threading.Lock()
        self._directories: dict[int, str] = {}  # By watch descriptor.
        self._pending_directories = deque([""])
        # By run id and path: whether the path's first event created it.
        self._changed_paths: dict[str, dict[str, bool]] = {}
        self._last_used_at = time.monotonic()

    def begin_capture(self, run_id: str) -> None:
        """Starts to collect paths for `run_id`."""
        self.process_events()
        with self._lock:
            self._changed_paths.setdefault(run_id, {})
            self._last_used_at = time.monotonic()

    def end_capture(self, run_id: str) -> set[str]:
        """Returns the paths that changed since `begin_capture`, without temporary files that are gone."""
        with self._lock:
            self._read_events()
            changed_paths = self._changed_paths.pop(run_id, {})
            self._last_used_at = time.monotonic()
        return {
            path
            for path, was_created in changed_paths.items()
            if not was_created or os.path.lexists(paths.to_absolute_path(self._root, path))
        }

    def process_events(self, walk_timeout_seconds: float = _WALK_TIMEOUT_SECONDS) -> None:
        """Reads the queued events, and watches further directories for up to `walk_timeout_seconds`."""
        deadline = time.monotonic() + walk_timeout_seconds
        with self._lock:
            self._read_events()
        while time.monotonic() < deadline:
            with self._lock:
                if not self._pending_directories or len(self._directories) >= _MAX_WATCHED_DIRECTORIES:
                    self._pending_directories.clear()
                    return
                self._watch_directory(self._pending_directories.popleft())

    def is_idle_for(self, seconds: float) -> bool:
        """Whether no capture has been open during the last `seconds`."""
        return not self._changed_paths and time.monotonic() - self._last_used_at > seconds

    def close(self) -> None:
        """Releases the inotify instance and its watches."""
        with self._lock:
            self._pending_directories.clear()
            self._inotify.close()

    def _watch_directory(self, directory: str) -> None:
        location = paths.to_absolute_path(self._root, directory)
        with suppress(OSError):  # Removed, unreadable, or the user's watch limit is reached.
            self._directories[self._inotify.add_watch(location, _WATCH_MASK)] = directory
            with os.scandir(location) as entries:
                names = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
            children = (paths.join_path(directory, paths.from_bytes(name)) for name in names)
            self._pending_directories.extend(path for path in children if not self._is_skipped(path))

    def _read_events(self) -> None:
        for event in () if self._inotify.closed else self._inotify.read(timeout=0):
            if event.mask & flags.Q_OVERFLOW:
                self._pending_directories.append("")  # New directories may have been missed.
            elif event.mask & flags.IGNORED:
                if self._directories.pop(event.wd, None) == "":  # The root may have been replaced.
                    self._pending_directories.append("")
            elif event.name and event.wd in self._directories:
                path = paths.join_path(self._directories[event.wd], paths.from_system(event.name))
                if event.mask & flags.ISDIR:
                    if self._is_skipped(path):
                        continue
                    if event.mask & _CREATION_MASK:
                        self._pending_directories.append(path)
                for changed_paths in self._changed_paths.values():
                    if len(changed_paths) < _MAX_PATHS_PER_CAPTURE:
                        changed_paths.setdefault(path, bool(event.mask & flags.CREATE))
