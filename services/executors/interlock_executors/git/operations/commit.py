"""Plans commits of the index, of named paths and of resolved conflicts."""

import os
import re
from collections.abc import Sequence

from interlock.errors import Reason, RequestError
from interlock.v1.git_pb2 import Git
from interlock_common.workspace.paths import is_within
from interlock_executors.git.repository import RepositoryView, validate_argument
from interlock_executors.git.script import GitScript
from interlock_executors.git.temporary_index import (
    ABSENT_MODE,
    TreeChange,
    encode_records,
    to_literal_pathspecs,
)

_CONFLICT_MARKER = re.compile(rb"(<{7}|>{7}) ")


def plan_commit(view: RepositoryView, request: Git.Commit) -> GitScript:
    """Plans a commit of `request.paths`, of all tracked changes, or of the index."""
    if not request.message.strip():
        raise RequestError(Reason.INVALID_REQUEST, "A commit needs a message.")
    if request.paths and request.all:
        raise RequestError(Reason.INVALID_REQUEST, "Set `paths` or `all`, not both.")
    if view.in_progress in ("merge", "revert"):
        view.require_idle()
    script = GitScript([], f"Committed on {view.head_label}.")
    temp_index, options = view.temp_index, list[str]()
    if request.paths:
        tree, options = _stage_requested_paths(view, script, request.paths)
    elif request.all:
        tree = _stage_files(view, script, [view.workspace_name], temp_index.conflicts)
    else:
        view.require_resolved(temp_index.conflicts)
        tree = temp_index.staged_tree
    if tree == view.head_tree:
        detail = "changed" if request.paths or request.all else "staged. Name paths, or ask for all"
        raise RequestError(Reason.REPOSITORY_STATE, f"There is nothing to commit: no file is {detail}.")
    _set_commit_tree(view, script, tree)
    script.commands.append(["commit", *add_message_input(view, script, request.message), *options])
    return script


def plan_final_commit(view: RepositoryView, operation: str, message: str) -> GitScript:
    """Plans the commit that completes `operation`, which is "merge" or "revert"."""
    conflicts = view.temp_index.conflicts
    script = GitScript([], f"Finished the {operation} on {view.head_label}.")
    tree = _stage_files(view, script, conflicts, conflicts) if conflicts else view.temp_index.staged_tree
    _set_commit_tree(view, script, tree)
    message_options = (
        add_message_input(view, script, message) if message.strip() else ["--no-edit", "--cleanup=strip"]
    )
    script.commands.append(["commit", *message_options])
    return script


def add_message_input(view: RepositoryView, script: GitScript, message: str) -> list[str]:
    """Adds `message` to `script` as an input file, and returns the git options that read it."""
    file = view.get_input_path("MESSAGE")
    script.inputs[file] = validate_argument(message, "message").encode()
    script.paragraphs.append("\n  ".join(["Message:", *message.strip().split("\n")]))
    return ["--cleanup=whitespace", f"--file={file}"]


def _set_commit_tree(view: RepositoryView, script: GitScript, tree: str) -> None:
    script.preview_changes = view.require_in_workspace(view.temp_index.diff_trees(view.head_tree, tree))
    script.expected_tree = script.pins["tree to commit"] = tree
    if not view.branch:
        script.notes.append("HEAD is detached, so no branch will hold the commit.")


def _stage_files(
    view: RepositoryView,
    script: GitScript,
    prefixes: Sequence[str],
    resolved: Sequence[str],
    new: Sequence[str] = (),
) -> str:
    """Adds commands that stage `resolved`, `new` and the tracked files in `prefixes`. Returns the tree."""
    temp_index = view.temp_index
    _require_no_markers(view, resolved)
    tree = temp_index.write_working_tree(prefixes, extra_names=[*resolved, *new])
    if tracked_names := sorted(
        {*resolved, *_get_names(temp_index.diff_trees(temp_index.staged_tree, tree))}.difference(new)
    ):
        script.commands.append(
            ["add", "--update", *_add_pathspec_input(view, script, "CHANGED", tracked_names)]
        )
    if new:
        script.commands.append(["add", *_add_pathspec_input(view, script, "NEW", new)])
    return tree


def _stage_requested_paths(
    view: RepositoryView, script: GitScript, request_paths: Sequence[str]
) -> tuple[str, list[str]]:
    """Stages `request_paths`. Returns HEAD's tree with them applied, and options that commit only them."""
    temp_index, prefixes = view.temp_index, view.to_names(request_paths)
    staged = _get_names(temp_index.diff_trees(view.head_tree, temp_index.staged_tree, prefixes))
    new = temp_index.list_untracked(prefixes)
    files = (*temp_index.list_tracked(prefixes), *temp_index.conflicts, *staged, *new)
    view.require_paths_match(request_paths, files, "doesn't exist, or git ignores it.")
    prefix_set = set(prefixes)
    resolved = [name for name in temp_index.conflicts if is_within(name, prefix_set)]
    all_staged = _stage_files(view, script, prefixes, resolved, new)
    changes = temp_index.diff_trees(view.head_tree, all_staged, prefixes)
    tree = temp_index.apply_changes(view.head_tree, changes)
    if tree == all_staged and resolved == temp_index.conflicts:
        return tree, []
    removed = [change.name for change in changes if change.after.mode == ABSENT_MODE]
    # `--only` reads the working tree, so it would commit an ignored secret left by `git rm --cached`.
    if present := [name for name in removed if os.path.lexists(view.repository.worktree / name)]:
        message = (
            f"git can't commit the removal of {view.format_paths(present)} while other paths are staged."
        )
        raise RequestError(Reason.REPOSITORY_STATE, f"{message} Commit those too, or unstage them.")
    return tree, ["--only", *_add_pathspec_input(view, script, "PATHS", _get_names(changes))]


def _add_pathspec_input(
    view: RepositoryView, script: GitScript, label: str, names: Sequence[str]
) -> list[str]:
    """Returns options that list `names` individually, which excludes files created after planning."""
    file = view.get_input_path(label)
    script.inputs[file] = encode_records(to_literal_pathspecs(names))
    return [f"--pathspec-from-file={file}", "--pathspec-file-nul"]


def _require_no_markers(view: RepositoryView, names: Sequence[str]) -> None:
    if marked := [name for name in names if _has_markers(view, name)]:
        message = f"There are still conflict markers in {view.format_paths(marked)}. Edit them out first."
        raise RequestError(Reason.MERGE_CONFLICT, message)


def _has_markers(view: RepositoryView, name: str) -> bool:
    path = view.repository.worktree / name
    if path.is_symlink() or not view.temp_index.is_file(name):
        return False
    with path.open("rb") as file:
        return any(map(_CONFLICT_MARKER.match, file))


def _get_names(changes: Sequence[TreeChange]) -> list[str]:
    return [change.name for change in changes]
