"""Finds the git repository that contains a directory, without running git."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Repository:
    """The directories of one git worktree."""

    worktree: Path
    git_directory: Path  # Holds this worktree's HEAD and index.
    common_directory: Path  # Holds the refs and objects that all its worktrees share.

    @property
    def is_linked_worktree(self) -> bool:
        """Whether the main repository lists this worktree as its own. Anyone can write a `.git` file."""
        return self.git_directory.parent == self.common_directory / "worktrees" and (
            _read_pointer_file(self.git_directory / "gitdir") == self.worktree / ".git"
        )


def find_repository(directory: Path) -> Repository | None:
    """Returns the innermost repository that contains `directory`, or None."""
    for worktree in (directory, *directory.parents):
        marker = worktree / ".git"
        git_directory = marker if os.path.isdir(marker) else _read_pointer_file(marker)
        if git_directory and os.path.isfile(git_directory / "HEAD"):
            return Repository(
                worktree, git_directory, _read_pointer_file(git_directory / "commondir") or git_directory
            )
    return None


def _read_pointer_file(pointer: Path) -> Path | None:
    """Returns the real path that git's file `pointer` contains, or None if it is missing or corrupt."""
    if not os.path.isfile(pointer):
        return None
    target = os.fsdecode(pointer.read_bytes()).removeprefix("gitdir: ").rstrip("\r\n")
    # Not `resolve`, which raises at a loop of symlinks. A power cut can leave a file full of NULs.
    return None if "\0" in target else Path(os.path.realpath(pointer.parent / target))
