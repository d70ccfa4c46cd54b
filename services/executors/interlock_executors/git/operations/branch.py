"""Plans branch creation, deletion and switching."""

from interlock.errors import Reason, RequestError
from interlock.v1.action_pb2 import FLAG_DISCARDS_WORK
from interlock.v1.git_pb2 import Git
from interlock_executors.git.repository import RepositoryView
from interlock_executors.git.script import GitScript


def plan_create(view: RepositoryView, request: Git.BranchCreate) -> GitScript:
    """Plans a new branch at `request.start`, or at HEAD, without switching to it."""
    name, start = _validate_new_branch(view, request.name), view.resolve_commit(request.start or "HEAD")
    script = GitScript([["branch", "--no-track", "--", name, start]], f"Created the branch {name}.")
    script.pins["start"] = start
    script.paragraphs.append(view.format_commits("It starts at", [start]))
    return script


def plan_delete(view: RepositoryView, request: Git.BranchDelete) -> GitScript:
    """Plans a branch deletion. A branch with unmerged commits requires `request.force`."""
    name, tip = request.name, _resolve_branch(view, request.name)
    _require_not_checked_out(view, name)
    script = GitScript([["branch", "--delete", "--force", "--", name]], f"Deleted the branch {name}.")
    script.pins["deleted"] = tip
    if unmerged := view.list_commits(tip, *([f"^{view.head}"] if view.head else [])):
        if not request.force:
            message = f"{name} has commits that {view.head_label} lacks. Merge it, or delete it with `force`."
            raise RequestError(Reason.REPOSITORY_STATE, message)
        _flag_discarded_commits(view, script, unmerged)
        fork_point = view.find_commit(f"{unmerged[-1]}^") or view.temp_index.empty_tree
        script.preview_changes, script.touched_names = view.temp_index.diff_trees(tip, fork_point), ()
        script.notes.append("The diffs show the work deleted with the branch. No working file changes.")
    return script


def plan_switch(view: RepositoryView, request: Git.Switch) -> GitScript:
    """Plans a switch, and flags any uncommitted work or detached commits that it discards."""
    view.require_idle()
    temp_index, (target, target_arguments) = view.temp_index, _resolve_switch_target(view, request)
    options = ["--no-guess", "--discard-changes" if request.discard else "--no-overwrite-ignore"]
    script = GitScript(
        [["switch", *options, *target_arguments]], f"Switched to {request.branch or target[:12]}."
    )
    script.kinds = ["switch", "branch"] if request.create else ()
    script.pins["target"] = target or "none: there is no commit yet"
    tree = target or view.head_tree
    if request.discard:
        working_tree = temp_index.write_working_tree(
            extra_names=[change.name for change in temp_index.diff_trees(temp_index.staged_tree, tree)]
        )
        script.pins["discarded tree"] = working_tree
        script.preview_changes = view.require_in_workspace(temp_index.diff_trees(working_tree, tree))
        staged = view.require_in_workspace(temp_index.diff_trees(view.head_tree, temp_index.staged_tree))
        if discarded_names := sorted(
            {
                change.name
                for change in (*staged, *temp_index.diff_trees(temp_index.staged_tree, working_tree))
            }
        ):
            script.flags.append(FLAG_DISCARDS_WORK)
            script.notes.append(f"It discards the uncommitted work in {view.format_paths(discarded_names)}.")
    else:
        script.preview_changes = view.list_applicable_changes(view.head_tree, tree)
    if not view.branch and (
        orphaned_commits := view.list_commits(view.head, "--not", target, "--glob=refs/*")
    ):
        _flag_discarded_commits(view, script, orphaned_commits)
    return script


def _resolve_switch_target(view: RepositoryView, request: Git.Switch) -> tuple[str, list[str]]:
    """Returns the commit to check out, and the `git switch` arguments that select it."""
    if request.create:
        name = _validate_new_branch(view, request.branch)
        start = view.resolve_commit(request.start) if request.start else view.head
        return start, ["--create", name, *([start] if start else [])]
    if bool(request.branch) == bool(request.start):
        raise RequestError(Reason.INVALID_REQUEST, "Set either `branch`, or `start` to detach HEAD.")
    if request.start:
        start = view.resolve_commit(request.start)
        return start, ["--detach", start]
    tip = _resolve_branch(view, request.branch)
    if request.branch != view.branch:
        _require_not_checked_out(view, request.branch)
    return tip, ["--", request.branch]


def _flag_discarded_commits(view: RepositoryView, script: GitScript, commits: list[str]) -> None:
    script.flags.append(FLAG_DISCARDS_WORK)
    script.paragraphs.append(view.format_commits("Commits that are left behind", commits))


def _validate_new_branch(view: RepositoryView, name: str) -> str:
    if view.read_ref(f"refs/heads/{view.validate_branch_name(name)}"):
        raise RequestError(Reason.ALREADY_EXISTS, f"There is already a branch {name}.")
    return name


def _resolve_branch(view: RepositoryView, name: str) -> str:
    if tip := view.read_ref(f"refs/heads/{view.validate_branch_name(name)}"):
        return tip
    raise RequestError(Reason.NOT_FOUND, f"There is no local branch {name}.")


def _require_not_checked_out(view: RepositoryView, name: str) -> None:
    format_option = "--format=%(if)%(worktreepath)%(then)%(refname)%(end)"
    if f"refs/heads/{name}" in view.temp_index.read_text(
        "for-each-ref", format_option, f"refs/heads/{name}"
    ).split("\n"):
        location = "here" if name == view.branch else "in another worktree"
        raise RequestError(
            Reason.REPOSITORY_STATE, f"{name} is checked out {location}. Switch away from it first."
        )
