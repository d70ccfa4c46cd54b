"""Prevents an undo from changing a git branch that a worktree depends on."""

from collections.abc import Sequence

from interlock.errors import Reason, RequestError
from interlock.v1.change_set_pb2 import Change
from interlock_common.workspace import paths
from interlock_file_mutation.git.state import BRANCH_PREFIX, GIT_DIRECTORY, HEAD, is_head_on_branch
from interlock_file_mutation.planning.overlay import WorkspaceOverlay


def check_branches(overlay: WorkspaceOverlay, changes: Sequence[Change], action_id: str) -> None:
    """Raises UNDO_CONFLICT if reverting `changes` would affect a checkout. Call it before the revert."""
    moves_head = any(change.path == HEAD for change in changes)
    for change in changes:
        if change.path.startswith(BRANCH_PREFIX) and overlay.get(change.path).state != change.before:
            if _is_checked_out_elsewhere(overlay, change.path):
                raise _make_conflict_error(action_id, change.path, "is checked out in another worktree")
            is_checked_out = overlay.is_checked_out(change.path)
            if is_checked_out and not change.checked_out:
                raise _make_conflict_error(action_id, change.path, "has been checked out since")
            # The files and index belong to another branch now.
            if change.checked_out and not (is_checked_out or moves_head):
                raise _make_conflict_error(action_id, change.path, "is no longer checked out")


def check_head(overlay: WorkspaceOverlay, action_id: str) -> None:
    """Raises UNDO_CONFLICT if the reverted HEAD names an unusable branch. Call it after the revert."""
    git, head = overlay.tree.git, overlay.get(HEAD).state
    if not (git and head.kind) or head == overlay.get_original(HEAD).state:
        return
    kind, _, name = overlay.blob_cache.read(head).rstrip().partition(b" ")
    if kind == b"ref:":
        branch = f"{GIT_DIRECTORY}/{paths.from_bytes(name)}"
        if _is_checked_out_elsewhere(overlay, branch):
            raise _make_conflict_error(action_id, branch, "is checked out in another worktree")
        branches = (path for path in git.read_all_except_index() if path.startswith(BRANCH_PREFIX))
        # With no branch at all, the repository goes back to before its first commit.
        if not overlay.get(branch).kind and any(overlay.get(path).kind for path in branches):
            raise _make_conflict_error(action_id, branch, "does not exist, so it can't be checked out again")


def _is_checked_out_elsewhere(overlay: WorkspaceOverlay, branch: str) -> bool:
    """Returns whether another worktree has `branch` checked out, and `overlay` leaves its HEAD as it is."""
    if not (overlay.tree.git and branch in overlay.tree.git.checked_out_elsewhere):
        return False
    return not any(
        is_head_on_branch(overlay.get_original(path).state.sha256, branch)
        for path in overlay.list_modified()
        if path.endswith("/HEAD") and "/worktrees/" in path
    )


def _make_conflict_error(action_id: str, path: str, explanation: str) -> RequestError:
    name = path.removeprefix(BRANCH_PREFIX)
    message = f"The branch {name} {explanation}, so nothing was undone. Fix that, or exclude .git."
    return RequestError(Reason.UNDO_CONFLICT, message, action=action_id, paths=path)
