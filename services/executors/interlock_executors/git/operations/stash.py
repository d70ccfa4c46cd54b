"""Plans stash push, apply, pop and drop."""

from interlock.errors import Reason, RequestError
from interlock.v1.action_pb2 import FLAG_DISCARDS_WORK
from interlock.v1.git_pb2 import Git
from interlock_executors.git.operations.merge import add_merge_preview
from interlock_executors.git.repository import RepositoryView, validate_argument
from interlock_executors.git.script import GitScript
from interlock_executors.git.temporary_index import MergeResult, to_literal_pathspecs

_CONFLICT_GUIDANCE = "The stash is kept. Edit out the markers and commit those paths, or undo this action."


def plan_push(view: RepositoryView, request: Git.StashPush) -> GitScript:
    """Plans a stash of the changes in `request.paths`, or in the whole workspace."""
    view.require_idle()
    temp_index, head, prefixes = view.temp_index, view.resolve_commit("HEAD"), view.to_names(request.paths)
    staged = [change.name for change in temp_index.diff_trees(head, temp_index.staged_tree, prefixes)]
    untracked_names = temp_index.list_untracked(prefixes) if request.include_untracked else []
    if request.paths:  # git would report an unmatched path only after creating the stash.
        hint = "has no file in git's index. For a staged removal, stash its directory."
        view.require_paths_match(request.paths, [*temp_index.list_tracked(prefixes), *untracked_names], hint)
    working_tree = temp_index.write_working_tree(prefixes, extra_names=untracked_names)
    changes = view.require_in_workspace(temp_index.diff_trees(working_tree, head, prefixes))
    if not (changes or staged):
        raise RequestError(Reason.REPOSITORY_STATE, "There is nothing to stash: no tracked file has changed.")
    command = ["stash", "push", *(["--include-untracked"] if request.include_untracked else [])]
    command += [f"--message={validate_argument(request.message, 'message')}"] if request.message else []
    command += [] if "" in prefixes else ["--", *to_literal_pathspecs(prefixes)]
    return GitScript(
        [command],
        "Stashed the changes.",
        pins={"stashed tree": working_tree},
        preview_changes=changes,
        touched_names=sorted({*staged, *(change.name for change in changes)}),
    )


def plan_apply(view: RepositoryView, request: Git.StashApply) -> GitScript:
    """Plans applying the stash at `request.index`, which is retained."""
    stash = _resolve_stash(view, request.index)
    return _add_apply_preview(view, stash, GitScript([["stash", "apply", stash]], "Applied the stash."))


def plan_pop(view: RepositoryView, request: Git.StashPop) -> GitScript:
    """Plans applying and then dropping the stash at `request.index`."""
    script = GitScript(
        [["stash", "pop", _format_stash_ref(request.index)]], "Applied the stash, and dropped it."
    )
    return _add_apply_preview(view, _resolve_stash(view, request.index), script)


def plan_drop(view: RepositoryView, request: Git.StashDrop) -> GitScript:
    """Plans dropping the stash at `request.index`, and previews the discarded changes."""
    stash = _resolve_stash(view, request.index)
    return GitScript(
        [["stash", "drop", _format_stash_ref(request.index)]],
        "Dropped the stash.",
        pins={"stash": stash},
        paragraphs=[view.format_commits("Stash", [stash])],
        notes=["The diffs show the work dropped with the stash. No working file changes."],
        flags=[FLAG_DISCARDS_WORK],
        preview_changes=view.temp_index.diff_trees(_add_untracked_files(view, stash, stash), f"{stash}^"),
        touched_names=(),
    )


def _add_apply_preview(view: RepositoryView, stash: str, script: GitScript) -> GitScript:
    view.require_idle()
    staged = view.temp_index.staged_tree
    tree, conflicts = view.temp_index.replay_change(f"{stash}^", stash, staged)
    script.pins["stash"] = stash
    script.paragraphs.append(view.format_commits("Stash", [stash]))
    script.conflict_guidance = _CONFLICT_GUIDANCE
    return add_merge_preview(
        view, script, staged, MergeResult(_add_untracked_files(view, stash, tree), conflicts)
    )


def _add_untracked_files(view: RepositoryView, stash: str, tree: str) -> str:
    """Returns `tree` plus the untracked files of `stash`, which are in its third parent."""
    temp_index, untracked = view.temp_index, view.find_commit(f"{stash}^3")
    return (
        temp_index.apply_changes(tree, temp_index.diff_trees(temp_index.empty_tree, untracked))
        if untracked
        else tree
    )


def _resolve_stash(view: RepositoryView, index: int) -> str:
    # Indexed here, because git interprets a large N in `stash@{N}` as a timestamp.
    stashes = view.read_ref("refs/stash") and view.temp_index.read_text("rev-list", "-g", "refs/stash", "--")
    if index >= len(stashes.split()):
        raise RequestError(Reason.NOT_FOUND, f"There is no stash {index}. The newest is 0.")
    return stashes.split()[index]


def _format_stash_ref(index: int) -> str:
    return f"stash@{{{index}}}"
