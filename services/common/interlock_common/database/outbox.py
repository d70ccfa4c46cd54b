"""A transactional outbox: events commit with a service's state, and are then relayed to observation.

Replicas share the table without a lock, so none can block another. Each sends a contiguous range of rows
whose predecessors are all in the log, and observation skips duplicates. That preserves the order.
"""

import asyncio
import os
import time
import zlib
from contextlib import suppress
from typing import NoReturn

from interlock.errors import InterlockError
from interlock.rpc.channel import Channel
from interlock.rpc.retry import RETRY_INTERVAL_SECONDS
from interlock.v1.observation_pb2 import Event, PublishRequest
from interlock.v1.observation_pb2_grpc import ObservationServiceStub
from interlock_common.database.base import Database, Row, Transaction

_MIGRATIONS = ["CREATE TABLE outbox (position INTEGER PRIMARY KEY, events BLOB NOT NULL)"]
_BATCH_ROWS = 200
_MAX_BATCH_BYTES = 2**20  # A request that is too large for observation would block all later events.
_PUBLISH_INTERVAL_SECONDS = 0.028  # A busy service publishes a batch this often.
_LINGER_SECONDS = 0.01  # Lets a quick action end before publishing competes with it.
_CLEAR_SECONDS = 1
_CLEAR_ROWS = 1000  # Actions wait while rows are deleted.
_PUBLISH_TIMEOUT_SECONDS = 10
MAX_RESENT_ROWS = _CLEAR_ROWS + _BATCH_ROWS  # The maximum number of rows sent but not yet deleted.
OUTBOX_ID_SQL = "substr(id, 17, 4)"  # The part of an event's id that identifies its outbox.


class Outbox:
    """Stores the events of the service `source` in `database`, and publishes them to `observation`."""

    def __init__(self, database: Database, source: str, observation: Channel) -> None:
        database.apply_migrations("outbox", _MIGRATIONS)
        self._database = database
        self._source = source
        self._tag = f"{zlib.crc32(database.name.encode()) & 0xFFFF:04x}"
        self._observation = ObservationServiceStub(observation.stub_channel)
        self._loop = asyncio.get_running_loop()
        self._wakeup_event = asyncio.Event()
        self._last_sent: Row | None = None
        self._sent_row_count = 0
        self._cleared_at = time.monotonic()

    def add(self, tx: Transaction, *events: Event) -> None:
        """Sets the id, time and source of `events`, and stores them in `tx`.

        They are published atomically.
        """
        now = time.time_ns()
        for event in events:
            # Time-ordered ids keep inserts into the id index cheap.
            event.id = f"{now:016x}{self._tag}{os.urandom(6).hex()}"
            event.time.FromNanoseconds(now)
            event.source = self._source
        tx.execute(
            "INSERT INTO outbox (events) VALUES (?)", PublishRequest(events=events).SerializeToString()
        )
        tx.after_commit.append(self._wake_relay)

    async def relay_events(self) -> NoReturn:
        """Publishes events until cancelled. They stay in the table while observation is unavailable."""
        while True:
            self._wakeup_event.clear()  # Before the read, so that a commit during it still wakes this task.
            next_at = time.monotonic() + _PUBLISH_INTERVAL_SECONDS
            try:
                await self._publish_all()
            except InterlockError:
                await asyncio.sleep(RETRY_INTERVAL_SECONDS)
                continue
            # Poll a shared table, since a replica that has died sends no wake-up for its rows.
            should_poll = self._database.shared or self._last_sent
            with suppress(TimeoutError):
                async with asyncio.timeout(_CLEAR_SECONDS if should_poll else None):
                    await self._wakeup_event.wait()
            await asyncio.sleep(max(_LINGER_SECONDS, next_at - time.monotonic()))

    async def flush(self) -> None:
        """Publishes for up to a second at shutdown. Remaining events are sent after the next start."""
        with suppress(InterlockError, TimeoutError):
            async with asyncio.timeout(1):
                await self._publish_all()

    def _wake_relay(self) -> None:
        if not self._wakeup_event.is_set():
            self._loop.call_soon_threadsafe(self._wakeup_event.set)

    async def _publish_all(self) -> None:
        while True:
            started_at = time.monotonic()
            if self._sent_row_count >= _CLEAR_ROWS:
                await self._delete_sent_rows()
            rows, is_full = await self._database.read(self._read_next_batch)
            if rows:
                # Concatenated protobuf encodings parse as one message with all their events.
                request = PublishRequest.FromString(b"".join(events for _, events in rows))
                await self._observation.Publish(request, timeout=_PUBLISH_TIMEOUT_SECONDS)
                self._last_sent = rows[-1]
                self._sent_row_count += len(rows)
            if self._last_sent and started_at - self._cleared_at > _CLEAR_SECONDS:
                await self._delete_sent_rows()
            if not is_full:
                return
            # A backlog must leave time for actions.
            await asyncio.sleep(min(time.monotonic() - started_at, _PUBLISH_INTERVAL_SECONDS))

    def _read_next_batch(self, tx: Transaction) -> tuple[list[Row], bool]:
        """Returns the next rows to send, and whether they fill a request."""
        query = "SELECT position, events FROM outbox WHERE position > ? ORDER BY position LIMIT ?"
        batch, size = [], 0
        with tx.iter_rows(query, self._read_sent_position(tx), _BATCH_ROWS) as rows:
            for row in rows:
                batch.append(row)
                size += len(row[1])
                if size >= _MAX_BATCH_BYTES:
                    return batch, True
        return batch, len(batch) == _BATCH_ROWS

    def _read_sent_position(self, tx: Transaction) -> int:
        """Returns the last sent position if its row exists, else 0: an emptied table reuses positions."""
        query = "SELECT position FROM outbox WHERE position = ? AND events = ?"
        return (self._last_sent and tx.fetch_value(query, *self._last_sent)) or 0

    async def _delete_sent_rows(self) -> None:
        """Deletes the sent rows. This can be infrequent, because observation skips duplicates."""
        query = "DELETE FROM outbox WHERE position <= ?"
        await self._database.write(lambda tx: tx.execute(query, self._read_sent_position(tx)))
        self._last_sent, self._sent_row_count, self._cleared_at = None, 0, time.monotonic()
