"""Each signal's export checkpoint: its cursor, and the latest event of each open action or delivery.

Both are stored, so that another process can resume the export, and only one batch is in memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from interlock.states import is_final
from interlock.v1.action_pb2 import ACTION_STATE_PENDING
from interlock.v1.delivery_pb2 import DELIVERY_STATE_STOPPED, DELIVERY_STATE_WAITING
from interlock.v1.observation_pb2 import Event
from interlock_common.database import Database, Transaction, format_placeholders

MIGRATIONS = [
    """CREATE TABLE telemetry_cursors (signal TEXT PRIMARY KEY, cursor TEXT NOT NULL);
    CREATE TABLE telemetry_open (
        signal TEXT NOT NULL,
        record TEXT NOT NULL,
        waits INTEGER NOT NULL,
        event BLOB NOT NULL,
        PRIMARY KEY (signal, record)
    )"""
]


class Change(NamedTuple):
    """An event, with the previous event of the same action or delivery."""

    event: Event
    before: Event  # Its time is when the record entered that state. May be empty.

    @property
    def is_state_change(self) -> bool:
        """Whether the state differs from that of the previous event."""
        return _get_state(self.event) != _get_state(self.before)


@dataclass(frozen=True)
class Batch:
    """The `changes` to export, and the `cursor` and `latest` events to save afterwards."""

    changes: list[Change]
    cursor: str
    latest: dict[str, Event]


class ExportCheckpoint:
    """Reads and writes the checkpoint of one signal."""

    def __init__(self, database: Database, signal: str) -> None:
        self._database = database
        self._signal = signal

    async def read_cursor(self) -> str:
        """Returns the cursor of the last exported batch, or "" if there is none."""
        query = "SELECT cursor FROM telemetry_cursors WHERE signal = ?"
        return await self._database.read(lambda tx: tx.fetch_value(query, self._signal) or "")

    async def count_waiting(self) -> int:
        """Returns the number of open actions and deliveries that wait for a person."""
        query = "SELECT count(*) FROM telemetry_open WHERE signal = ? AND waits = 1"
        return await self._database.read(lambda tx: int(tx.fetch_value(query, self._signal)))

    async def build_batch(self, events: Sequence[Event], cursor: str) -> Batch:
        """Pairs each of `events` with its predecessor. Stores nothing."""
        records = list({record for event in events if (record := _get_record_key(event))})
        latest = await self._database.read(partial(self._load_latest_events, records)) if records else {}
        changes = []
        for event in events:
            record = _get_record_key(event)
            changes.append(change := Change(event, latest.get(record, Event())))
            if record:
                latest[record] = event if change.is_state_change else _copy_with_time(event, change.before)
        return Batch(changes, cursor, latest)

    async def save_batch(self, batch: Batch) -> None:
        """Advances the checkpoint past the exported `batch`."""
        await self._database.write(partial(self._write_batch, batch))

    async def reset(self) -> None:
        """Deletes the cursor and the open records, whose final events may be among the lost ones."""

        def delete_rows(tx: Transaction) -> None:
            tx.execute("DELETE FROM telemetry_cursors WHERE signal = ?", self._signal)
            tx.execute("DELETE FROM telemetry_open WHERE signal = ?", self._signal)

        await self._database.write(delete_rows)

    def _load_latest_events(self, records: list[str], tx: Transaction) -> dict[str, Event]:
        placeholders = format_placeholders(records)
        query = f"SELECT record, event FROM telemetry_open WHERE signal = ? AND record IN ({placeholders})"
        return {
            record: Event.FromString(event) for record, event in tx.fetch_all(query, self._signal, *records)
        }

    def _write_batch(self, batch: Batch, tx: Transaction) -> None:
        tx.execute(
            "INSERT INTO telemetry_cursors VALUES (?, ?) "
            "ON CONFLICT (signal) DO UPDATE SET cursor = excluded.cursor",
            *(self._signal, batch.cursor),
        )
        updated_keys = [(self._signal, record) for record in batch.latest]
        tx.execute_many("DELETE FROM telemetry_open WHERE signal = ? AND record = ?", updated_keys)
        still_open = [
            (self._signal, record, int(is_waiting(event)), event.SerializeToString())
            for record, event in batch.latest.items()
            if not has_ended(event)
        ]
        tx.execute_many("INSERT INTO telemetry_open VALUES (?, ?, ?, ?)", still_open)


def is_waiting(event: Event) -> bool:
    """Returns whether the action or delivery in `event` needs a person in order to continue."""
    waiting_states = (DELIVERY_STATE_WAITING, DELIVERY_STATE_STOPPED)
    return event.action.state == ACTION_STATE_PENDING or event.delivery.state in waiting_states


def has_ended(event: Event) -> bool:
    """Returns whether the action or delivery in `event` is final."""
    return is_final(event.action) if event.HasField("action") else event.delivery.HasField("closed_at")


def _get_record_key(event: Event) -> str:
    record_id = event.action.id or event.delivery.id
    return record_id and f"{event.WhichOneof('type')} {record_id}"


def _get_state(event: Event) -> int:
    return event.action.state or event.delivery.state


def _copy_with_time(event: Event, before: Event) -> Event:
    copy = Event()
    copy.CopyFrom(event)
    copy.time.CopyFrom(before.time)
    return copy
