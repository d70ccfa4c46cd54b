"""Stores deliveries, each sealed with an HMAC. Every revision commits together with its event."""

import asyncio
import copy
import hashlib
import hmac
import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from google.protobuf.message import DecodeError
from pydantic import TypeAdapter

from interlock.errors import Reason, RequestError
from interlock.v1 import delivery_pb2 as pb
from interlock.v1.identity_pb2 import Identity
from interlock.v1.observation_pb2 import Event
from interlock_common.concurrency import run_uninterrupted
from interlock_common.database import Database, Row, Transaction
from interlock_common.database.outbox import Outbox
from interlock_common.durable_io import write_private_file
from interlock_common.rpc.idempotency import get_id_range, get_unique_match
from interlock_delivery.store.model import (
    DeliveryRecord,
    Phase,
    Progress,
    format_agent_name,
    get_own_delivery_prefix,
)

_PROGRESS_ADAPTER = TypeAdapter(Progress)
_BLOB_COLUMNS = ("manifest", "delivery", "goals", "progress")


class DeliveryStore:
    """Reads and writes the table `deliveries`, and wakes the tasks that wait for a change."""

    def __init__(self, database: Database, outbox: Outbox, key_file: Path) -> None:
        self.database = database
        self._outbox = outbox
        self._key_file = key_file
        self._changed = asyncio.Event()

    async def get(self, delivery_id: str) -> DeliveryRecord:
        """Returns the record with the full id `delivery_id`. Raises NOT_FOUND if there is none."""
        return await self.database.read(lambda tx: self._load_record(tx, delivery_id))

    async def find_record(self, delivery_id: str, caller: Identity) -> DeliveryRecord:
        """Returns the record visible to `caller` whose id starts with `delivery_id`, by default the caller's
        own.
        """
        prefix = delivery_id.strip().lower() or get_own_delivery_prefix(caller)
        if not prefix:
            raise RequestError(
                Reason.INVALID_REQUEST, "Give the delivery's id. See `interlock delivery list`."
            )
        matches = await self.select_records("id >= ? AND id < ?", *get_id_range(prefix))
        visible = [record for record in matches if record.is_visible_to(caller)]
        if not (record := get_unique_match(visible, prefix, "delivery")):
            raise _make_not_found_error()
        return record

    async def select_records(self, condition: str, *parameters: object) -> list[DeliveryRecord]:
        """Returns the records that match the SQL `condition`."""
        return await self.database.read(lambda tx: list(self.iter_records(tx, condition, *parameters)))

    def iter_records(self, tx: Transaction, condition: str, *parameters: object) -> Iterator[DeliveryRecord]:
        """Yields the records that match the SQL `condition`, loading each only when it is requested."""
        columns = f"position, id, workspace, phase, request_hash, seal, {', '.join(_BLOB_COLUMNS)}"
        for (position,) in tx.fetch_all(f"SELECT position FROM deliveries WHERE {condition}", *parameters):
            yield self._decode(
                *tx.fetch_all(f"SELECT {columns} FROM deliveries WHERE position = ?", position)
            )

    async def wait_until(
        self, delivery_id: str, predicate: Callable[[DeliveryRecord], bool]
    ) -> DeliveryRecord:
        """Returns the record of `delivery_id` once it satisfies `predicate`."""
        while True:
            # Before the read, so that a commit during the read still wakes this task.
            changed = self._changed
            if predicate(record := await self.get(delivery_id)):
                return record
            await changed.wait()

    async def insert_record(self, record: DeliveryRecord) -> None:
        """Stores the new `record` with no event, creating the seal key on first use."""

        def insert_row(tx: Transaction) -> None:
            if not self._key_file.exists():
                write_private_file(self._key_file, secrets.token_bytes(32), replace=False)
            tx.execute(
                "INSERT INTO deliveries"
                f" (id, workspace, phase, request_hash, {', '.join(_BLOB_COLUMNS)}, seal)"
                " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                *(record.id, record.delivery.workspace, record.phase, record.request_hash),
                *self._encode(record),
            )

        await run_uninterrupted(self.database.write(insert_row))

    async def delete_record(self, delivery_id: str) -> None:
        """Deletes a delivery that never acquired its slot."""
        await self.database.write(lambda tx: tx.execute("DELETE FROM deliveries WHERE id = ?", delivery_id))

    async def update_in_transaction(
        self, delivery_id: str, modify: Callable[[Transaction, DeliveryRecord], object]
    ) -> DeliveryRecord:
        """Applies `modify` to the stored record in one transaction, and returns the result.

        `modify` may run twice.
        """

        def update_row(tx: Transaction) -> DeliveryRecord:
            record = self._load_record(tx, delivery_id)
            delivery, before = record.delivery, copy.deepcopy((record.delivery, record.goals))
            modify(tx, record)
            delivery.goal_count, delivery.goals_met = (
                len(record.goals),
                sum(status.met for status in record.goals),
            )
            if (delivery, record.goals) != before:
                delivery.revision += 1
                event = Event(workspace=delivery.workspace, actor=delivery.agent, delivery=delivery)
                self._outbox.add(tx, event)
            query = "UPDATE deliveries SET phase = ?, delivery = ?, goals = ?, progress = ?, seal = ?"
            tx.execute(f"{query} WHERE id = ?", record.phase, *self._encode(record)[1:], delivery_id)
            return record

        try:
            return await run_uninterrupted(self.database.write(update_row))
        finally:
            self._changed.set()
            self._changed = asyncio.Event()

    async def update_record(
        self, delivery_id: str, modify: Callable[[DeliveryRecord], object]
    ) -> DeliveryRecord:
        """Like `update_in_transaction`, for a `modify` that needs only the record."""
        return await self.update_in_transaction(delivery_id, lambda _, record: modify(record))

    def _load_record(self, tx: Transaction, delivery_id: str) -> DeliveryRecord:
        if not (record := next(self.iter_records(tx, "id = ?", delivery_id), None)):
            raise _make_not_found_error()
        return record

    def _encode(self, record: DeliveryRecord) -> tuple[object, ...]:
        blobs = (
            record.manifest.SerializeToString(deterministic=True),
            record.delivery.SerializeToString(),
            pb.SetGoalResponse(goals=record.goals).SerializeToString(),
            _PROGRESS_ADAPTER.dump_json(record.progress),
        )
        return *blobs, self._compute_seal(f"{record.id} {record.phase}", *blobs) if record.is_intact else ""

    def _decode(self, row: Row) -> DeliveryRecord:
        position, delivery_id, workspace, phase, request_hash, seal, *stored = row
        blobs = [blob if isinstance(blob, bytes) else b"" for blob in stored]
        known_phase = Phase(phase) if phase in list(Phase) else Phase.OPEN
        record = DeliveryRecord(
            position, known_phase, request_hash, pb.Manifest(), pb.Delivery(), [], Progress()
        )
        record.is_intact = bool(seal) and seal == self._compute_seal(f"{delivery_id} {phase}", *blobs)
        with suppress(DecodeError, ValueError):  # Keeps the readable parts of a corrupt row.
            record.delivery = pb.Delivery.FromString(blobs[1])
            record.progress = _PROGRESS_ADAPTER.validate_json(blobs[3])
            record.goals = list(pb.SetGoalResponse.FromString(blobs[2]).goals)
            record.manifest = pb.Manifest.FromString(blobs[0])
        if not record.is_intact:
            record.delivery.MergeFrom(
                pb.Delivery(id=delivery_id, workspace=workspace, agent=format_agent_name(delivery_id))
            )
        return record

    def _compute_seal(self, label: str, *blobs: bytes) -> str:
        """Uses an HMAC with a key outside the database, since anyone who edits a row can recompute a plain
        hash.
        """
        if not self._key_file.exists():
            return ""
        parts = label.encode() + b"".join(hashlib.sha256(blob).digest() for blob in blobs)
        return hmac.new(self._key_file.read_bytes(), parts, "sha256").hexdigest()


def _make_not_found_error() -> RequestError:
    return RequestError(Reason.NOT_FOUND, "No delivery has this id. See `interlock delivery list`.")
