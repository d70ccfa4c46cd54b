"""Rolls back a partially applied change, without overwriting another process's writes."""

import stat
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from interlock.errors import InterlockError
from interlock.v1.change_set_pb2 import Change, PathState
from interlock_common.workspace import paths
from interlock_file_mutation.blobs.cache import BlobCache
from interlock_file_mutation.change_set import find_moves, invert_change
from interlock_file_mutation.fs.node import ABSENT, DIRECTORY, FILE
from interlock_file_mutation.fs.open_files import wait_until_closed
from interlock_file_mutation.fs.tree import Tree
from interlock_file_mutation.git.stash import is_interrupted_rewrite
from interlock_file_mutation.git.state import STASH, is_git_state
from interlock_file_mutation.journal.writer import WorkspaceWriter

_SECTOR_BYTES = 512


def roll_back_changes(
    tree: Tree,
    blob_cache: BlobCache,
    writer: WorkspaceWriter,
    changes: Sequence[Change],
    torn_path: str | None,
) -> list[Change]:
    """Reverts `changes`, and returns those that it skipped because another process modified their paths.

    `torn_path` is a file whose in-place write is known to have failed, so it may have stopped at any byte.
    """
    steps: dict[str, Change] = {}
    conflicting_paths = set()
    for change in reversed(changes):  # Children are handled before their directory.
        try:
            current = tree.read_node(change.path)[0].state
        except InterlockError:  # A pipe or an unreadable path, which the writer never produces.
            conflicting_paths.add(change.path)
            continue
        if current == change.before:
            continue
        if current.kind == DIRECTORY != change.before.kind and not _is_empty_after_steps(
            tree, change.path, steps
        ):
            if change.before.kind != ABSENT:
                conflicting_paths.add(change.path)
        elif _has_writer(tree, change, current):
            conflicting_paths.add(change.path)
        elif (
            _is_writer_state(current, change)
            or _is_torn(tree, blob_cache, change, current, change.path == torn_path)
            or _is_partial_stash_list(tree, blob_cache, change)
        ):
            steps[change.path] = invert_change(change)
            steps[change.path].before.CopyFrom(current)
        else:
            conflicting_paths.add(change.path)
    for path, step in reversed(list(steps.items())):
        if step.after.kind and not (is_git_state(path) or _has_parent_directory(tree, path, steps)):
            conflicting_paths.add(steps.pop(path).path)
    for destination, source in find_moves(
        changes
    ).items():  # Reverse moves as moves, which preserves the inode.
        if destination in steps and source in steps:
            steps[source].source = destination
            steps[source].source_state.CopyFrom(steps[destination].before)
    writer.write(list(reversed(steps.values())))
    return [change for change in changes if change.path in conflicting_paths]


def _is_writer_state(current: PathState, change: Change) -> bool:
    """Returns whether `current` is a final or intermediate state of applying or reverting `change`."""
    if current == change.after:
        return True
    if change.before.kind == DIRECTORY == current.kind and current.mode == change.before.mode | stat.S_IRWXU:
        return True
    if (change.before.kind == DIRECTORY) == (change.after.kind == DIRECTORY):
        return False
    directory = change.before if change.before.kind == DIRECTORY else change.after
    return current.kind == ABSENT or current == PathState(kind=DIRECTORY, mode=directory.mode | stat.S_IRWXU)


def _has_writer(tree: Tree, change: Change, current: PathState) -> bool:
    """Returns whether reverting `change` would lose the writes of a process that has the file open."""
    if current.kind != FILE or is_git_state(change.path) or (change.source and not change.before.kind):
        return False
    with tree.open_file(change.path) as descriptor:
        return not wait_until_closed(descriptor)


def _is_partial_stash_list(tree: Tree, blob_cache: BlobCache, change: Change) -> bool:
    """Returns whether `change` left the stash list partly rewritten, and adds that list to `blob_cache`."""
    if change.path != STASH:
        return False
    current = b"".join(tree.iter_chunks(STASH))
    blob_cache.add_content(current, mode=0)
    return is_interrupted_rewrite(current, blob_cache.read(change.before), blob_cache.read(change.after))


def _has_parent_directory(tree: Tree, path: str, steps: dict[str, Change]) -> bool:
    """Returns whether the parent of `path` will exist after `steps`. Another process may have removed it."""
    if (directory := paths.get_parent(path)) in steps:
        return steps[directory].after.kind == DIRECTORY
    return tree.is_directory(directory)


def _is_empty_after_steps(tree: Tree, directory: str, steps: dict[str, Change]) -> bool:
    children = (paths.join_path(directory, name) for name in tree.list_names(directory))
    return all(child in steps and steps[child].after.kind == ABSENT for child in children)


def _is_torn(tree: Tree, blob_cache: BlobCache, change: Change, state: PathState, at_any_byte: bool) -> bool:
    """Returns whether each sector, or with `at_any_byte` each byte, holds the old content or the new."""
    if not change.in_place or state.kind != FILE:
        return False
    size, (shorter, longer) = state.size, sorted((change.before.size, change.after.size))
    if not (
        size in (shorter, longer) or (shorter < size < longer and (at_any_byte or size % _SECTOR_BYTES == 0))
    ):
        return False
    sources = (
        tree.iter_chunks(change.path),
        *(blob_cache.iter_chunks(version.sha256) for version in (change.before, change.after)),
    )
    for current, old, new in zip_longest(*map(_iter_sectors, sources), fillvalue=b""):
        versions = (old + new[len(old) :])[: len(current)], (new + old[len(new) :])[: len(current)]
        if current not in versions and not (
            at_any_byte and all(byte in options for byte, *options in zip_longest(current, *versions))
        ):
            return False
    return True


def _iter_sectors(chunks: Iterable[bytes]) -> Iterator[bytes]:
    pending = b""
    for chunk in chunks:
        pending += chunk
        whole_bytes = len(pending) - len(pending) % _SECTOR_BYTES
        yield from (pending[start : start + _SECTOR_BYTES] for start in range(0, whole_bytes, _SECTOR_BYTES))
        pending = pending[whole_bytes:]
    if pending:
        yield pending
