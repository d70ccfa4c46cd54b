"""Tasks that outlive the coroutine that started them."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class BackgroundTasks:
    """Holds a strong reference to each task until it is done. The event loop holds only a weak one."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Runs `coroutine` in a new task, and returns the task."""
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._discard_task)
        return task

    async def wait(self, timeout_seconds: float | None = None) -> None:
        """Waits until the current tasks are done, or for `timeout_seconds`. Cancels none of them."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout_seconds)

    def _discard_task(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # Retrieve it, or asyncio logs its text, which may contain file content.
