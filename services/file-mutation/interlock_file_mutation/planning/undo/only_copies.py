"""Selects the changes that an undo must retain, because each may be the only copy of uncovered content."""

from collections.abc import Sequence

from interlock.v1.change_set_pb2 import Change, PathState, ScanReport
from interlock_common.workspace import paths
from interlock_file_mutation.fs.node import DIRECTORY
from interlock_file_mutation.git.state import GIT_DIRECTORY, is_git_state


def find_possible_copies(changes: Sequence[Change], report: ScanReport) -> set[str]:
    """Returns the files and directory trees in `changes` that may hold the only copy of uncovered content.

    If `report` shows a possible loss, any new content qualifies: it may be compressed, split or appended.
    A new directory is retained whole. So is git's state after a loss inside the workspace, since a commit
    or stash can hold the copy.
    """
    new_directories = {c.path for c in changes if c.after.kind == DIRECTORY != c.before.kind}
    deleted_contents = {_get_content(change.before) for change in changes if not change.after.kind}
    copies = set()
    for change in changes:
        content = _get_content(change.after)
        if not content or content == _get_content(change.before):
            continue
        has_loss = report.removed_uncovered or (report.irreversible and not is_git_state(change.path))
        if change.external_origin or (has_loss and content not in deleted_contents):
            enclosing = [path for path in paths.iter_ancestors(change.path) if path in new_directories]
            copies.add(GIT_DIRECTORY if is_git_state(change.path) else [change.path, *enclosing][-1])
    return copies


def _get_content(state: PathState) -> str | bytes:
    return state.sha256 or state.target
