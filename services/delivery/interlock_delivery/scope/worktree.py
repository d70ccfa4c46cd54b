"""Reads the current state of a worktree. All functions block."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from interlock_common.workspace.git import run_git
from interlock_common.workspace.repository import find_repository
from interlock_delivery.scope.rules import Content


def read_content(path: Path) -> Content:
    """Returns the content at `path`, in the form of `get_recorded_content`."""
    if path.is_symlink():
        return "", os.readlink(bytes(path)), False
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest(), b"", bool(path.stat().st_mode & 0o100)


def find_ignored_paths(
    worktree: Path, directories: Iterable[str], files: Iterable[str] = ()
) -> dict[str, Path]:
    """Maps those of `directories` and `files` that git ignores to the file with the matching pattern.

    git stops at a path behind a symlink, and the remaining paths then count as not ignored.
    """
    names = {f"{worktree}/{file}": file for file in files}
    for directory in directories:
        # For a deleted directory, git matches a pattern such as `build/` only with a trailing slash.
        name = f"{worktree}/{directory}"
        names[name if os.path.lexists(name) else f"{name}/"] = directory
    queried_paths = {
        os.fsencode(name): path for name, path in names.items() if path.partition("/")[0] not in ("", ".git")
    }
    if not (queried_paths and (repository := find_repository(worktree))):
        return {}
    output = run_git(
        repository,
        "check-ignore",
        "--stdin",
        "-zv",
        stdin=b"\0".join(queried_paths),
        expected_codes=(0, 1, 128),
    )
    fields = output.split(b"\0")
    return {
        queried_paths[name]: repository.worktree / os.fsdecode(source)
        for source, pattern, name in zip(fields[0::4], fields[2::4], fields[3::4], strict=False)
        if name in queried_paths and not pattern.startswith(b"!")
    }
