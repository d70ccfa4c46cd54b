"""Reverts changes to git's logical state, also in a repository whose raw files the same undo changes.

Such a repository may not exist on disk yet, or be about to go. Git then works on a temporary copy of the
overlay's files, and what it writes there becomes raw changes. So one change set never has both kinds of
path for the same ref, and stays atomic and undoable.
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from interlock.errors import Reason, RequestError
from interlock.v1.change_set_pb2 import Change, Reversal
from interlock_common.workspace import paths
from interlock_common.workspace.repository import Repository
from interlock_file_mutation.blobs.cache import BlobCache
from interlock_file_mutation.fs.node import DIRECTORY, FILE, NEW_FILE_MODE
from interlock_file_mutation.fs.tree import Tree
from interlock_file_mutation.git.state import GIT_DIRECTORY, HEAD, IN_PROGRESS_NAMES, GitState
from interlock_file_mutation.journal.git_backup import list_git_edits, restore_git_objects
from interlock_file_mutation.journal.history import JournalEntry
from interlock_file_mutation.planning.overlay import WorkspaceOverlay
from interlock_file_mutation.planning.undo.branch_checks import check_branches, check_head
from interlock_file_mutation.planning.undo.revert import Reverter

# The entries of a git directory that hold its logical state.
_STATE_NAMES = ("HEAD", "index", "packed-refs", "refs", "reftable")
_COPIED_NAMES = (*_STATE_NAMES, *IN_PROGRESS_NAMES, "config", "logs", "shallow", "worktrees")


class GitReverter:
    """Reverts git's logical state in `overlay`, for an undo that reverts `undone_paths` in all."""

    def __init__(self, overlay: WorkspaceOverlay, undone_paths: Iterable[str]) -> None:
        self._overlay = overlay
        self._raw_directory = _find_raw_directory(overlay.tree, undone_paths)

    def revert_changes(self, entry: JournalEntry, changes: Sequence[Change]) -> list[str]:
        """Reverts the logical `changes` of `entry`, and returns the paths that changed later."""
        if not changes:
            return []
        if not (directory := self._raw_directory):
            return _revert_state(self._overlay, entry, changes)
        if self._overlay.get(f"{directory}/HEAD").kind != FILE:
            return [change.path for change in changes]
        if self._overlay.get(f"{directory}/reftable").kind:  # Its file names are random, so no plan repeats.
            message = (
                f"The repository uses reftable, so {entry.action_id[:8]} can't be undone together with its "
                "removal or creation. Undo the actions one at a time, newest first."
            )
            raise RequestError(Reason.UNDO_CONFLICT, message, action=entry.action_id, paths=GIT_DIRECTORY)
        blobs = self._overlay.blob_cache.blobs
        with TemporaryDirectory(dir=blobs.staging_directory) as root, Tree(root) as tree:
            copy = _RepositoryCopy(self._overlay, directory, Path(root, GIT_DIRECTORY))
            copy.write_files()
            tree.repository = Repository(Path(root), copy.directory, copy.directory)
            # A fixed time in the reflogs gives every plan of this undo the same digest.
            git = GitState(tree.repository, {"GIT_COMMITTER_DATE": f"@{entry.started_at // 10**9} +0000"})
            tree.git = git
            state_overlay = WorkspaceOverlay(tree, BlobCache(tree, blobs), self._overlay.limits)
            state_overlay.reversals.append(Reversal(action_id=entry.action_id))
            if conflicts := _revert_state(state_overlay, entry, changes):
                return conflicts
            change_set = state_overlay.build_change_set()
            restore_git_objects(blobs, tree, state_overlay.blob_cache, change_set)
            if conflicts := git.write(list_git_edits(change_set.changes, state_overlay.blob_cache)):
                return conflicts
            copy.read_files()
        return []


class _RepositoryCopy:
    """A copy at `directory` of the git directory that is at the recorded path `source` in `overlay`."""

    def __init__(self, overlay: WorkspaceOverlay, source: str, directory: Path) -> None:
        self._overlay = overlay
        self._source = source
        self.directory = directory
        self._copied_paths: list[str] = []

    def write_files(self) -> None:
        """Writes the state files and the objects that only the overlay has. The rest are alternates."""
        overlay, objects = self._overlay, f"{self._source}/objects"
        for child in sorted(overlay.iter_children(self._source)):
            name = child.rpartition("/")[2]
            if name in _COPIED_NAMES or name.startswith("sharedindex."):
                self._copied_paths += overlay.list_subtree(child)
        restored_objects = [path for path in overlay.list_modified() if path.startswith(f"{objects}/")]
        for name in ("objects/info", "refs"):
            (self.directory / name).mkdir(parents=True)
        for path in (*self._copied_paths, *restored_objects):
            state, location = overlay.get(path).state, self._get_location(path)
            if state.kind == DIRECTORY:
                location.mkdir(parents=True, exist_ok=True)
            elif state.kind == FILE:  # Git could write through a symlink, so none is copied.
                location.parent.mkdir(parents=True, exist_ok=True)
                with location.open("wb") as file:
                    file.writelines(overlay.blob_cache.iter_chunks(state.sha256))
        if overlay.get_original(objects).kind:
            with (self.directory / "objects/info/alternates").open("ab") as file:
                file.write(b"\n%s\n" % paths.to_absolute_path(overlay.tree.root, objects))

    def read_files(self) -> None:
        """Applies to the overlay what git has changed in the copy."""
        overlay = self._overlay
        for path in reversed(self._copied_paths):
            kind, location = overlay.get(path).kind, self._get_location(path)
            if (kind == FILE and not location.is_file()) or (kind == DIRECTORY and not location.is_dir()):
                overlay.remove(path)
        for location in sorted(filter(Path.is_file, self.directory.rglob("*"))):
            name = paths.from_system(str(location.relative_to(self.directory)))
            path = f"{self._source}/{name}"
            node = overlay.get(path)
            if name.startswith("objects/") and (node.kind or name == "objects/info/alternates"):
                continue
            data = location.read_bytes()
            if node.kind != FILE or data != overlay.blob_cache.read(node.state):
                mode = node.state.mode if node.kind == FILE else NEW_FILE_MODE
                overlay.put(path, replace(node, state=overlay.blob_cache.add_content(data, mode)))

    def _get_location(self, path: str) -> Path:
        return self.directory / paths.to_system(path[len(self._source) + 1 :])


def _revert_state(overlay: WorkspaceOverlay, entry: JournalEntry, changes: Sequence[Change]) -> list[str]:
    check_branches(overlay, changes, entry.action_id)
    conflicts = Reverter(overlay).revert_changes(changes)
    if not conflicts and any(change.path == HEAD for change in changes):
        check_head(overlay, entry.action_id)
    return conflicts


def _find_raw_directory(tree: Tree, undone_paths: Iterable[str]) -> str | None:
    """Returns the git directory of the workspace of `tree`, if `undone_paths` include its raw state files."""
    git_paths = {path for path in undone_paths if "/.git/" in path}
    git_paths |= paths.collect_ancestors(git_paths)
    for worktree in (Path(tree.root), *Path(tree.root).parents) if git_paths else ():
        directory = paths.to_recorded_path(tree.root, bytes(worktree / GIT_DIRECTORY))
        if any(f"{directory}/{name}" in git_paths for name in _STATE_NAMES):
            return directory
        if os.path.lexists(worktree / GIT_DIRECTORY):
            break
    return None
