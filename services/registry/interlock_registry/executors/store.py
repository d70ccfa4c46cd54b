"""Stores registrations, and publishes an event for each changed entry."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from interlock.v1 import registry_pb2 as pb
from interlock.v1.observation_pb2 import Event
from interlock_common.database import Database, Transaction
from interlock_common.database.outbox import Outbox
from interlock_registry.executors.health import RegisteredExecutor, get_executor_key
from interlock_registry.executors.validation import redact_kind

MIGRATIONS = [
    """CREATE TABLE registrations (
        family TEXT PRIMARY KEY,
        registration BLOB NOT NULL,
        capability INTEGER NOT NULL
    )""",
    """ALTER TABLE registrations ADD COLUMN revision INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE registrations ADD COLUMN standing BLOB;
    CREATE TABLE placements (
        workspace TEXT PRIMARY KEY,
        machine TEXT NOT NULL,
        root TEXT NOT NULL,
        guarded INTEGER NOT NULL
    )""",
]
_SAVE = """INSERT INTO registrations VALUES (?, ?, ?, ?, ?) ON CONFLICT (family)
    DO UPDATE SET registration = excluded.registration, capability = excluded.capability,
        revision = excluded.revision, standing = excluded.standing"""
_TOPIC = "registrations"


class StoredRegistration(NamedTuple):
    """A row of the table `registrations`, which is also the state last announced to watchers."""

    registration: pb.RegisterRequest
    status: pb.Entry
    revision: int


_NOT_STORED = StoredRegistration(pb.RegisterRequest(), pb.Entry(), -1)


class RegistrationStore:
    """Reads and writes registrations, with an optimistic lock on their revision."""

    def __init__(self, database: Database, outbox: Outbox) -> None:
        self._database = database
        self._outbox = outbox
        with self._database.open_snapshot() as tx:
            self.registrations = {
                get_executor_key(stored.registration): stored for stored in _select_registrations(tx)
            }

    def add_listener(self, callback: Callable[[], object]) -> None:
        """Calls `callback` when another replica stores a registration."""
        self._database.add_listener(_TOPIC, lambda _key: callback())

    async def read_updates(self) -> list[StoredRegistration]:
        """Returns the registrations that other replicas stored since the previous call."""
        return [
            stored
            for stored in await self._database.read(_select_registrations)
            if self._cache_if_newer(stored)
        ]

    async def save(self, executor: RegisteredExecutor, *, is_heartbeat: bool = False) -> None:
        """Stores `executor` if it changed, or if `is_heartbeat`, which other replicas must see too."""
        known = self.registrations.get(executor.key, _NOT_STORED)
        is_unchanged = (known.registration, known.status.capability) == (
            executor.registration,
            executor.capability,
        )
        if executor.has_status and (is_heartbeat or not is_unchanged):
            new = StoredRegistration(executor.registration, executor.status, known.revision)
            if stored := await self._database.write(
                partial(self._write_row, new, executor.entries, is_heartbeat)
            ):
                self._cache_if_newer(stored)
                self._database.notify_replicas(_TOPIC)

    def _write_row(
        self, new: StoredRegistration, entries: list[pb.Entry], is_heartbeat: bool, tx: Transaction
    ) -> StoredRegistration | None:
        """Derives events from the stored row, so that a change seen by two replicas is announced once."""
        key = get_executor_key(new.registration)
        (old,) = _select_registrations(tx, "WHERE family = ?", key) or [_NOT_STORED]
        if old.revision != new.revision and not is_heartbeat:
            return None  # Another replica stored a newer revision.
        new = new._replace(revision=old.revision + 1)
        registration, status = new.registration.SerializeToString(), new.status.SerializeToString()
        tx.execute(_SAVE, key, registration, new.status.capability, new.revision, status)
        if changed := _list_changed_entries(old, new, entries):
            self._outbox.add(tx, *(Event(entry=entry) for entry in changed))
        return new

    def _cache_if_newer(self, stored: StoredRegistration) -> bool:
        key = get_executor_key(stored.registration)
        if is_newer := stored.revision > self.registrations.get(key, _NOT_STORED).revision:
            self.registrations[key] = stored
        return is_newer


def _select_registrations(tx: Transaction, clause: str = "", *parameters: object) -> list[StoredRegistration]:
    query = f"SELECT registration, capability, revision, standing FROM registrations {clause}"
    return [
        StoredRegistration(
            pb.RegisterRequest.FromString(registration),
            pb.Entry.FromString(status) if status else pb.Entry(capability=capability),
            revision,
        )
        for registration, capability, revision, status in tx.fetch_all(query, *parameters)
    ]


def _list_changed_entries(
    old: StoredRegistration, new: StoredRegistration, entries: list[pb.Entry]
) -> list[pb.Entry]:
    before, after = old.registration, new.registration
    is_unchanged = (before.version, old.status.capability) == (after.version, new.status.capability)
    announced = {kind.name for kind in before.kinds} if is_unchanged else set()
    offered = {kind.name for kind in after.kinds}
    withdrawn = [
        pb.Entry(
            family=after.family,
            machine=after.machine_name,
            kind=redact_kind(kind),
            capability=pb.CAPABILITY_UNAVAILABLE,
            unmet_requirements=["The executor no longer offers this kind."],
        )
        for kind in before.kinds
        if kind.name not in offered
    ]
    return [entry for entry in entries if entry.kind.name not in announced] + withdrawn
