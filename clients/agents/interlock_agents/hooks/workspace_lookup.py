"""Finds the workspace that contains a path, without calling the server."""

import os
from collections.abc import Iterator

from interlock_agents.hooks.moved_roots import MovedRoots


class WorkspaceIndex:
    """The workspace roots in workspaces.json. `removed` are worktree roots that are no longer guarded."""

    def __init__(self, roots: list[str], removed: list[str], moved_roots: MovedRoots) -> None:
        self.roots = roots
        self._removed = removed
        self._moved_roots = moved_roots

    def find_root(self, real_path: str) -> str:
        """Returns the innermost root that contains `real_path`, or an empty string.

        A linked worktree counts before the server enrols it. Raises ToolBlockedError inside a moved root.
        """
        for directory in _iter_ancestors(real_path):
            if directory in self.roots:
                return directory
            if os.path.isfile(f"{directory}/.git"):
                for root in self._iter_worktree_roots(directory):
                    if is_within(real_path, root) and root not in self._removed:
                        return root
        self._moved_roots.check_not_moved(_iter_ancestors(real_path))
        return ""

    def _iter_worktree_roots(self, worktree: str) -> Iterator[str]:
        """Yields the paths in `worktree` that correspond to the same repository's workspace roots."""
        common_directory = _find_common_directory(worktree)
        for root in self.roots:
            if (other_worktree := _find_worktree(root)) and _find_common_directory(
                other_worktree
            ) == common_directory:
                yield worktree + root[len(other_worktree) :]


def is_within(path: str, directory: str) -> bool:
    """Returns whether `path` is `directory` or a descendant of it, comparing only the text."""
    return f"{path}/".startswith(f"{directory.rstrip('/')}/")


def read_branch(root: str) -> str:
    """Returns the branch checked out at `root`. Empty outside a repository or with a detached HEAD."""
    head = (
        _read_first_line(f"{_find_git_directory(worktree)}/HEAD")
        if (worktree := _find_worktree(root))
        else ""
    )
    return head.removeprefix("ref: refs/heads/") if head.startswith("ref: ") else ""


def _iter_ancestors(path: str) -> Iterator[str]:
    while path.strip("/"):
        yield path
        path = os.path.dirname(path)


def _find_worktree(path: str) -> str:
    return next((directory for directory in _iter_ancestors(path) if os.path.exists(f"{directory}/.git")), "")


def _find_git_directory(worktree: str) -> str:
    return os.path.join(worktree, _read_first_line(f"{worktree}/.git").removeprefix("gitdir: ") or ".git")


def _find_common_directory(worktree: str) -> str:
    git_directory = _find_git_directory(worktree)
    return os.path.realpath(os.path.join(git_directory, _read_first_line(f"{git_directory}/commondir")))


def _read_first_line(path: str) -> str:
    if not os.path.isfile(path):
        return ""
    with open(path, errors="replace") as file:
        return file.readline(4096).rstrip("\r\n")
