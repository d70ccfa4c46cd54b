"""The only code that writes to a workspace.

All new content is staged and synced before any path changes. Steps that need disk space come next, and
destructive steps last, so that a full disk stops a change while its rollback still needs no space.
"""

import errno
import os
import stat
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import partial

from interlock.errors import Reason, RequestError
from interlock.v1.change_set_pb2 import Change
from interlock_common.durable_io import start_writeback, sync_descriptor
from interlock_common.workspace import paths
from interlock_file_mutation.blobs.cache import BlobCache
from interlock_file_mutation.change_set import find_moves
from interlock_file_mutation.fs import attributes
from interlock_file_mutation.fs.node import DIRECTORY, SYMLINK, is_owner_restricted
from interlock_file_mutation.fs.open_files import check_no_writers, open_exclusively
from interlock_file_mutation.fs.renames import LINK_UNSUPPORTED_ERRNOS
from interlock_file_mutation.fs.tree import ConcurrentModificationError, Tree, read_file_state
from interlock_file_mutation.git.layout import is_object_path
from interlock_file_mutation.git.state import is_git_state
from interlock_file_mutation.journal.git_backup import list_git_edits
from interlock_file_mutation.journal.swapper import Swapper
from interlock_file_mutation.journal.temp_files import TempNames

# The errors that occur when another process rearranges the paths concurrently.
_RACE_ERRNOS = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENOTEMPTY, errno.ELOOP)
_STAGING_BATCH_SIZE = 32


class WorkspaceWriter:
    """Writes the changes of the run `run_id` to `tree`, and tracks what a rollback must examine."""

    def __init__(self, tree: Tree, blob_cache: BlobCache, run_id: str, is_undo: bool = False) -> None:
        self._tree = tree
        self._blob_cache = blob_cache
        self._run_id = run_id
        self._staged_paths: dict[str, str] = {}
        self._made_writable: set[str] = set()
        self.touched_paths: set[str] = set()  # The paths that may have been modified.
        self.torn_path: str | None = None  # The file that a failed in-place write left partially written.
        self._is_undo = is_undo
        self._busy_reason = Reason.UNDO_CONFLICT if is_undo else Reason.FILE_CHANGED
        self._swapper = Swapper(tree, run_id, self.touched_paths, self._busy_reason)

    def write(self, changes: Sequence[Change]) -> None:
        """Applies `changes` durably.

        Raises `ConcurrentModificationError` if a path is not in its `before` state.
        """
        git_changes = [change for change in changes if is_git_state(change.path)]
        changes = [change for change in changes if not is_git_state(change.path)]
        # Git's state can refer only to objects that exist.
        if git_changes and (
            objects := {c.path: c for c in changes if not c.before.kind and is_object_path(c.path)}
        ):
            created = paths.collect_ancestors(objects).union(objects)
            created.intersection_update(c.path for c in changes if not c.before.kind)
            self.write([c for c in changes if c.path in created])
            changes = [c for c in changes if c.path not in created]
        retyped_paths = {
            c.path for c in changes if (c.before.kind == DIRECTORY) != (c.after.kind == DIRECTORY)
        }
        type_replaced_paths = {
            c.path for c in changes if c.path in retyped_paths and c.before.kind and c.after.kind
        }
        removals = [
            c
            for c in reversed(changes)
            if c.before.kind and (c.path in type_replaced_paths or not c.after.kind)
        ]
        blocking_paths = {
            c.path for c in removals if type_replaced_paths and paths.is_within(c.path, type_replaced_paths)
        }
        same_inode_paths = {
            c.path for c in changes if c.in_place or c.before.kind == c.after.kind == DIRECTORY
        }
        staged_changes = [c for c in changes if c.after.kind and c.path not in same_inode_paths]
        directories = [c for c in reversed(changes) if c.after.kind == DIRECTORY]
        replacements = [c for c in staged_changes if c.path not in retyped_paths and c.before.kind]
        sources = find_moves(changes)

        with self._swapper:
            self._tree.close_directories()  # A directory may have been moved since planning.
            if self._is_undo:
                check_no_writers(self._tree, (change.path for change in changes))
            self._apply_step(
                self._make_writable,
                (c for c in changes if c.before.kind == DIRECTORY and is_owner_restricted(c.before)),
            )
            for start in range(0, len(staged_changes), _STAGING_BATCH_SIZE):
                self._stage_batch(staged_changes[start : start + _STAGING_BATCH_SIZE], retyped_paths, sources)
            self._apply_step(self._mark_complete, replacements)
            if git_changes:  # Early, because it often fails: git's lock may be held, or an object pruned.
                self._write_git_state(git_changes)
            self._apply_step(
                self._write_in_place, (c for c in changes if c.in_place and c.after.size > c.before.size)
            )
            self._apply_step(self._remove_path, (c for c in removals if c.path in blocking_paths))
            self._apply_step(
                self._create_path, (c for c in staged_changes if c.path in retyped_paths or not c.before.kind)
            )
            self._apply_step(self._swapper.replace_path, replacements)
            self._apply_step(
                self._write_in_place, (c for c in changes if c.in_place and c.after.size <= c.before.size)
            )
            self._apply_step(self._remove_path, (c for c in removals if c.path not in blocking_paths))
            self._apply_step(
                self._set_mode,
                (c for c in directories if c.path in same_inode_paths or is_owner_restricted(c.after)),
            )
            self._sync_directories(paths.get_parent(change.path) for change in changes)

    def sync_changes(self, changes: Sequence[Change]) -> None:
        """Syncs the paths of `changes`, which an interrupted attempt may have left only in the page cache."""
        self._sync_directories(paths.get_parent(change.path) for change in changes)
        self._sync_directories(c.path for c in changes if DIRECTORY in (c.before.kind, c.after.kind))
        for change in changes:
            if (
                change.in_place
                and (status := self._tree.get_status(change.path))
                and stat.S_ISREG(status.st_mode)
            ):
                with self._tree.open_file(change.path) as descriptor:
                    sync_descriptor(descriptor)

    def remove_temp_files(self, changes: Sequence[Change]) -> None:
        """Removes this run's temporary files, before or after a restart. A displaced save is restored."""
        temp_files = self.find_temp_files(changes)
        for change in changes:
            names = TempNames(self._run_id, change.path)
            for staged_path in map(names.get_staging_path, paths.iter_ancestors(change.path)):
                if status := temp_files.get(staged_path):
                    descriptor, name = self._tree.resolve_entry(staged_path)
                    (os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink)(name, dir_fd=descriptor)
            if names.exchange_path in temp_files or names.removal_path in temp_files:
                self._swapper.resolve_displaced_files(change)
        self._sync_directories(map(paths.get_parent, temp_files))  # Last, because it can fail on a full disk.

    def find_temp_files(self, changes: Iterable[Change]) -> dict[str, os.stat_result]:
        """Maps each existing temporary file of this run for `changes` to its status."""
        self._tree.close_directories()
        temp_paths: list[str] = []
        for change in changes:
            names = TempNames(self._run_id, change.path)
            temp_paths += map(names.get_staging_path, paths.iter_ancestors(change.path))
            temp_paths += names.exchange_path, names.removal_path
        return {path: status for path in temp_paths if (status := self._tree.get_status(path))}

    def find_conflict_files(self, changes: Iterable[Change]) -> dict[str, str]:
        """Maps each file in which this run kept a superseded save to the path that it was saved at."""
        return self._swapper.find_conflict_files(changes)

    def _sync_directories(self, directories: Iterable[str]) -> None:
        for directory in sorted(set(directories)):
            with suppress(FileNotFoundError, NotADirectoryError):  # It was removed, and its parent is synced.
                sync_descriptor(self._tree.get_directory_descriptor(directory))

    def _apply_step(self, step: Callable[[Change], None], changes: Iterable[Change]) -> None:
        for change in changes:
            try:
                step(change)
            except OSError as error:
                if error.errno in _RACE_ERRNOS:
                    raise ConcurrentModificationError(change.path) from None
                error.filename = change.path
                raise

    def _stage_batch(
        self, changes: Sequence[Change], retyped_paths: set[str], sources: dict[str, str]
    ) -> None:
        """Stages `changes`. Starting writeback for all files before the first fsync halves the time."""
        with ExitStack() as files:
            unsynced: dict[str, int] = {}

            def stage_and_write(change: Change) -> None:
                if (
                    staged_path := self._stage_path(change, retyped_paths, sources.get(change.path))
                ) is not None:
                    opened = self._tree.open_file(staged_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
                    descriptor = unsynced[change.path] = files.enter_context(opened)
                    self._write_content(descriptor, change)
                    _set_attributes(descriptor, change)
                    if len(changes) > 1:
                        start_writeback(descriptor)

            self._apply_step(stage_and_write, changes)
            self._apply_step(
                lambda change: sync_descriptor(unsynced[change.path]),
                (c for c in changes if c.path in unsynced),
            )

    def _stage_path(self, change: Change, retyped_paths: set[str], source: str | None) -> str | None:
        """Stages `change.path` in the nearest ancestor that is a directory both before and after.

        Returns the staging path if file content must still be written to it.
        """
        directory = next(
            ancestor for ancestor in paths.iter_ancestors(change.path) if ancestor not in retyped_paths
        )
        staged_path = self._staged_paths[change.path] = TempNames(self._run_id, change.path).get_staging_path(
            directory
        )
        if change.after.kind == DIRECTORY:
            descriptor, name = self._tree.resolve_entry(staged_path)
            os.mkdir(name, 0o700, dir_fd=descriptor)
            with self._tree.open_file(staged_path, os.O_RDONLY | os.O_DIRECTORY) as descriptor:
                self._set_attributes_and_sync(descriptor, change, extra_mode_bits=stat.S_IRWXU)
            return None
        if source and change.source_state == change.after and self._try_link(source, staged_path):
            return None
        if change.after.kind == SYMLINK:
            descriptor, name = self._tree.resolve_entry(staged_path)
            os.symlink(change.after.target, name, dir_fd=descriptor)
            if change.HasField("after_attributes") and attributes.can_set_owner(
                owner := change.after_attributes
            ):
                os.chown(name, owner.uid, owner.gid, dir_fd=descriptor, follow_symlinks=False)
            return None
        return staged_path

    def _write_git_state(self, changes: Sequence[Change]) -> None:
        if not self._tree.git:
            raise RequestError(Reason.STORAGE_FAILED, "The git repository no longer exists. Exclude .git.")
        edits = list_git_edits(changes, self._blob_cache)
        self.touched_paths.update(change.path for change in changes)
        if unexpected := self._tree.git.write(edits):
            self.touched_paths.difference_update(change.path for change in changes)
            raise ConcurrentModificationError(unexpected[0])

    def _try_link(self, source: str, staged_path: str) -> bool:
        """Hard-links `source` to `staged_path`, so that a moved file keeps its inode.

        Returns False if unsupported.
        """
        try:
            self._tree.call_with_paths(partial(os.link, follow_symlinks=False), source, staged_path)
        except OSError as error:
            if error.errno not in LINK_UNSUPPORTED_ERRNOS:
                raise
            return False
        return True

    def _write_in_place(self, change: Change) -> None:
        with ExitStack() as descriptors:
            with open_exclusively(self._tree, change.path, self._busy_reason) as (descriptor, has_lease):
                if read_file_state(descriptor) != change.before:
                    raise ConcurrentModificationError(change.path)
                self.touched_paths.add(change.path)
                if change.after.sha256 != change.before.sha256:
                    self.torn_path = change.path
                    os.lseek(descriptor, 0, os.SEEK_SET)
                    self._write_content(descriptor, change)
                    os.ftruncate(descriptor, change.after.size)
                    self.torn_path = None
                _set_attributes(descriptor, change)
                if not has_lease and read_file_state(descriptor).sha256 != change.after.sha256:
                    raise ConcurrentModificationError(change.path)
                descriptors.callback(os.close, duplicate := os.dup(descriptor))
            sync_descriptor(duplicate)  # After the lease, which blocks readers too.

    def _make_writable(self, change: Change) -> None:
        """Gives the owner full access to the directory `change.path`, so that its entries can be changed."""
        self._check_directory_unchanged(change)
        if os.fstat(descriptor := self._tree.get_directory_descriptor(change.path)).st_uid == os.geteuid():
            self.touched_paths.add(change.path)
            os.fchmod(descriptor, change.before.mode | stat.S_IRWXU)
            self._made_writable.add(change.path)

    def _set_mode(self, change: Change) -> None:
        """Sets the final mode of a directory. This comes last, because the mode may forbid adding entries."""
        if change.before.kind == DIRECTORY:
            self._check_directory_unchanged(change)
        self.touched_paths.add(change.path)
        self._set_attributes_and_sync(self._tree.get_directory_descriptor(change.path), change)

    def _mark_complete(self, change: Change) -> None:
        """Renames the staged file, so that recovery can tell an incomplete file from a displaced save."""
        exchange_path = TempNames(self._run_id, change.path).exchange_path
        self._tree.call_with_paths(os.rename, self._staged_paths[change.path], exchange_path)

    def _create_path(self, change: Change) -> None:
        self._swapper.create_path(self._staged_paths[change.path], change.path)

    def _remove_path(self, change: Change) -> None:
        if change.before.kind != DIRECTORY:
            self._swapper.remove(change)
            return
        self._check_directory_unchanged(change)
        self.touched_paths.add(change.path)
        descriptor, name = self._tree.resolve_entry(change.path)
        os.rmdir(name, dir_fd=descriptor)  # It fails if a file was saved in the directory.
        self._tree.close_directories()

    def _check_directory_unchanged(self, change: Change) -> None:
        """Raises `ConcurrentModificationError` unless the directory is still `change.before`."""
        state = self._tree.read_node(change.path)[0].state
        if change.path in self._made_writable and state.mode == change.before.mode | stat.S_IRWXU:
            state.mode = change.before.mode
        if state != change.before:
            raise ConcurrentModificationError(change.path)

    def _write_content(self, descriptor: int, change: Change) -> None:
        for chunk in self._blob_cache.iter_chunks(change.after.sha256):
            remaining = memoryview(chunk)
            while remaining:
                remaining = remaining[os.write(descriptor, remaining) :]

    def _set_attributes_and_sync(self, descriptor: int, change: Change, extra_mode_bits: int = 0) -> None:
        _set_attributes(descriptor, change, extra_mode_bits)
        sync_descriptor(descriptor)


def _set_attributes(descriptor: int, change: Change, extra_mode_bits: int = 0) -> None:
    after_attributes = change.after_attributes if change.HasField("after_attributes") else None
    attributes.restore_attributes(descriptor, change.after.mode | extra_mode_bits, after_attributes)
