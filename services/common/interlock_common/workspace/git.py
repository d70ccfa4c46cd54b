"""Runs git for Interlock's own queries and repairs, with a repository's configured programs disabled."""

import os
import subprocess
from collections.abc import Mapping
from typing import IO

from interlock.errors import Reason, RequestError
from interlock_common.workspace.git_config import disable_all_programs, disable_fixed_programs
from interlock_common.workspace.repository import Repository

_TIMEOUT_SECONDS = 120
# As Interlock calls them, these trigger no hook, filter or driver, so they need only the fixed overrides.
_OBJECT_AND_REF_READERS = frozenset({
    "cat-file", "check-ignore", "check-ref-format", "config", "for-each-ref", "merge-base", "mktree",
    "pack-objects", "rev-list", "rev-parse", "show-ref", "var",
})  # fmt: skip


def run_git(
    repository: Repository,
    *arguments: str | bytes,
    stdin: bytes | IO[bytes] = b"",
    stdout: IO[bytes] | None = None,
    expected_codes: tuple[int, ...] = (0,),
    variables: Mapping[str, str] | None = None,
) -> bytes:
    """Returns git's output, or writes it to `stdout`.

    Blocks, and raises unless it exits with `expected_codes`.
    """
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")} | {
        **(variables or {}),
        "GIT_DIR": str(repository.git_directory),
        "GIT_WORK_TREE": str(repository.worktree),
        "GIT_OPTIONAL_LOCKS": "0",
    }
    # A caller's own object directory is temporary, so it needs no fsync.
    fsync = "none" if "GIT_OBJECT_DIRECTORY" in environment else "all"
    try:
        if arguments[0] in _OBJECT_AND_REF_READERS:
            environment = disable_fixed_programs(environment)
        else:
            environment = disable_all_programs(environment, repository.worktree, _TIMEOUT_SECONDS)
        process = subprocess.run(
            ["git", "-c", "core.quotePath=true", "-c", f"core.fsync={fsync}", *arguments],
            input=stdin if isinstance(stdin, bytes) else None,
            stdin=None if isinstance(stdin, bytes) else stdin,
            stdout=stdout or subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=repository.worktree,
            env=environment,
            timeout=_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        raise RequestError(Reason.STORAGE_FAILED, "git is not installed, or doesn't answer.") from None
    if process.returncode not in expected_codes:  # git's error text contains absolute paths.
        hint = (
            "Another git process holds a lock." if b".lock" in process.stderr else "Check it with `git fsck`."
        )
        raise RequestError(Reason.STORAGE_FAILED, f"`git {os.fsdecode(arguments[0])}` failed. {hint}")
    return process.stdout or b""
