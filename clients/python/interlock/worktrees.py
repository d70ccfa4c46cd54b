"""A linked worktree is a workspace named `MAIN@NAME`."""

from collections.abc import Container


def matches_workspace(names: Container[str], workspace: str) -> bool:
    """Returns whether `names` contains `workspace` or, for a linked worktree, its main workspace."""
    return workspace in names or workspace.partition("@")[0] in names
