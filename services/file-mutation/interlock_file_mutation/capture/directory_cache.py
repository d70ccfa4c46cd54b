"""Lists directories for a scan, omitting the files that are known to be unchanged.

A directory's `ctime` changes when an entry is added or removed. Linux's inotify reports a file that is
written, moved or replaced. Each file has its own watch, because a directory's watch misses a write through
another hard link. A file that can't be watched gets an `lstat` on every scan.

A write through a memory map raises no event. So a file is skipped only if a lease showed that nothing had it
open for writing, and only until inotify reports that it was opened again.
"""

import os
import re
import stat
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakSet

from inotify_simple import INotify, flags

from interlock_file_mutation.capture.provenance import Provenance
from interlock_file_mutation.fs.leases import is_open_for_writing
from interlock_file_mutation.fs.tree import Tree

Statuses = dict[str, os.stat_result]

_TICK_NS = 30 * 10**6
_COARSE_TICK_NS = 2 * 10**9
_WATCH_MASK = flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE | flags.MOVE_SELF | flags.DONT_FOLLOW
# Only this kernel writes to these file systems.
_LOCAL_FILE_SYSTEMS = {b"bcachefs", b"btrfs", b"ext4", b"f2fs", b"tmpfs", b"xfs", b"zfs"}
# On these, a write through a memory map sets the timestamps late or never.
_UNTIMED_MAPPINGS = {b"tmpfs", b"zfs"}
# A probe costs five times an lstat. After `grep -r` opened every file, the probes are spread over many scans.
_MAX_PROBES_PER_SCAN = 1000
_INITIAL_SCAN_COUNT = 2  # The first backup opens every file, so the scan after it has no limit either.
_PROBE_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK

_caches: "WeakSet[DirectoryCache]" = WeakSet()
_caches_lock = threading.Lock()


@dataclass(slots=True)
class _Listing:
    """The cached listing of one directory, as of the last scan."""

    inode: tuple[int, int]
    unchanged_names: set[str]  # Files with no inotify event since their last `lstat`.
    unverified_names: Collection[str] = ()
    ctime_ns: int | None = None  # The directory's `ctime`, or None if the name lists are invalid.
    has_deferred_probes: bool = False


def has_stable_timestamp(status: os.stat_result) -> bool:
    """Whether the `ctime` in `status` is older than one tick of the file system's clock.

    Within a tick, a path can change again without a new timestamp.
    """
    tick_ns = _TICK_NS if status.st_ctime_ns % 10**9 else _COARSE_TICK_NS
    return time.time_ns() - status.st_ctime_ns > tick_ns


class DirectoryCache:
    """Caches one workspace's directory listings, for one scan at a time. Owns the inotify watches."""

    def __init__(self, root: str, *, watch: bool) -> None:
        self.provenance = Provenance()
        # The names, by directory, of files whose content may have changed even if their status has not.
        self.written_names = defaultdict[str, set[str]](set)
        self._has_untimed_mappings = False
        self._scan_count = 0
        self._remaining_probes = 0
        self._listings: dict[str, _Listing] = {}
        self._watched_files: dict[int, tuple[str, str]] = {}  # (directory, name) by watch descriptor.
        self._watch_counts = Counter[str]()
        self._device = -1
        self._inotify: INotify | None = None
        if watch and sys.platform == "linux":
            with suppress(OSError):
                if (file_system := _get_file_system_type(os.fsencode(root))) in _LOCAL_FILE_SYSTEMS:
                    self._has_untimed_mappings = file_system in _UNTIMED_MAPPINGS
                    self._device = os.stat(root).st_dev
                    # Leave half of the user's watches for other programs, such as editors.
                    self._max_watches = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text()) // 2
                    self._inotify = INotify()
                    with _caches_lock:
                        _caches.add(self)

    def begin_scan(self) -> None:
        """Processes the queued events.

        They include every completed write, which queues its event before returning.
        """
        self._scan_count += 1
        is_unlimited = self._has_untimed_mappings or self._scan_count <= _INITIAL_SCAN_COUNT
        self._remaining_probes = sys.maxsize if is_unlimited else _MAX_PROBES_PER_SCAN
        for event in self._inotify.read(timeout=0) if self._inotify else ():
            if event.mask & flags.Q_OVERFLOW:
                self._listings.clear()
                for directory, name in self._watched_files.values() if self._has_untimed_mappings else ():
                    self.written_names[directory].add(name)
            elif event.wd in self._watched_files:
                directory, name = self._watched_files[event.wd]
                self.invalidate_entry(directory, name)
                if event.mask & flags.CLOSE_WRITE and self._has_untimed_mappings:
                    self.written_names[directory].add(name)
                if event.mask & flags.IGNORED:
                    self._forget_watch(event.wd)

    def list_directory(
        self, tree: Tree, directory: str, status: os.stat_result
    ) -> tuple[Statuses, set[str] | None]:
        """Returns the statuses of the entries that may have changed, and all names, or None if those are
        unchanged.

        `status` is that of `directory` itself, as of this scan.
        """
        previous = self._listings.get(directory)
        is_current = previous and (previous.inode, previous.ctime_ns) == (
            _get_inode_key(status),
            status.st_ctime_ns,
        )
        if previous and is_current and not (previous.has_deferred_probes and self._remaining_probes):
            return _stat_entries(
                tree.get_directory_descriptor(directory), previous.unverified_names
            ) if previous.unverified_names else {}, None
        descriptor = tree.get_directory_descriptor(directory)
        status = os.fstat(descriptor)  # The path may refer to another directory by now.
        ctime_ns = status.st_ctime_ns if has_stable_timestamp(status) else None
        with os.scandir(descriptor) as entries:
            is_file = {entry.name: entry.is_file(follow_symlinks=False) for entry in entries}
        if status.st_dev != self._device:
            statuses = _stat_entries(descriptor, is_file)
            return statuses, set(statuses)
        unchanged_names = (
            previous.unchanged_names.intersection(is_file)
            if previous and previous.inode == _get_inode_key(status)
            else set()
        )
        listing = self._listings[directory] = _Listing(_get_inode_key(status), unchanged_names)
        # Add the watches before the `lstat` calls, so that no write between the two is missed.
        watched = self._watch_files(
            descriptor, directory, [name for name in is_file if is_file[name]], listing
        )
        statuses = _stat_entries(descriptor, [name for name in is_file if name not in unchanged_names])
        unchanged_names.update(
            name for name in watched if name in statuses and _has_single_link(statuses[name])
        )
        listing.unverified_names, listing.ctime_ns = (
            [name for name in statuses if name not in unchanged_names],
            ctime_ns,
        )
        return statuses, unchanged_names.union(statuses)

    def invalidate_entry(self, directory: str, name: str) -> None:
        """Makes the next scan list `directory` and `lstat` its entry `name`."""
        if listing := self._listings.get(directory):
            listing.ctime_ns = None
            listing.unchanged_names.discard(name)

    def retain_directories(self, directories: Container[str]) -> None:
        """Evicts the listings of all directories other than `directories`."""
        self._listings = {path: listing for path, listing in self._listings.items() if path in directories}

    def _watch_files(
        self, descriptor: int, directory: str, files: Collection[str], listing: _Listing
    ) -> list[str]:
        """Watches the `files` not known to be unchanged. Returns those now watched that have no writer."""
        with _caches_lock:
            total_watch_count = sum(len(cache._watched_files) for cache in _caches)
        additional_count = (
            len(files) - self._watch_counts[directory]
        )  # Watching a file again reuses its watch.
        if not self._inotify or (
            additional_count > 0 and total_watch_count + additional_count > self._max_watches
        ):
            return []
        watched = {}  # If two hard links share a watch, its events map only to the last name.
        names = [name for name in files if name not in listing.unchanged_names]
        listing.has_deferred_probes = len(names) > self._remaining_probes
        del names[self._remaining_probes :]
        self._remaining_probes -= len(names)
        for name in names:
            try:
                watch = self._inotify.add_watch(f"/proc/self/fd/{descriptor}/{name}", _WATCH_MASK)
                total_watch_count += (is_new := watch not in self._watched_files)
                if (
                    is_new and total_watch_count > self._max_watches
                ):  # The estimate omits watches of moved-out files.
                    self._inotify.rm_watch(watch)
                    break
            except OSError:  # Removed, unreadable, or the user's watch limit is reached.
                continue
            self._forget_watch(watch)
            self._watched_files[watch] = directory, name
            self._watch_counts[directory] += 1
            watched[watch] = name
        return [name for name in watched.values() if self._watch_opens(descriptor, directory, name)]

    def _watch_opens(self, descriptor: int, directory: str, name: str) -> bool:
        """Adds IN_OPEN to the watch of `name`, and returns whether no process has it open for writing."""
        assert self._inotify
        try:
            # Open before IN_OPEN is set, to raise no event. Probe after, to miss no other open.
            file_descriptor = os.open(name, _PROBE_FLAGS, dir_fd=descriptor)
            try:
                self._inotify.add_watch(f"/proc/self/fd/{descriptor}/{name}", _WATCH_MASK | flags.OPEN)
                is_open = is_open_for_writing(file_descriptor)
            finally:
                os.close(file_descriptor)
        except OSError:
            return False
        if is_open:
            self.written_names[directory].add(name)
        return is_open is False

    def _forget_watch(self, watch: int) -> None:
        if watch in self._watched_files:
            directory, name = self._watched_files.pop(watch)
            self._watch_counts[directory] -= 1
            # If it was moved or linked during this scan, its events now go to the other name.
            if directory in self._listings and name in self._listings[directory].unchanged_names:
                self.invalidate_entry(directory, name)


def _get_inode_key(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _has_single_link(status: os.stat_result) -> bool:
    """Whether `status` is a regular file without other hard links. A watch maps to only one name."""
    return status.st_nlink == 1 and stat.S_ISREG(status.st_mode)


def _stat_entries(descriptor: int, names: Iterable[str]) -> Statuses:
    statuses = {}
    for name in names:
        try:
            statuses[name] = os.lstat(name, dir_fd=descriptor)
        except FileNotFoundError:
            continue
    return statuses


def _get_file_system_type(root: bytes) -> bytes:
    """Returns the file system type of the innermost mount that contains `root`."""
    best_match = (0, b"")
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        _, escaped, file_system_type, *_ = line.split(b" ")
        mount_point = re.sub(rb"\\([0-7]{3})", lambda escape: bytes([int(escape[1], 8)]), escaped).rstrip(
            b"/"
        )
        if (root + b"/").startswith(mount_point + b"/") and len(mount_point) >= best_match[0]:
            best_match = len(mount_point), file_system_type
    return best_match[1]
