"""Compares a path with the previous scan, to detect content that entered or left an uncovered location.

The state is in memory only. Without it, as after a restart, each answer makes undo delete less.
"""

import os
import stat
from collections.abc import Container
from typing import NamedTuple

from interlock_file_mutation.capture.birth_time import get_birth_time_ns
from interlock_file_mutation.fs.tree import Tree


class _FileRecord(NamedTuple):
    """A file's identity in one scan. `is_special` means a pipe or a socket."""

    inode: int
    signature: int
    is_special: bool


class _DirectoryRecord(NamedTuple):
    """A skipped directory's identity and entry names in one scan."""

    identity: tuple[int, int | None]  # Inode number and birth time, because inode numbers are reused.
    names: frozenset[str]


class Provenance:
    """The files and skipped directories of one workspace, as of its last committed whole-tree scan."""

    def __init__(self) -> None:
        self._files: dict[str, dict[str, _FileRecord]] = {}  # By directory and system name.
        self.skipped_directories: dict[str, _DirectoryRecord] = {}
        self._pending_files: dict[tuple[str, str], _FileRecord | None] = {}
        self._pending_directories: dict[str, _DirectoryRecord] = {}
        self._inodes: set[int] | None = None
        self._directories: Container[str] = ()
        self._started_at_ns = 0
        self._scanned_at_ns: int | None = None

    def begin_scan(self) -> None:
        """Starts a whole-tree scan, discarding what an earlier one recorded and did not commit."""
        self._pending_files, self._pending_directories, self._inodes = {}, {}, None
        self._started_at_ns = _get_file_system_time_ns()

    def end_scan(self, directories: Container[str]) -> None:
        """Records the `directories` that the current scan walked."""
        self._directories = directories

    def commit_scan(self, *, has_open_capture: bool) -> None:
        """Makes the current scan the reference for the next. Call it once the baseline has stored the scan.

        If `has_open_capture`, a file created during the scan may be the output of that capture's run.
        """
        for (directory, name), record in self._pending_files.items():
            if record:
                self._files.setdefault(directory, {})[name] = record
            else:
                self._files.get(directory, {}).pop(name, None)
        self._files = {path: records for path, records in self._files.items() if path in self._directories}
        self.skipped_directories = {
            path: record
            for path, record in (self.skipped_directories | self._pending_directories).items()
            if path.rpartition("/")[0] in self._directories
        }
        self._scanned_at_ns = self._started_at_ns if has_open_capture else _get_file_system_time_ns()
        self._pending_files, self._pending_directories = {}, {}

    def record_file(self, directory: str, name: str, status: os.stat_result, signature: int) -> None:
        """Records the `status` and `signature` of `name` in `directory` for the next scan."""
        is_special = stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode)
        self._pending_files[directory, name] = _FileRecord(status.st_ino, signature, is_special)

    def record_removal(self, directory: str, name: str) -> None:
        """Records that `name` is no longer in `directory`."""
        self._pending_files[directory, name] = None

    def record_skipped_directory(self, tree: Tree, path: str, status: os.stat_result) -> bool:
        """Records the names in the skipped directory `path`, and returns whether all previous ones remain."""
        try:
            identity = status.st_ino, get_birth_time_ns(*tree.resolve_entry(path), status)
            names = frozenset(os.listdir(tree.get_directory_descriptor(path)))
        except OSError:
            return False
        self._pending_directories[path] = _DirectoryRecord(identity, names)
        previous = self.skipped_directories.get(path)
        return previous is not None and previous.identity == identity and previous.names <= names

    def had_signature(self, directory: str, name: str, signature: int) -> bool:
        """Returns whether `name` in `directory` had `signature` in the previous scan."""
        previous = self._files.get(directory, {}).get(name)
        return previous is not None and previous.signature == signature

    def was_special(self, directory: str, name: str) -> bool:
        """Returns whether `name` in `directory` was a pipe or socket, which stores no content."""
        previous = self._files.get(directory, {}).get(name)
        return previous is not None and previous.is_special

    def has_external_origin(self, tree: Tree, path: str, status: os.stat_result) -> bool:
        """Returns whether the file at `path` predates the previous scan, which did not find it.

        A rename keeps the birth time. A move between file systems keeps only the modification time, as do
        `cp -p` and the extraction of an archive, so those are indistinguishable from it.
        """
        is_file = stat.S_ISREG(status.st_mode)
        if self._scanned_at_ns is None:
            return is_file and status.st_mtime_ns != status.st_ctime_ns
        try:
            birth_time_ns = get_birth_time_ns(*tree.resolve_entry(path), status)
        except OSError:
            return True
        if birth_time_ns is not None and birth_time_ns < self._scanned_at_ns:
            if self._inodes is None:
                self._inodes = {file.inode for records in self._files.values() for file in records.values()}
            return status.st_ino not in self._inodes
        return is_file and not self._scanned_at_ns <= status.st_mtime_ns <= status.st_ctime_ns


def _get_file_system_time_ns() -> int:
    """Returns the timestamp that a new file would get. That clock lags `time.time_ns` by up to a tick."""
    read_end, write_end = os.pipe()
    try:
        return os.fstat(read_end).st_mtime_ns
    finally:
        os.close(read_end)
        os.close(write_end)
