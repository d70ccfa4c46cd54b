"""The event log. Positions count from 1 without gaps, in commit order, and are the same on every replica."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NoReturn

from interlock.errors import InterlockError, Reason
from interlock.states import is_final
from interlock.v1.observation_pb2 import Event
from interlock_common.database import Database, Transaction, format_placeholders
from interlock_observation.log import cursors, history
from interlock_observation.log.records import MAX_BATCH_EVENTS, EventRecord, select_first_batch
from interlock_observation.log.tail_cache import TailCache

_COLUMNS = ", ".join(EventRecord._fields)
_INSERT = f"INSERT INTO events (id, {_COLUMNS}) VALUES (?, {format_placeholders(EventRecord._fields)})"
_UPSERT_OPEN_ACTION = """INSERT INTO open_actions VALUES (?, ?)
    ON CONFLICT (action_id) DO UPDATE SET position = excluded.position"""
_TOPIC = "events"
_POLL_INTERVAL_SECONDS = 1
_MAX_OUTAGE_SECONDS = 30


class EventLog:
    """Appends to and reads the table `events`, and keeps the `tail` cache current."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._loop = asyncio.get_running_loop()
        self._wakeup_event = asyncio.Event()
        # Set after the database is unavailable for _MAX_OUTAGE_SECONDS, so that watchers try another replica.
        self.outage_error: InterlockError | None = None
        database.commit(history.initialize_log)
        with database.open_snapshot() as tx:
            self.tail = TailCache(history.read_head(tx))
        database.add_listener(_TOPIC, lambda _key: self._wakeup_event.set())

    async def append_events(self, events: Sequence[Event]) -> None:
        """Stores `events` in order, skipping those whose id is already in the log."""
        await self._database.write(partial(self._insert_events, events))

    async def read_head(self) -> str:
        """Returns the last committed cursor. The tail cache may lag behind it."""
        return await self._database.read(history.read_head)

    async def read_horizon(self) -> str:
        """Returns the cursor just before the oldest retained event."""
        return await self._database.read(history.read_horizon)

    async def require_all_after(self, cursor: str) -> None:
        """Raises HISTORY_GONE unless the log has every event after `cursor`."""
        await self._database.read(partial(history.require_all_after, cursor=cursor))

    async def read_open_actions(self) -> tuple[list[int], str]:
        """Returns the position of each open action's latest event, and the head in the same snapshot."""
        query = "SELECT position FROM open_actions ORDER BY position"
        return await self._database.read(
            lambda tx: ([row[0] for row in tx.fetch_all(query)], history.read_head(tx))
        )

    async def read_batch_after(self, cursor: str) -> list[EventRecord]:
        """Returns the next batch of records after `cursor`. Raises HISTORY_GONE if it is not retained."""

        def read_batch(tx: Transaction) -> list[EventRecord]:
            history.require_all_after(tx, cursor)  # In the same snapshot, or pruning could intervene.
            return _select_batch(tx, "position > ?", cursors.get_position(cursor))

        return await self._database.read(read_batch)

    async def read_batch_at(self, positions: Sequence[int]) -> list[EventRecord]:
        """Returns one batch of the records at the first `positions`.

        Raises HISTORY_GONE if one was pruned.
        """
        condition = f"position IN ({format_placeholders(positions)})"
        records = await self._database.read(lambda tx: _select_batch(tx, condition, *positions))
        if not records or records[-1].position != positions[len(records) - 1]:
            raise history.make_too_old_error()
        return records

    async def follow_replicas(self) -> NoReturn:
        """Adds other replicas' events to the tail cache.

        Polls, and a notification only ends the wait early.
        """
        last_success_time = time.monotonic()
        while True:
            # Clear before the read, so that a commit during the read still wakes this task.
            self._wakeup_event.clear()
            try:
                await self._refresh_tail()
                last_success_time, self.outage_error = time.monotonic(), None
            except InterlockError as error:
                if time.monotonic() - last_success_time > _MAX_OUTAGE_SECONDS:
                    self.outage_error = error
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_INTERVAL_SECONDS):
                    await self._wakeup_event.wait()

    async def _refresh_tail(self) -> None:
        after = self.tail.head
        try:
            if records := await self.read_batch_after(after):
                self._extend_tail(after, records)
                self._wakeup_event.set()
        except InterlockError as error:
            if not error.has_reason(Reason.HISTORY_GONE):
                raise
            self.tail.reset(await self.read_head())  # Watchers then query the table, and get the error.

    def _extend_tail(self, after: str, records: list[EventRecord]) -> None:
        if after == self.tail.head:
            self.tail.extend(records)
        else:  # Another replica appended events in between.
            self._wakeup_event.set()

    def _insert_events(self, events: Sequence[Event], tx: Transaction) -> None:
        new_events = _filter_new_events(tx, events)
        if not new_events:
            return
        head = history.read_head(tx)
        records = list(_iter_new_records(new_events, head))
        pairs = list(zip(new_events, records, strict=True))
        tx.execute_many(_INSERT, [(event.id, *record) for event, record in pairs])
        latest = {
            record.action_id: None if is_final(event.action) else record.position
            for event, record in pairs
            if record.type == "action"
        }
        tx.execute_many(
            _UPSERT_OPEN_ACTION, [(action, position) for action, position in latest.items() if position]
        )
        final_actions = [(action,) for action, position in latest.items() if not position]
        tx.execute_many("DELETE FROM open_actions WHERE action_id = ?", final_actions)
        # Scheduled under the database's lock, since publishing tasks may resume out of order or never.
        tx.after_commit.append(partial(self._loop.call_soon_threadsafe, self._extend_tail, head, records))
        tx.after_commit.append(partial(self._database.notify_replicas, _TOPIC))


def _select_batch(tx: Transaction, condition: str, *parameters: int) -> list[EventRecord]:
    # One extra row shows whether the batch's last bundle continues.
    query = f"SELECT {_COLUMNS} FROM events WHERE {condition} ORDER BY position LIMIT {MAX_BATCH_EVENTS + 1}"
    with tx.iter_rows(query, *parameters) as rows:
        return select_first_batch(map(EventRecord._make, rows))


def _iter_new_records(events: Sequence[Event], cursor: str) -> Iterator[EventRecord]:
    bundle, bundle_key = 0, None
    for position, event in enumerate(events, cursors.get_position(cursor) + 1):
        commit_key = (
            event.source,
            event.time,
        )  # An outbox gives the same time to events that commit together.
        if commit_key != bundle_key:
            bundle, bundle_key = position, commit_key
        cursor = cursors.compute_next_cursor(cursor, event.id)
        yield EventRecord.from_event(event, position, bundle, cursor)


def _filter_new_events(tx: Transaction, events: Sequence[Event]) -> list[Event]:
    by_id: dict[str, Event] = {}
    for event in events:
        by_id.setdefault(event.id, event)
    for table in ("events", "pruned_events"):
        for (stored_id,) in tx.fetch_all_in_batches(f"SELECT id FROM {table} WHERE id IN ({{}})", by_id):
            del by_id[stored_id]
    return list(by_id.values())
