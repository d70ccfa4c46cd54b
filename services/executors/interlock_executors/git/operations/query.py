"""Plans the read-only git operations."""

from interlock.errors import Reason, RequestError
from interlock.v1.git_pb2 import Git
from interlock_executors.git.repository import RepositoryView
from interlock_executors.git.script import GitScript
from interlock_executors.git.temporary_index import to_literal_pathspecs

_PATCH_COMMAND = ("diff-tree", "-r", "--patch", "--no-renames", "--no-ext-diff", "--no-textconv")


def plan_status(view: RepositoryView, _: Git.Status) -> GitScript:
    """Plans a short status listing, limited to the workspace."""
    directory = ["-C", view.workspace_name] if view.workspace_name else []
    return _build_listing_script(*directory, "status", "--short", "--branch", "--", ".")


def plan_branch_list(_view: RepositoryView, _: Git.BranchList) -> GitScript:
    """Plans a listing of local and remote-tracking branches."""
    return _build_listing_script("branch", "--list", "--all", "--verbose", "--verbose")


def plan_stash_list(_view: RepositoryView, _: Git.StashList) -> GitScript:
    """Plans a listing of the stash entries, newest first."""
    return _build_listing_script("stash", "list")


def plan_diff(view: RepositoryView, request: Git.Diff) -> GitScript:
    """Computes the diff between two fixed trees, so that a later file change can't enter the output."""
    temp_index, prefixes = view.temp_index, view.to_names(request.paths)
    if request.target and (request.staged or not request.base):
        raise RequestError(Reason.INVALID_REQUEST, "A diff's target needs a base, and excludes `staged`.")
    if request.base:
        before = view.resolve_commit(request.base)
    else:
        before = view.head_tree if request.staged else temp_index.staged_tree
    if request.target:
        after = view.resolve_commit(request.target)
    else:
        after = temp_index.staged_tree if request.staged else temp_index.write_working_tree(prefixes)
    relative = [f"--relative={view.workspace_name}/"] if view.workspace_name else []
    command = [*_PATCH_COMMAND, *relative, before, after, "--", *to_literal_pathspecs(prefixes)]
    changes = temp_index.diff_trees(before, after, prefixes)
    return GitScript(
        [command],
        touched_names=[change.name for change in changes if view.is_in_workspace(change.name)],
        read_only=True,
        precomputed_output=temp_index.run_git(*command),
    )


def _build_listing_script(*command: str) -> GitScript:
    return GitScript([["-c", "core.fsmonitor=false", *command]], kinds=["status"], read_only=True)
