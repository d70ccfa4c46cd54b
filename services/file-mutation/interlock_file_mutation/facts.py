"""The facts, summary and digest of a change set. None contains file content."""

import hashlib
from collections.abc import Iterable

from google.protobuf.message import Message

from interlock.v1 import action_pb2 as pb
from interlock.v1.change_set_pb2 import Change, ChangeSet, UndoReport
from interlock.v1.executor_pb2 import Facts
from interlock_common.workspace import paths
from interlock_file_mutation.git.state import GIT_DIRECTORY, is_git_state

MAX_SUMMARY_PATHS = 100


def build_facts(change_set: ChangeSet) -> Facts:
    """Returns the policy's input for `change_set`, without its implied changes.

    Outside paths only set a flag.
    """
    changes = [change for change in change_set.changes if not change.implied]
    flags = [pb.FLAG_OUTSIDE_WORKSPACE] if any(paths.is_outside(c.path) for c in change_set.changes) else []
    return Facts(
        paths=[
            *(_to_touched_path(c) for c in changes if is_workspace_path(c.path)),
            *_group_raw_git(changes),
        ],
        flags=[*flags, pb.FLAG_UNATTRIBUTED] if change_set.undo.unattributed else flags,
        undoable=True,
        size=sum(max(change.before.size, change.after.size) for change in changes),
        reverses=[reversal.action_id for reversal in change_set.reversals],
    )


def is_workspace_path(path: str) -> bool:
    """Returns whether the recorded `path` is neither outside nor raw, so that facts list it as it is."""
    return not (paths.is_outside(path) or paths.is_raw_git(path))


def summarize_changes(changes: Iterable[Change]) -> str:
    """Returns a sentence such as "Changed 2 paths and git's state." for `changes`."""
    changed_paths = [change.path for change in changes if not change.implied]
    outside_paths = list(filter(paths.is_outside, changed_paths))
    git_count = sum(is_git_state(path) or paths.is_raw_git(path) for path in changed_paths)
    path_count = len(changed_paths) - len(outside_paths) - git_count
    parts = (
        [f"{path_count:,} path{'' if path_count == 1 else 's'}"] if path_count or not changed_paths else []
    )
    if git_count:
        parts.append("git's state")
    if outside_paths:
        parts.append(paths.format_paths(outside_paths))
    *leading, last = parts
    return f"Changed {', '.join(leading)} and {last}." if leading else f"Changed {last}."


def describe_omissions(report: UndoReport, max_paths: int | None = None) -> list[str]:
    """Returns a sentence for each kind of path that an undo does not reverse, naming up to `max_paths`."""
    sentences = []
    if unrestored := report.unrestored_paths:
        sentences.append(
            f"Not restored (no backup): {paths.format_paths(unrestored, max_paths or len(unrestored))}."
        )
    if retained := report.retained_paths:
        sentences.append(
            f"Left in place (may be the only copy of content with no backup): "
            f"{paths.format_paths(retained, max_paths or len(retained))}. "
            "A reviewer can undo such a path by naming it."
        )
    return sentences


def summarize_result(change_set: ChangeSet) -> str:
    """Returns the summary of a run that applied `change_set`, with what an undo did not reverse."""
    return " ".join(
        [summarize_changes(change_set.changes), *describe_omissions(change_set.undo, MAX_SUMMARY_PATHS)]
    )


def compute_change_set_digest(change_set: ChangeSet) -> str:
    """Hashes all that the preview of `change_set` shows.

    Implied changes are excluded, so a parent directory that another action creates does not alter the digest.
    """
    previewed_changes = [
        Change(path=c.path, before=c.before, after=c.after, source=c.source, in_place=c.in_place)
        for c in change_set.changes
        if not c.implied
    ]
    return compute_digest([*previewed_changes, *change_set.reversals])


def compute_digest(messages: Iterable[Message]) -> str:
    """Returns the SHA-256 of the length-prefixed, deterministic serializations of `messages`."""
    hasher = hashlib.sha256()
    for message in messages:
        data = message.SerializeToString(deterministic=True)
        hasher.update(b"%d " % len(data))
        hasher.update(data)
    return hasher.hexdigest()


def _group_raw_git(changes: Iterable[Change]) -> list[pb.TouchedPath]:
    """Returns one path, without hashes, for each entry of `.git` in which `changes` have raw paths."""
    groups: dict[str, pb.TouchedPath] = {}
    for change in changes:
        if paths.is_raw_git(change.path):
            path = paths.to_selector(change.path)
            name = "/".join(path.split("/")[:2])
            effect = _to_touched_path(change).effect if name == path else pb.EFFECT_MODIFY
            groups.setdefault(name, pb.TouchedPath(path=name, effect=effect)).uncertain |= change.uncertain
    if len(groups) > 1:
        groups.pop(GIT_DIRECTORY, None)
    return list(groups.values())


def _to_touched_path(change: Change) -> pb.TouchedPath:
    effect = pb.EFFECT_MODIFY if change.after.kind else pb.EFFECT_DELETE
    return pb.TouchedPath(
        path=change.path,
        effect=effect if change.before.kind else pb.EFFECT_CREATE,
        before_sha256=change.before.sha256,
        after_sha256=change.after.sha256,
        uncertain=change.uncertain,
    )
