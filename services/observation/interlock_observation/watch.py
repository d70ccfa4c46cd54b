"""Streams Watch responses: a snapshot or a bookmark, then batches of events and periodic bookmarks."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from functools import lru_cache, partial

from interlock.errors import InterlockError, Reason
from interlock.rpc.retry import RETRY_INTERVAL_SECONDS
from interlock.v1.observation_pb2 import WatchRequest, WatchResponse
from interlock_observation.log import cursors
from interlock_observation.log.event_log import EventLog
from interlock_observation.log.records import (
    MAX_BATCH_EVENTS,
    EventRecord,
    build_watch_response,
    decode_cursor,
)
from interlock_observation.watch_filter import WatchFilter

BOOKMARK_INTERVAL_SECONDS = 2.0  # Also the longest an idle watch outlives its token.


class EventFeed:
    """Serves watchers from the tail cache, or from the table if they lag."""

    def __init__(self, log: EventLog) -> None:
        self._log = log
        # Up-to-date watchers with equal filters get the same response, so it is built once.
        self._get_cached_response = lru_cache(maxsize=16)(self._build_from_tail)

    async def watch(
        self, request: WatchRequest, watch_filter: WatchFilter
    ) -> AsyncGenerator[WatchResponse, None]:
        """Yields the responses to `request` for `watch_filter`. Ends only if `request.until_now` is set."""
        log = self._log
        if request.snapshot:
            remaining_positions, cursor = await log.read_open_actions()
            while True:
                records = (
                    await self._read_with_retries(
                        partial(log.read_batch_at, remaining_positions[:MAX_BATCH_EVENTS])
                    )
                    if remaining_positions
                    else []
                )
                del remaining_positions[: len(records)]
                part = build_watch_response(
                    filter(watch_filter.matches, records), "" if remaining_positions else cursor
                )
                part.snapshot = True
                yield part
                if not remaining_positions:
                    break
        else:
            cursor = await self._resolve_start_cursor(request)
            yield WatchResponse(cursor=cursor)

        end_position = cursors.get_position(await log.read_head()) if request.until_now else math.inf
        position, bookmark_at = cursors.get_position(cursor), time.monotonic() + BOOKMARK_INTERVAL_SECONDS
        while position < end_position:
            await log.tail.wait_for_events(position, bookmark_at - time.monotonic())
            response = await self._read_next_response(watch_filter, cursor)
            cursor, position = response.cursor, cursors.get_position(response.cursor)
            if response.events or position >= end_position or time.monotonic() >= bookmark_at:
                yield response
                bookmark_at = time.monotonic() + BOOKMARK_INTERVAL_SECONDS

    async def _resolve_start_cursor(self, request: WatchRequest) -> str:
        if request.from_now:
            return await self._log.read_head()
        if request.after:
            await self._log.require_all_after(cursors.validate_cursor(request.after))
            return request.after
        return await self._log.read_horizon()

    async def _read_next_response(self, watch_filter: WatchFilter, cursor: str) -> WatchResponse:
        log = self._log
        if (
            not log.outage_error
            and (response := self._get_cached_response(watch_filter, cursor, log.tail.head)) is not None
        ):
            return response
        return _build_response(
            watch_filter, cursor, await self._read_with_retries(partial(log.read_batch_after, cursor))
        )

    def _build_from_tail(self, watch_filter: WatchFilter, cursor: str, _head: str) -> WatchResponse | None:
        """`_head` is only part of the cache key."""
        records = self._log.tail.get_batch_after(cursor)
        return None if records is None else _build_response(watch_filter, cursor, records)

    async def _read_with_retries(
        self, read_batch: Callable[[], Awaitable[list[EventRecord]]]
    ) -> list[EventRecord]:
        """Retries `read_batch` while the database is unavailable, until the log reports an outage."""
        while True:
            try:
                return await read_batch()
            except InterlockError as error:
                if self._log.outage_error or not error.has_reason(Reason.UNAVAILABLE):
                    raise
            await asyncio.sleep(RETRY_INTERVAL_SECONDS)


def _build_response(watch_filter: WatchFilter, cursor: str, records: list[EventRecord]) -> WatchResponse:
    return build_watch_response(
        filter(watch_filter.matches, records), decode_cursor(records[-1].encoded) if records else cursor
    )
