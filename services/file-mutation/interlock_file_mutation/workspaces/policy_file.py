"""Reads a workspace's policy file for guarded-action, which may run on another machine."""

import os
import stat
from collections.abc import Iterable

from interlock.v1.policy_pb2 import WorkspacePolicy
from interlock_common.workspace.paths import WORKSPACE_POLICY

_MAX_POLICY_BYTES = 256 * 1024


def read_workspace_policies(roots: Iterable[str]) -> list[WorkspacePolicy]:
    """Returns the policy files of `roots`.

    Every proposal waits for this call. Without a file it is one system call, which is cheaper than a thread.
    """
    return [policy for root in roots if (policy := _read_policy(f"{root}/{WORKSPACE_POLICY}")) is not None]


def _read_policy(path: str) -> WorkspacePolicy | None:
    try:
        status = os.lstat(path)
        # Through a link, the file could be changed under a name that isn't flagged.
        if not stat.S_ISREG(status.st_mode) or os.path.islink(os.path.dirname(path)):
            return WorkspacePolicy(
                problem=f"{WORKSPACE_POLICY} must be a regular file, with no symlink in its path."
            )
        if status.st_size > _MAX_POLICY_BYTES:
            return WorkspacePolicy(problem=f"{WORKSPACE_POLICY} is over {_MAX_POLICY_BYTES:,} bytes.")
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
            return WorkspacePolicy(content=file.read(_MAX_POLICY_BYTES))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        return WorkspacePolicy(problem=f"{WORKSPACE_POLICY} can't be read: {error.strerror}.")
