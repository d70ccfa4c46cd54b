"""Replaces and removes files without losing a concurrent save.

No system call renames conditionally. So the file at a path is displaced to a temporary name, not unlinked,
and compared there. If it is not the expected version, it is a save, and it is restored. A save that a newer
one has superseded in the meantime is kept as a conflict file.
"""

import errno
import itertools
import os
import shutil
import stat
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from interlock.errors import Reason
from interlock.v1.change_set_pb2 import Change, PathState
from interlock_common.durable_io import sync_descriptor
from interlock_common.workspace import paths
from interlock_file_mutation.fs import attributes, renames
from interlock_file_mutation.fs.leases import is_open_for_writing
from interlock_file_mutation.fs.node import FILE, SYMLINK
from interlock_file_mutation.fs.open_files import check_closed, wait_until_closed
from interlock_file_mutation.fs.tree import (
    ConcurrentModificationError,
    Tree,
    has_stable_timestamp,
    read_file_state,
)
from interlock_file_mutation.journal.temp_files import TempNames

_MAX_UNLINKED_FILES = 32
_MAX_RESTORE_EXCHANGES = 100


@dataclass(frozen=True)
class _Original:
    """The file or symlink that `change` displaces, as it was when compared."""

    change: Change
    status: os.stat_result
    descriptor: int | None  # None for a symlink.
    has_stable_timestamp: bool
    allows_writers: bool

    def has_writer(self) -> bool:
        """Returns whether a process has the file open for writing and would lose its writes."""
        if self.descriptor is None or self.allows_writers:
            return False
        return bool(is_open_for_writing(self.descriptor))

    def is_modified(self) -> bool:
        """Returns whether the file has been written to since the comparison, or still has a writer."""
        if self.descriptor is None:
            return False
        # Writers first: one that closes the file after this check has left its bytes for the next ones.
        if self.has_writer() or _get_signature(os.fstat(self.descriptor)) != _get_signature(self.status):
            return True
        return not self.has_stable_timestamp and read_file_state(self.descriptor) != self.change.before


class Swapper:
    """Performs the renames of the run `run_id`, and records in `touched` the paths that it leaves changed.

    Use it as a context manager. A step raises `ConcurrentModificationError` if its path was saved, and a
    `RequestError` with `busy_reason` if a process keeps the file open for writing.
    """

    def __init__(self, tree: Tree, run_id: str, touched: set[str], busy_reason: Reason.ValueType) -> None:
        self._tree = tree
        self._run_id = run_id
        self._touched = touched
        self._busy_reason = busy_reason
        self._unlinked: deque[_Original] = deque()
        self._descriptors: set[int] = set()

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: type[BaseException] | None, *_error: object) -> None:
        """Checks the unlinked files for late writes, then closes the descriptors of all displaced files."""
        try:
            if error_type is None:
                self.check_unlinked_files()
            elif issubclass(error_type, Exception):
                with suppress(ConcurrentModificationError, OSError):
                    self.check_unlinked_files()
        finally:
            while self._descriptors:
                os.close(self._descriptors.pop())

    def create_path(self, staged_path: str, path: str) -> None:
        """Renames `staged_path` to `path`, which must not exist."""
        was_touched = path in self._touched
        self._touched.add(path)
        try:
            self._tree.call_with_paths(renames.rename_exclusive, staged_path, path)
        except FileExistsError:
            if not was_touched:
                self._touched.remove(path)
            raise

    def replace_path(self, change: Change) -> None:
        """Exchanges the file or symlink at `change.path` with the one at its exchange path."""
        names = TempNames(self._run_id, change.path)
        displaced_path = names.exchange_path
        new_status = self._tree.get_status(displaced_path)
        spare_name = self._tree.resolve_entry(names.removal_path)[1]
        displaced_name = self._tree.resolve_entry(displaced_path)[1]
        directory, name = self._tree.resolve_entry(change.path)
        original = self._verify_original(change)
        renames.exchange_entries(displaced_name, name, spare=spare_name, dir_fd=directory)
        if not self._is_original(displaced_path, original):
            # Readers see the wrong version until the second exchange, so nothing slow precedes it.
            if new_status and self._reverse_exchange(
                displaced_path, spare_name, change, change.after, new_status
            ):
                self._touched.discard(change.path)
            raise ConcurrentModificationError(change.path)
        self._unlink_original(displaced_path, original)

    def remove(self, change: Change) -> None:
        """Removes the file or symlink at `change.path`."""
        displaced_path = TempNames(self._run_id, change.path).removal_path
        original = self._verify_original(change, is_removal=True)
        try:
            self._tree.call_with_paths(os.rename, change.path, displaced_path)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            displaced_path = change.path  # Removal must work on a disk that is too full for a new name.
        if not self._is_original(displaced_path, original):
            if displaced_path == change.path or self._restore_save(displaced_path, change):
                self._touched.discard(change.path)
            raise ConcurrentModificationError(change.path)
        self._unlink_original(displaced_path, original)

    def check_unlinked_files(self, remaining_count: int = 0) -> None:
        """Restores an unlinked file that was written to, leaving the newest `remaining_count` for later.

        An `open` that resolved the path before the rename can get write access after the comparison.
        """
        modified_path = None
        while len(self._unlinked) > remaining_count:
            original = self._unlinked.popleft()
            assert original.descriptor is not None
            if not os.fstat(original.descriptor).st_nlink and original.is_modified():
                self._recover_unlinked(original.descriptor, original.change)
                modified_path = original.change.path
            self._descriptors.remove(original.descriptor)
            os.close(original.descriptor)
        if modified_path:
            raise ConcurrentModificationError(modified_path)

    def resolve_displaced_files(self, change: Change) -> None:
        """Empties the temporary paths of `change` after a failure or crash, keeping every save in them."""
        names = TempNames(self._run_id, change.path)
        if {change.before.kind, change.after.kind} <= {FILE, SYMLINK}:
            with suppress(FileNotFoundError, FileExistsError):  # An emulated exchange may be incomplete.
                if self._tree.get_status(names.removal_path) and not self._tree.get_status(change.path):
                    self._tree.call_with_paths(renames.rename_exclusive, names.removal_path, change.path)
        saves = []
        for displaced_path in (names.exchange_path, names.removal_path):
            if not (status := self._tree.get_status(displaced_path)):
                continue
            links = (self._tree.get_status(path) for path in (change.path, change.source) if path)
            if any(_is_same_file(status, link) for link in links) or any(
                self._has_state(displaced_path, state) for state in (change.before, change.after)
            ):
                self._unlink_path(displaced_path)
            else:
                saves.append(displaced_path)
        if len(saves) > 1:  # An emulated exchange needs one of the two names.
            self._save_as_conflict_file(saves.pop(), names)
        for displaced_path in saves:
            self._restore_save(displaced_path, change)
            if self._tree.get_status(displaced_path):
                self._save_as_conflict_file(displaced_path, names)

    def find_conflict_files(self, changes: Iterable[Change]) -> dict[str, str]:
        """Maps each conflict file of this run to the path that it was saved at."""
        return {
            conflict_path: change.path
            for change in changes
            for directory in paths.iter_ancestors(change.path)
            for conflict_path in itertools.takewhile(
                self._tree.get_status, TempNames(self._run_id, change.path).generate_conflict_paths(directory)
            )
        }

    def _verify_original(self, change: Change, is_removal: bool = False) -> _Original:
        """Checks that the path is still `change.before`, and marks it as touched. The rename must follow."""
        directory, name = self._tree.resolve_entry(change.path)
        if change.before.kind == FILE:
            with self._tree.open_file(change.path) as opened:
                self._descriptors.add(descriptor := os.dup(opened))
            # Writes to a file that keeps another name, as after a move, are not lost.
            allows_writers = is_removal and os.fstat(descriptor).st_nlink > 1
            if not allows_writers:
                check_closed(self._tree, change.path, descriptor, self._busy_reason)
            status = os.fstat(descriptor)
            original = _Original(change, status, descriptor, has_stable_timestamp(status), allows_writers)
            state = read_file_state(descriptor)
        else:
            original = _Original(change, os.lstat(name, dir_fd=directory), None, False, False)
            state = self._tree.read_node(change.path)[0].state
        expected_signature = _get_signature(original.status)
        if state != change.before or original.has_writer():
            raise ConcurrentModificationError(change.path)
        renames.wait_for_renames(name, dir_fd=directory)
        if _get_signature(os.lstat(name, dir_fd=directory)) != expected_signature:
            raise ConcurrentModificationError(change.path)
        self._touched.add(change.path)
        return original

    def _is_original(self, displaced_path: str, original: _Original) -> bool:
        status = self._tree.get_status(displaced_path)
        if status is None or _get_signature(status) != _get_signature(original.status):
            return False
        return not original.is_modified()

    def _unlink_original(self, displaced_path: str, original: _Original) -> None:
        self._unlink_path(displaced_path)
        if original.descriptor is not None:
            self._unlinked.append(original)
            self.check_unlinked_files(_MAX_UNLINKED_FILES)

    def _restore_save(self, save_path: str, change: Change) -> bool:
        """Moves `save_path` to `change.path`. Returns False if a newer save is there, which stays."""
        if (status := self._tree.get_status(change.path)) is None:
            try:
                self._tree.call_with_paths(renames.rename_exclusive, save_path, change.path)
            except FileExistsError:
                return False
            sync_descriptor(self._tree.get_directory_descriptor(paths.get_parent(change.path)))
            return True
        names = TempNames(self._run_id, change.path)
        spare_path = names.exchange_path if save_path == names.removal_path else names.removal_path
        # `before` is there during a rollback, or else the save is a move's staged link and belongs elsewhere.
        for state in (change.after,) if change.source else (change.after, change.before):
            if self._has_state(change.path, state):
                return self._reverse_exchange(
                    save_path, self._tree.resolve_entry(spare_path)[1], change, state, status
                )
        return False

    def _reverse_exchange(
        self,
        save_path: str,
        spare_name: bytes,
        change: Change,
        own_state: PathState,
        own_status: os.stat_result,
    ) -> bool:
        """Exchanges `save_path` with this run's file at `change.path`, and unlinks that file.

        Returns False if a newer save arrived. That one stays, and the older becomes a conflict file.
        """
        directory, name = self._tree.resolve_entry(change.path)
        save_name = self._tree.resolve_entry(save_path)[1]
        expected_status = own_status
        if _is_same_file(own_status, self._tree.get_status(change.path)):
            for exchange_count in range(_MAX_RESTORE_EXCHANGES):
                save_status = os.lstat(save_name, dir_fd=directory)
                renames.exchange_entries(save_name, name, spare=spare_name, dir_fd=directory)
                if _is_same_file(expected_status, self._tree.get_status(save_path)):
                    if exchange_count:
                        break
                    if self._has_state(save_path, own_state):
                        self._unlink_path(save_path)
                        sync_descriptor(directory)
                        return True
                expected_status = save_status  # That exchange displaced a newer save.
        self._save_as_conflict_file(save_path, TempNames(self._run_id, change.path))
        return False

    def _recover_unlinked(self, descriptor: int, change: Change) -> None:
        """Copies the unlinked file at `descriptor` back to `change.path`, or else to a conflict file."""
        wait_until_closed(descriptor)
        names = TempNames(self._run_id, change.path)
        directory = next(filter(self._tree.is_directory, paths.iter_ancestors(change.path)))
        copy_path = self._find_unused_conflict_path(names, directory)
        with self._tree.open_file(copy_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as copy:
            os.lseek(descriptor, 0, os.SEEK_SET)
            with open(descriptor, "rb", closefd=False) as source, open(copy, "wb", closefd=False) as target:
                shutil.copyfileobj(source, target)
            status = os.fstat(descriptor)
            attributes.restore_attributes(
                copy, stat.S_IMODE(status.st_mode), attributes.read_attributes(status, descriptor)
            )
            sync_descriptor(copy)
        sync_descriptor(self._tree.get_directory_descriptor(directory))
        if directory == paths.get_parent(change.path) and self._restore_save(copy_path, change):
            self._touched.discard(change.path)

    def _save_as_conflict_file(self, save_path: str, names: TempNames) -> None:
        if save_path in (names.exchange_path, names.removal_path):
            directory = paths.get_parent(save_path)
            conflict_path = self._find_unused_conflict_path(names, directory)
            self._tree.call_with_paths(renames.rename_exclusive, save_path, conflict_path)
            sync_descriptor(self._tree.get_directory_descriptor(directory))

    def _find_unused_conflict_path(self, names: TempNames, directory: str) -> str:
        return next(
            path for path in names.generate_conflict_paths(directory) if not self._tree.get_status(path)
        )

    def _has_state(self, path: str, state: PathState) -> bool:
        """Returns whether `path` is a file or symlink with `state`, and no process can still write to it."""
        if state.kind not in (FILE, SYMLINK) or not (status := self._tree.get_status(path)):
            return False
        if stat.S_ISLNK(status.st_mode):
            return self._tree.read_node(path)[0].state == state
        if not stat.S_ISREG(status.st_mode):
            return False
        with suppress(PermissionError), self._tree.open_file(path) as descriptor:
            has_writer = status.st_nlink == 1 and is_open_for_writing(descriptor)
            return not has_writer and read_file_state(descriptor) == state
        return False

    def _unlink_path(self, path: str) -> None:
        directory, name = self._tree.resolve_entry(path)
        os.unlink(name, dir_fd=directory)


def _get_signature(status: os.stat_result) -> tuple[int, ...]:
    """Returns the fields of `status` that a save changes and a rename does not."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_mode


def _is_same_file(status: os.stat_result, other_status: os.stat_result | None) -> bool:
    return other_status is not None and os.path.samestat(status, other_status)
