"""The paths that a proposal names and their effects, derived without regard to any file's content."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from interlock.errors import InterlockError
from interlock.v1 import action_pb2 as pb
from interlock.v1.change_set_pb2 import OMISSION_NOT_READABLE, FileDiff
from interlock.v1.executor_pb2 import Facts, Job, Plan, Preview
from interlock.v1.operations_pb2 import Operation, Undo
from interlock_common.database import Transaction
from interlock_common.workspace import paths
from interlock_file_mutation.facts import compute_digest, is_workspace_path
from interlock_file_mutation.fs.node import ABSENT
from interlock_file_mutation.journal import history
from interlock_file_mutation.patches.model import Effect
from interlock_file_mutation.patches.parser import parse_patch
from interlock_file_mutation.planning.overlay import WorkspaceOverlay
from interlock_file_mutation.planning.path_resolver import PathResolver

_SECTIONS_PER_PATH = 2
_OUTLINE_NOTE = (
    "It depends on a file that you may not read without asking, so only a reviewer sees the outcome."
)


class _Step(NamedTuple):
    """One effect of an operation. A "move" or a "copy" leads from `path` to `destination`."""

    kind: str
    path: str
    destination: str = ""


def build_change_outline(job: Job, overlay: WorkspaceOverlay, resolver: PathResolver) -> Plan:
    """Returns the outline of a file change.

    Paths are resolved in the workspace as it is before any operation.
    """
    facts, touched = Facts(undoable=True), dict[str, pb.Effect.ValueType]()
    kinds: set[str] = {operation.WhichOneof("kind") or "" for operation in job.proposal.files.operations}
    for index, step in enumerate(_list_steps(job, overlay)):
        kinds |= {step.kind} & {"delete", "move"}
        try:
            touched |= _resolve_step(step, overlay, resolver)
        except InterlockError:
            if index == 0:  # A later path may become valid through an earlier operation.
                raise
    facts.kinds.extend(sorted(kinds - {""}))
    for path, effect in sorted(touched.items()):
        facts.paths.add(path=path, effect=effect, via=resolver.get_request_path(path))
    return _build_plan(job, facts)


def build_undo_outline(tx: Transaction, job: Job, overlay: WorkspaceOverlay) -> Plan:
    """Returns the outline of an undo: the selected paths that the requester's actions changed."""
    undo, facts = job.proposal.undo, Facts(kinds=["undo"], undoable=True)
    touched: dict[str, pb.Effect.ValueType] = {}
    for action_id in dict.fromkeys(undo.action_ids):
        entry = history.find_action_entry(tx, action_id)
        if entry and entry.workspace == job.place.workspace.name:
            facts.reverses.append(action_id)
            for change in entry.change_set.changes:
                if change.implied or not _is_selected(undo, change.path):
                    continue
                if paths.is_outside(change.path):
                    facts.flags[:] = [pb.FLAG_OUTSIDE_WORKSPACE]
                elif is_workspace_path(change.path):
                    restores = change.before.kind != ABSENT
                    touched[change.path] = (
                        _get_write_effect(overlay, change.path) if restores else pb.EFFECT_DELETE
                    )
    for path, effect in sorted(touched.items()):
        facts.paths.add(path=path, effect=effect)
    return _build_plan(job, facts)


def _build_plan(job: Job, facts: Facts) -> Plan:
    changed = (touched.path for touched in facts.paths if touched.effect != pb.EFFECT_READ)
    diffs = [FileDiff(path=path, omission=OMISSION_NOT_READABLE) for path in changed]
    return Plan(
        digest=compute_digest([job.proposal]),
        facts=facts,
        preview=Preview(diffs=diffs, notes=[_OUTLINE_NOTE]),
    )


def _is_selected(undo: Undo, path: str) -> bool:
    path = paths.to_selector(path)
    included, excluded = (
        {paths.normalize_change_selector(selector) for selector in names}
        for names in (undo.paths, undo.except_paths)
    )
    return (not included or "" in included or paths.is_within(path, included)) and not paths.is_within(
        path, excluded
    )


def _get_write_effect(overlay: WorkspaceOverlay, path: str) -> pb.Effect.ValueType:
    return pb.EFFECT_CREATE if overlay.get(path).kind == ABSENT else pb.EFFECT_MODIFY


def _resolve_step(
    step: _Step, overlay: WorkspaceOverlay, resolver: PathResolver
) -> dict[str, pb.Effect.ValueType]:
    if step.kind == "write":
        path = resolver.resolve_for_write(step.path, follow=True)
        return {path: _get_write_effect(overlay, path)}
    source = resolver.resolve_for_write(step.path, follow=False)
    sources = overlay.list_subtree(source)
    touched = dict.fromkeys(sources, pb.EFFECT_READ if step.kind == "copy" else pb.EFFECT_DELETE)
    if step.destination:
        prefix = resolver.resolve_for_write(step.destination, follow=False)
        for path in sources:
            destination = prefix + path[len(source) :]
            touched[destination] = _get_write_effect(overlay, destination)
    return touched


def _list_steps(job: Job, overlay: WorkspaceOverlay) -> Iterator[_Step]:
    for operation in job.proposal.files.operations[: overlay.limits.paths]:
        with suppress(InterlockError):  # The full plan reports a malformed operation to the reviewer.
            yield from _list_operation_steps(operation, overlay)


def _list_operation_steps(operation: Operation, overlay: WorkspaceOverlay) -> Iterator[_Step]:
    match operation.WhichOneof("kind"):
        case "write" | "edit" | "mkdir" as kind:
            yield _Step("write", getattr(operation, kind).path)
        case "delete":
            yield _Step("delete", operation.delete.path)
        case "move":
            yield _Step("move", operation.move.source, operation.move.destination)
        case "rename":
            source = paths.normalize_request_path(operation.rename.path)
            yield _Step("move", source, paths.join_path(paths.get_parent(source), operation.rename.name))
        case "patch":
            for commit in parse_patch(operation.patch.diff, _SECTIONS_PER_PATH * overlay.limits.paths):
                for section in commit:
                    if section.effect in (Effect.RENAME, Effect.COPY):
                        kind_name = "copy" if section.effect == Effect.COPY else "move"
                        yield _Step(kind_name, section.source, section.path)
                    else:
                        yield _Step("delete" if section.effect == Effect.DELETE else "write", section.path)
