"""Hierarchical path locks. Unrelated paths are locked concurrently, and overlapping ones in FIFO order."""

import asyncio
from collections.abc import AsyncIterator, Set
from contextlib import asynccontextmanager

from interlock_common.workspace import paths


class _LockRequest:
    """A granted or waiting request to lock `locked_paths` in `workspace`."""

    def __init__(self, workspace: str, locked_paths: Set[str]) -> None:
        self.workspace = workspace
        self.locked_paths = locked_paths
        self.paths_and_ancestors = paths.collect_ancestors(locked_paths).union(locked_paths)
        self.released = asyncio.Event()

    def overlaps(self, other: "_LockRequest") -> bool:
        """Returns whether a path of either request equals or contains a path of the other."""
        if paths.OUTSIDE_ROOT in self.locked_paths or paths.OUTSIDE_ROOT in other.locked_paths:
            return True
        return self.workspace == other.workspace and not (
            self.paths_and_ancestors.isdisjoint(other.locked_paths)
            and other.paths_and_ancestors.isdisjoint(self.locked_paths)
        )


class PathLocks:
    """The queue of lock requests of all workspaces."""

    def __init__(self) -> None:
        self._requests: list[_LockRequest] = []

    @asynccontextmanager
    async def acquire(self, workspace: str, locked_paths: Set[str]) -> AsyncIterator[None]:
        """Locks `locked_paths` in `workspace` for the block. A directory's lock covers its descendants.

        The lock of `OUTSIDE_ROOT` covers every workspace.
        """
        requests, request = self._requests, _LockRequest(workspace, locked_paths)
        blocking_requests = [other for other in requests if other.overlaps(request)]
        requests.append(request)
        try:
            for other in blocking_requests:
                await other.released.wait()
            yield
        finally:
            requests.remove(request)
            request.released.set()
