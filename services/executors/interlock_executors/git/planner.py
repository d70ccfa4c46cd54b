"""Converts a git proposal into a script with its facts, preview and pins. Modifies nothing."""

import hashlib
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from interlock.errors import Reason, RequestError
from interlock.v1 import action_pb2 as pb
from interlock.v1.executor_pb2 import Facts, Job, Preview
from interlock_common.workspace.paths import get_working_directory
from interlock_common.workspace.repository import Repository, find_repository
from interlock_executors.git.diffs import build_file_diffs
from interlock_executors.git.equivalent_commands import list_equivalent_commands
from interlock_executors.git.operations import branch, commit, merge, push, query, stash
from interlock_executors.git.repository import RepositoryView
from interlock_executors.git.script import GitScript
from interlock_executors.git.temporary_index import ABSENT_MODE, TreeChange

_PLANNERS: dict[str, Callable[[RepositoryView, Any], GitScript]] = {
    "status": query.plan_status,
    "diff": query.plan_diff,
    "commit": commit.plan_commit,
    "branch_list": query.plan_branch_list,
    "branch_create": branch.plan_create,
    "branch_delete": branch.plan_delete,
    "switch": branch.plan_switch,
    "stash_list": query.plan_stash_list,
    "stash_push": stash.plan_push,
    "stash_pop": stash.plan_pop,
    "stash_apply": stash.plan_apply,
    "stash_drop": stash.plan_drop,
    "revert": merge.plan_revert,
    "revert_continue": partial(merge.plan_continue, "revert"),
    "revert_abort": partial(merge.plan_abort, "revert"),
    "merge": merge.plan_merge,
    "merge_continue": partial(merge.plan_continue, "merge"),
    "merge_abort": partial(merge.plan_abort, "merge"),
    "push": push.plan_push,
}


@dataclass(frozen=True)
class GitPlan:
    """A planned git operation. `pins` is the repository state that the approval depends on."""

    repository: Repository
    script: GitScript
    pins: dict[str, str]
    facts: Facts
    preview: Preview
    confined: bool

    @property
    def pinned(self) -> str:
        """The hash of `pins`."""
        return _compute_digest(self.pins)

    @property
    def digest(self) -> str:
        """The hash of the plan. Pins and commands determine the diffs, so it omits them."""
        paths = [(touched.path, touched.effect) for touched in self.facts.paths]
        script, worktree = self.script, self.repository.worktree
        return _compute_digest(
            (worktree, self.preview.text, script.inputs, paths, [*self.facts.flags], self.confined)
        )


class GitPlanner:
    """Plans git operations. Every method blocks."""

    def __init__(self, environment: Mapping[str, str], max_paths: int) -> None:
        self._environment = environment
        self._max_paths = max_paths

    def plan(self, job: Job, *, confined: bool, for_preview: bool) -> GitPlan:
        """Plans `job`. `for_preview` adds diffs and checks the author; neither affects the digest."""
        request, kind = job.proposal.git, job.proposal.kind
        operation = request.WhichOneof("operation") or ""
        if operation.partition("_")[0] != kind:
            raise RequestError(
                Reason.INVALID_REQUEST, f"The input of git.{kind} must be an operation of that kind."
            )
        with self.open_view(job) as view:
            script = _PLANNERS[operation](view, getattr(request, operation))
            if for_preview and script.expected_tree:
                view.require_author()
            pins = {} if script.read_only else view.get_pins() | script.pins
            facts = self._build_facts(view, script, kind)
            facts.commands.extend(list_equivalent_commands(request, script))
            facts.flags.extend([pb.FLAG_UNCONFINED] if request.unconfined else [])
            preview = Preview(text=_format_preview_text(script, pins), notes=script.notes)
            workspace_changes = [
                change for change in script.preview_changes if view.is_in_workspace(change.name)
            ]
            if outside_names := [
                change.name for change in script.preview_changes if not view.is_in_workspace(change.name)
            ]:
                preview.notes.append(
                    f"Not shown, being outside the workspace: {view.format_paths(outside_names)}."
                )
            if for_preview and workspace_changes:
                preview.diffs.extend(build_file_diffs(view, workspace_changes))
                facts.size = sum(max(diff.before.size, diff.after.size) for diff in preview.diffs)
            return GitPlan(view.repository, script, pins, facts, preview, confined)

    @contextmanager
    def open_view(self, job: Job) -> Iterator[RepositoryView]:
        """Yields a view of the repository that contains the workspace of `job`."""
        repository = find_repository(Path(job.place.workspace.root))
        if repository is None:
            message = "The workspace is not in a git repository. Create one with `git init`."
            raise RequestError(Reason.NOT_A_REPOSITORY, message)
        if find_repository(get_working_directory(job.place)) != repository:
            message = (
                "The directory is in a repository of its own. Add that as a workspace, or work above it."
            )
            raise RequestError(Reason.REPOSITORY_STATE, message)
        with TemporaryDirectory(prefix="interlock-git-") as directory:
            yield RepositoryView(repository, job.place, Path(directory), self._environment)

    def _build_facts(self, view: RepositoryView, script: GitScript, kind: str) -> Facts:
        changes = {change.name: change for change in script.preview_changes}
        names = [
            *filter(view.is_in_workspace, changes if script.touched_names is None else script.touched_names)
        ]
        if max(len(names), len(changes)) > self._max_paths:
            message = (
                f"It affects more than {self._max_paths:,} paths. Do it in parts, or raise limits.paths."
            )
            raise RequestError(Reason.LIMIT_EXCEEDED, message, limit="paths")
        return Facts(
            kinds=script.kinds or [kind],
            paths=[
                pb.TouchedPath(path=view.to_path(name), effect=_get_effect(script, changes.get(name)))
                for name in names
            ],
            flags=sorted(set(script.flags)),
            undoable=not (script.read_only or script.remote),
            read_only=script.read_only,
        )


def _get_effect(script: GitScript, change: TreeChange | None) -> pb.Effect.ValueType:
    if script.read_only:
        return pb.EFFECT_READ
    if change and change.before.mode == ABSENT_MODE:
        return pb.EFFECT_CREATE
    return pb.EFFECT_DELETE if change and change.after.mode == ABSENT_MODE else pb.EFFECT_MODIFY


def _format_preview_text(script: GitScript, pins: Mapping[str, str]) -> str:
    commands = "\n".join(shlex.join(["git", *command]) for command in script.commands)
    width = max(map(len, pins), default=0)
    pinned = "\n".join(["Pinned:", *(f"  {name:{width}}  {value}" for name, value in pins.items())])
    text = "\n\n".join([commands, *script.paragraphs, *([pinned] if pins else [])])
    return text.encode(errors="backslashreplace").decode()


def _compute_digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()
