"""The processes of a team: a table in PostgreSQL, and a cache for when that is unavailable."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

from interlock.errors import InterlockError, Reason, RequestError
from interlock.v1.identity_pb2 import ROLE_MONITOR, Identity
from interlock_common.database import Database, DatabaseUnavailableError, Transaction, open_database
from interlock_common.service.context import ServiceContext
from interlock_host.service_table import PER_MACHINE

_MIGRATIONS = [
    """CREATE TABLE members (
        replica TEXT NOT NULL,
        service TEXT NOT NULL,
        machine TEXT NOT NULL,
        machine_name TEXT NOT NULL,
        address TEXT NOT NULL,
        proof TEXT NOT NULL,
        PRIMARY KEY (replica, service)
    )"""
]
_TOPIC = "members"
_REFRESH_TIMEOUT_SECONDS = 1  # After this, a call continues with the cache.


class Member(NamedTuple):
    """One service of one process."""

    replica: str
    service: str
    machine: str
    machine_name: str
    address: str
    proof: str  # An expired token, which proves that the process has the team's key.
    is_live: bool


class Membership:
    """Registers this process's `services` in the members table, and caches that table."""

    database: Database  # The host's schema, open from `join_team` on.
    _address: str

    def __init__(self, context: ServiceContext, services: Collection[str]) -> None:
        self.machine = context.machine_id
        self._context = context
        self._services = services
        self._cache: list[Member] = []
        self._stale = asyncio.Event()
        self._next_refresh = asyncio.Event()

    async def join_team(self, address: str) -> None:
        """Registers this process at `address`, and keeps the cache current until the context stops."""
        context, self._address = self._context, address
        self.database = open_database(context.home, context.settings.database, "host")
        context.exit_stack.callback(self.database.close)
        self.database.apply_migrations("host", _MIGRATIONS)
        self.database.add_listener(_TOPIC, lambda _key: self._stale.set())
        self._require_same_key(await self.database.read(self._read_members))
        await self.database.write(self._register_services)
        self._cache = await self.database.read(self._read_members)
        context.start_periodic_task(self._refresh_cache, interval=0.02)

    async def list_members(self, service: str, *, refresh: bool = False) -> list[Member]:
        """Returns the live and dead members for `service`.

        Rereads the table if `refresh` or none is cached.
        """
        if refresh or not any(member.service == service for member in self._cache):
            self._stale.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._next_refresh.wait(), _REFRESH_TIMEOUT_SECONDS)
        return [member for member in self._cache if member.service == service]

    async def list_addresses(self, service: str, machine: str, refresh: bool) -> list[str]:
        """Returns the addresses of `service` on `machine`, or on any machine if that is empty."""
        members = [
            member
            for member in await self.list_members(service, refresh=refresh)
            if machine in ("", member.machine)
        ]
        live_members = [member for member in members if member.is_live]
        # Just after PostgreSQL restarts, no member holds its liveness lock.
        addresses = {member.address for member in live_members or members}
        return sorted(addresses, key=hash)  # String hashes differ by process, which spreads the load.

    def get_machine_name(self, machine: str) -> str:
        """Returns the display name of the machine with the id `machine`, or else that id."""
        return next((member.machine_name for member in self._cache if member.machine == machine), machine)

    async def _refresh_cache(self) -> None:
        await self._stale.wait()
        self._stale.clear()  # Before the read, so that a change during it still wakes this task.
        refreshed, self._next_refresh = self._next_refresh, asyncio.Event()
        try:
            with suppress(InterlockError):  # Keep the cache while the database is unavailable.
                self._cache = await self.database.read(self._read_members)
                own_members = [
                    member
                    for member in self._cache
                    if member.replica == self.database.replica and self._has_same_key(member)
                ]
                if len(own_members) < len(self._services):  # Removed as dead, or the key has changed.
                    await self.database.write(self._register_services)
        finally:
            refreshed.set()

    def _read_members(self, tx: Transaction) -> list[Member]:
        live_members = self.database.list_live_replicas(tx)
        rows = tx.fetch_all("SELECT * FROM members ORDER BY machine_name, machine")
        return [Member._make((*row, row[0] in live_members)) for row in rows]

    def _register_services(self, tx: Transaction) -> None:
        context, replica = self._context, self.database.replica
        members = self._read_members(tx)
        others = [member for member in members if member.is_live and member.replica != replica]
        if any(map(self._is_same_instance, others)):
            raise DatabaseUnavailableError(
                "This home, or a copy of it, is running elsewhere. Give each machine its own."
            )
        for member in members:
            # An unavailable machine keeps its rows, so that list responses can name it.
            is_gone = not member.is_live and member.service not in PER_MACHINE
            if is_gone or member.replica == replica or self._is_same_instance(member):
                tx.execute(
                    "DELETE FROM members WHERE replica = ? AND service = ?", member.replica, member.service
                )
        proof = context.tokens.issue_token(Identity(name="member", role=ROLE_MONITOR), timedelta())
        tx.execute_many(
            "INSERT INTO members VALUES (?, ?, ?, ?, ?, ?)",
            [
                (replica, service, self.machine, context.machine_name, self._address, proof)
                for service in self._services
            ],
        )
        tx.after_commit.append(lambda: self.database.notify_replicas(_TOPIC))

    def _require_same_key(self, members: list[Member]) -> None:
        live_members = [member for member in members if member.is_live]
        if live_members and not any(map(self._has_same_key, live_members)):
            message = "The team signs its tokens with another key. Copy signing.key from a member's home."
            raise RequestError(Reason.UNAUTHENTICATED, message)

    def _is_same_instance(self, member: Member) -> bool:
        """Whether `member` is a per-machine service that this process runs, with this machine's id."""
        return member.machine == self.machine and member.service in PER_MACHINE.intersection(self._services)

    def _has_same_key(self, member: Member) -> bool:
        try:
            return bool(self._context.tokens.read_identity(member.proof))
        except InterlockError:
            return False
