"""Reverts one action's changes in an overlay, preserving later edits to those paths."""

from collections.abc import Sequence
from dataclasses import replace

from interlock.v1.change_set_pb2 import Change, PathState
from interlock_common.workspace import paths
from interlock_file_mutation.change_set import find_moves
from interlock_file_mutation.fs.node import ABSENT, DIRECTORY, FILE, Node
from interlock_file_mutation.git.state import is_git_state
from interlock_file_mutation.planning.overlay import WorkspaceOverlay
from interlock_file_mutation.text.merge import merge_three_way


class _RevertConflictError(Exception):
    """Reverting a path would lose a later change."""


class Reverter:
    """Reverts changes in `overlay`, with a three-way merge for files that were edited since."""

    def __init__(self, overlay: WorkspaceOverlay) -> None:
        self._overlay = overlay
        self._conflicts: set[str] = set()

    def revert_changes(self, changes: Sequence[Change]) -> list[str]:
        """Reverts `changes`, and returns the paths at which that would lose a later change."""
        changes = sorted(changes, key=lambda change: paths.get_sort_key(change.path))
        targets = self._compute_targets(changes)
        for change in reversed(changes):
            if change.path in targets:
                self._clear_path(change.path, targets)
        for change in changes:
            if change.path in targets:
                self._put_target(change, targets[change.path])
        return sorted(self._conflicts)

    def _compute_targets(self, changes: Sequence[Change]) -> dict[str, Node]:
        """Maps each path of `changes` to its node after the revert."""
        changes_by_path, targets = {change.path: change for change in changes}, {}
        for destination, source in find_moves(changes).items():
            move_change, destination_node = changes_by_path[destination], self._overlay.get(destination)
            is_at_destination = (
                destination_node.kind == move_change.after.kind == FILE
                and destination_node.state != move_change.before
            )
            if (
                is_at_destination and self._overlay.get(source).kind == ABSENT
            ):  # Move it back with its later edits.
                try:
                    state = self._merge_states(
                        destination_node.state, move_change.after, changes_by_path[source].before
                    )
                    targets[source], targets[destination] = (
                        replace(destination_node, state=state),
                        _make_before_node(move_change),
                    )
                except _RevertConflictError:
                    self._conflicts.add(destination)
        for change in changes:
            if change.path not in targets:
                try:
                    targets[change.path] = self._compute_target(change)
                except _RevertConflictError:
                    self._conflicts.add(change.path)
        return targets

    def _compute_target(self, change: Change) -> Node:
        current, before, after = self._overlay.get(change.path), change.before, change.after
        if current.state == before:
            return current
        if current.kind == after.kind == FILE and "/__pycache__/" in f"/{change.path}":
            return _make_before_node(change)  # Python rewrites these files whenever their source changes.
        if current.kind == before.kind == DIRECTORY:
            return replace(current, state=before) if current.state == after else current
        if current.kind == before.kind == after.kind == FILE and not (
            change.source or is_git_state(change.path)
        ):
            if change.before_attributes != change.after_attributes and change.HasField("before_attributes"):
                current = replace(
                    current, attributes=change.before_attributes
                )  # It was replaced by another file.
            return replace(current, state=self._merge_states(current.state, after, before))
        if current.state == after or current.kind == after.kind == DIRECTORY:
            return _make_before_node(change)
        raise _RevertConflictError

    def _merge_states(self, current: PathState, after: PathState, before: PathState) -> PathState:
        mode = before.mode if current.mode == after.mode else current.mode
        if current.sha256 == after.sha256 or before.sha256 in (after.sha256, current.sha256):
            result_state = before if current.sha256 == after.sha256 else current
            return PathState(kind=FILE, mode=mode, sha256=result_state.sha256, size=result_state.size)
        if max(current.size, after.size, before.size) > self._overlay.limits.request_bytes:
            raise _RevertConflictError
        merged = merge_three_way(*map(self._overlay.blob_cache.read, (after, current, before)))
        if merged is None:
            raise _RevertConflictError
        return self._overlay.blob_cache.add_content(merged, mode)

    def _clear_path(self, path: str, targets: dict[str, Node]) -> None:
        """Removes `path` if its type differs from its target's. A directory with later entries is kept."""
        current, target = self._overlay.get(path), targets[path]
        if current.kind in (ABSENT, target.kind):
            return
        if current.kind != DIRECTORY or self._overlay.is_empty(path):
            self._overlay.remove(path)
            return
        del targets[path]
        if target.kind != ABSENT:
            self._conflicts.add(path)

    def _put_target(self, change: Change, target: Node) -> None:
        if target.kind != ABSENT and target is not self._overlay.get(change.path):
            if not is_git_state(change.path) and any(
                self._overlay.get(ancestor).kind not in (ABSENT, DIRECTORY)
                for ancestor in paths.iter_ancestors(change.path)
            ):
                self._conflicts.add(change.path)
                return
            self._overlay.put(change.path, target)
        if change.implied:
            self._overlay.implied_paths.add(change.path)


def _make_before_node(change: Change) -> Node:
    return Node(change.before, change.before_attributes if change.HasField("before_attributes") else None)
