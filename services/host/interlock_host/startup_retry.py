"""Retries start-up while the database is unavailable."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from typing import TypeVar

from interlock.rpc.retry import RETRY_INTERVAL_SECONDS
from interlock.rpc.server import log
from interlock_common.database import DatabaseUnavailableError

T = TypeVar("T")


@asynccontextmanager
async def retry_startup(
    start: Callable[[], AbstractAsyncContextManager[T]], stopping: asyncio.Event
) -> AsyncIterator[T | None]:
    """Enters `start()` until it raises no DatabaseUnavailableError.

    Yields None if `stopping` is set first.
    """
    started, last_message = None, ""
    async with AsyncExitStack() as exit_stack:
        while started is None and not stopping.is_set():
            try:
                started = await exit_stack.enter_async_context(start())
            except DatabaseUnavailableError as error:
                if error.message != last_message:
                    log.warning("Waiting to start. %s", last_message := error.message)
                with suppress(TimeoutError):
                    await asyncio.wait_for(stopping.wait(), RETRY_INTERVAL_SECONDS)
        yield started
