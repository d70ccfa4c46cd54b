"""Caches the latest events in memory, so that up-to-date watchers cause no queries."""

import asyncio

from interlock_observation.log import cursors
from interlock_observation.log.records import (
    MAX_BATCH_BYTES,
    MAX_BATCH_EVENTS,
    EventRecord,
    decode_cursor,
    select_first_batch,
)

_MAX_CACHED_EVENTS = 4 * MAX_BATCH_EVENTS
_MAX_CACHED_BYTES = 4 * MAX_BATCH_BYTES


class TailCache:
    """The latest records up to `head`. A watcher whose cursor is outside them reads the table instead."""

    def __init__(self, head: str) -> None:
        self._waiters: dict[asyncio.Future[None], int] = {}  # Maps to the watcher's position.
        self.reset(head)

    def reset(self, head: str) -> None:
        """Empties the cache and moves it to the cursor `head`."""
        self.head = self._start_cursor = head
        self._records: list[EventRecord] = []
        self._size = 0
        self._wake_waiters()

    def extend(self, records: list[EventRecord]) -> None:
        """Appends the committed `records` that directly follow `head`, and evicts the oldest."""
        self._records += records
        self._size += sum(len(record.encoded) for record in records)
        self.head = decode_cursor(records[-1].encoded)
        evicted_count = 0
        while self._size > _MAX_CACHED_BYTES or len(self._records) - evicted_count > _MAX_CACHED_EVENTS:
            self._size -= len(self._records[evicted_count].encoded)
            evicted_count += 1
        self._start_cursor = self._get_cursor_after(evicted_count)
        del self._records[:evicted_count]
        self._wake_waiters()

    def get_batch_after(self, cursor: str) -> list[EventRecord] | None:
        """Returns the next batch after `cursor`, or None if `cursor` is not in the cache."""
        offset = cursors.get_position(cursor) - cursors.get_position(self._start_cursor)
        if not (0 <= offset <= len(self._records) and self._get_cursor_after(offset) == cursor):
            return None
        return select_first_batch(self._records[offset:])

    async def wait_for_events(self, position: int, timeout_seconds: float) -> None:
        """Waits until there is an event after `position`, for at most `timeout_seconds`."""
        if cursors.get_position(self.head) > position:
            return
        # This runs for every watcher and batch, and `asyncio.timeout` would double its cost.
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[None] = loop.create_future()
        self._waiters[waiter], timer = position, loop.call_later(timeout_seconds, _wake_waiter, waiter)
        try:
            await waiter
        finally:
            timer.cancel()
            del self._waiters[waiter]

    def _get_cursor_after(self, count: int) -> str:
        return decode_cursor(self._records[count - 1].encoded) if count else self._start_cursor

    def _wake_waiters(self) -> None:
        head = cursors.get_position(self.head)
        for waiter, position in self._waiters.items():
            if head > position:
                _wake_waiter(waiter)


def _wake_waiter(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
