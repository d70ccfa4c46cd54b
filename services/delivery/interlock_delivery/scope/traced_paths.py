"""Separates the changes that the scope rules judge from those that only the tracer records."""

from collections.abc import Sequence

from interlock.v1.change_set_pb2 import ChangeSet
from interlock_common.workspace.paths import GENERATED_DIRECTORIES, is_outside, is_raw_git
from interlock_common.workspace.patterns import PathMatcher


def is_traced_only(path: str) -> bool:
    """Whether the recorded `path` is outside the worktree, or in a generated directory or a `.git`."""
    names = path.split("/")
    return (
        is_outside(path)
        or is_raw_git(path)
        or ".git" in names[1:]
        or not GENERATED_DIRECTORIES.isdisjoint(names[:-1])
    )


def remove_traced_only_changes(change_set: ChangeSet, skip_directories: Sequence[str]) -> ChangeSet:
    """Removes what a scan omits from the `change_set` of a traced run or an undo, in place, and returns it.

    Every test run writes bytecode and caches there. `WorktreeSnapshot` checks the installed packages.
    """
    if change_set.traced or change_set.reversals:
        skipped = PathMatcher(skip_directories, match_aliases=False)
        changes = [
            change
            for change in change_set.changes
            if not (is_traced_only(change.path) or skipped.matches_path(change.path))
        ]
        change_set.ClearField("changes")
        change_set.changes.extend(changes)
    return change_set
