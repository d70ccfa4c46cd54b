"""Plans merges and reverts, including conflict prediction, continuation and abort."""

from interlock.errors import Reason, RequestError
from interlock.v1.action_pb2 import FLAG_DISCARDS_WORK
from interlock.v1.git_pb2 import Git
from interlock_executors.git.operations.commit import add_message_input, plan_final_commit
from interlock_executors.git.repository import RepositoryView
from interlock_executors.git.script import GitScript
from interlock_executors.git.temporary_index import MergeResult

_MERGE_OPTIONS = ("--no-edit", "--commit", "--no-squash", "--no-autostash", "--no-overwrite-ignore")
_CONFLICT_GUIDANCE = "Edit out the markers and continue the {}, or abort it, or undo this action."


def plan_merge(view: RepositoryView, request: Git.Merge) -> GitScript:
    """Plans a fast-forward to `request.revision` if possible and allowed, or else a merge commit."""
    if request.no_fast_forward and request.fast_forward_only:
        raise RequestError(Reason.INVALID_REQUEST, "Set `no_fast_forward` or `fast_forward_only`, not both.")
    view.require_idle()
    head, theirs = view.resolve_commit("HEAD"), view.resolve_commit(request.revision)
    if not (commits := view.list_commits(theirs, f"^{head}")):
        raise RequestError(
            Reason.REPOSITORY_STATE, f"There is nothing to merge: {view.head_label} is up to date."
        )
    base = view.temp_index.read_text("merge-base", head, theirs, expected_codes=(0, 1))
    if not base:
        raise RequestError(
            Reason.REPOSITORY_STATE, f"{theirs[:12]} shares no history with {view.head_label}."
        )
    script = GitScript([], f"Merged {theirs[:12]} into {view.head_label}.", pins={"merged": theirs})
    script.paragraphs.append(view.format_commits("Commits to merge", commits))
    if base == head and not request.no_fast_forward:
        script.commands.append(["merge", *_MERGE_OPTIONS, "--ff-only", theirs])
        return add_merge_preview(view, script, head, MergeResult(theirs, []))
    if request.fast_forward_only:
        raise RequestError(
            Reason.REPOSITORY_STATE, f"{view.head_label} has diverged. Merge without `fast_forward_only`."
        )
    message = request.message.strip() or f"Merge {request.revision} into {view.branch or 'HEAD'}"
    script.commands.append(
        ["merge", *_MERGE_OPTIONS, "--no-ff", *add_message_input(view, script, message), theirs]
    )
    return _add_commit_preview(view, script, "merge", view.temp_index.merge_commits(head, theirs))


def plan_revert(view: RepositoryView, request: Git.Revert) -> GitScript:
    """Plans a commit that reverses `request.revision`."""
    view.require_idle()
    head, commit = view.resolve_commit("HEAD"), view.resolve_commit(request.revision)
    parents = view.temp_index.read_text("rev-parse", f"{commit}^@").split()
    if request.mainline > len(parents) or (len(parents) > 1 and not request.mainline):
        message = f"The commit has {len(parents)} parents. For a merge, `mainline` selects the parent."
        raise RequestError(Reason.INVALID_REQUEST, message)
    parent = parents[max(request.mainline, 1) - 1] if parents else view.temp_index.empty_tree
    merged = view.temp_index.replay_change(commit, parent, head)
    if merged == MergeResult(view.head_tree, []):
        raise RequestError(
            Reason.REPOSITORY_STATE, "There is nothing to revert: the commit is already reversed."
        )
    mainline = [f"--mainline={request.mainline}"] if len(parents) > 1 else []
    script = GitScript([["revert", "--no-edit", *mainline, commit]], f"Reverted {commit[:12]}.")
    script.pins["reverted"] = commit
    script.paragraphs.append(view.format_commits("Commit to reverse", [commit]))
    return _add_commit_preview(view, script, "revert", merged)


def plan_continue(
    operation: str, view: RepositoryView, request: Git.MergeContinue | Git.RevertContinue
) -> GitScript:
    """Plans the completion of the in-progress `operation`, which is "merge" or "revert"."""
    operation_head = _resolve_operation_head(view, operation)
    script = plan_final_commit(view, operation, request.message)
    script.pins[f"{operation} of"] = operation_head
    return script


def plan_abort(operation: str, view: RepositoryView, _: Git.MergeAbort | Git.RevertAbort) -> GitScript:
    """Plans the abort of the in-progress `operation`, and previews the changes that it discards."""
    operation_head, temp_index = _resolve_operation_head(view, operation), view.temp_index
    staged = view.require_in_workspace(temp_index.diff_trees(view.head_tree, temp_index.staged_tree))
    reset_names = {*temp_index.conflicts, *(change.name for change in staged)}
    working_tree = temp_index.write_working_tree(extra_names=reset_names)
    discarded_changes = [
        change for change in temp_index.diff_trees(view.head_tree, working_tree) if change.name in reset_names
    ]
    discarded_tree = temp_index.apply_changes(view.head_tree, discarded_changes)
    return GitScript(
        [[operation, "--abort"]],
        f"Aborted the {operation}.",
        pins={f"{operation} of": operation_head, "discarded tree": discarded_tree},
        flags=[FLAG_DISCARDS_WORK],
        preview_changes=view.require_in_workspace(temp_index.diff_trees(discarded_tree, view.head_tree)),
    )


def add_merge_preview(view: RepositoryView, script: GitScript, before: str, merged: MergeResult) -> GitScript:
    """Adds the changes from the tree `before` to `merged`, and any conflicts, to `script`. Returns it."""
    script.preview_changes = view.list_applicable_changes(before, merged.tree)
    script.touched_names = sorted({*merged.conflicts, *(change.name for change in script.preview_changes)})
    if merged.conflicts:
        script.notes.append(f"It will stop with conflicts in {view.format_paths(merged.conflicts)}.")
    return script


def _add_commit_preview(
    view: RepositoryView, script: GitScript, operation: str, merged: MergeResult
) -> GitScript:
    if view.temp_index.staged_tree != view.head_tree:
        raise RequestError(
            Reason.REPOSITORY_STATE, f"Changes are staged. Commit or stash them before a {operation}."
        )
    script.expected_tree, script.conflict_guidance = merged.tree, _CONFLICT_GUIDANCE.format(operation)
    return add_merge_preview(view, script, view.head_tree, merged)


def _resolve_operation_head(view: RepositoryView, operation: str) -> str:
    if view.in_progress != operation:
        raise RequestError(Reason.REPOSITORY_STATE, f"No {operation} is in progress.")
    return view.resolve_commit(f"{operation.upper()}_HEAD")
