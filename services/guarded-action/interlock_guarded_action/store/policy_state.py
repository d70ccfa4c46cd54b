"""A versioned cache of the state that verdicts depend on: the policy, grants, the freeze and revocations."""

import asyncio
import os
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from interlock_common.database import Database, Transaction

T = TypeVar("T")
_VERSION_KEY = "edition"


class StalePolicyError(Exception):
    """The policy state changed between a verdict and its commit. Refresh the cache and evaluate again."""


class PolicyStateCache:
    """Keeps each registered part in memory. Every change creates a new version, which a commit can require.

    This class is for a process that is the only writer, and so knows the latest version without a query.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._parts: list[tuple[Callable[[Transaction], Any], Callable[[Any], object]]] = []
        self._loaded_version: bytes | None = None
        with database.open_snapshot() as tx:
            self._committed_version = read_version(tx)
        self._refresh_lock = asyncio.Lock()

    def register_part(self, read: Callable[[Transaction], T], on_loaded: Callable[[T], object]) -> None:
        """Calls `on_loaded` on the event loop with the result of `read`, for each version that is loaded."""
        self._parts.append((read, on_loaded))

    def load_key(self, name: str) -> bytes:
        """Returns the random key `name`, which all replicas share. Creates it if it doesn't exist."""

        def create_key(tx: Transaction) -> bytes:
            tx.execute("INSERT INTO switches VALUES (?, ?) ON CONFLICT DO NOTHING", name, os.urandom(32))
            return get_state_value(tx, name)

        with self._database.open_snapshot() as tx:
            key = get_state_value(tx, name)
        return key or self._database.commit(create_key)

    def invalidate_version(self, tx: Transaction) -> None:
        """Stores a new version. Call it in every transaction that changes a registered part."""
        version = os.urandom(16)
        set_state_value(tx, _VERSION_KEY, version)
        tx.after_commit.append(partial(self._on_version_committed, version))

    async def refresh_parts(self) -> None:
        """Returns once the cache holds every change that was committed before the call."""
        latest_version = await self._fetch_latest_version()
        if latest_version == self._loaded_version:
            return
        async with self._refresh_lock:
            if latest_version != self._loaded_version:
                version, values = await self._database.read(self._read_parts)
                self._loaded_version = None
                for (_, on_loaded), value in zip(self._parts, values, strict=True):
                    on_loaded(value)
                self._loaded_version = version

    def make_version_check(self) -> Callable[[Transaction], None]:
        """Returns a check that raises StalePolicyError unless the version loaded now is still the latest."""
        expected_version = self._loaded_version

        def check_version(tx: Transaction) -> None:
            if expected_version != self._get_latest_version(tx):
                raise StalePolicyError

        return check_version

    async def _fetch_latest_version(self) -> bytes:
        return self._committed_version

    def _get_latest_version(self, tx: Transaction) -> bytes:
        return self._committed_version

    def _on_version_committed(self, version: bytes) -> None:
        self._committed_version = version

    def _read_parts(self, tx: Transaction) -> tuple[bytes, list[Any]]:
        return read_version(tx), [read(tx) for read, _ in self._parts]


def get_state_value(tx: Transaction, name: str) -> bytes:
    """Returns the value of `name` in the key-value table, or b"" if it is unset."""
    return tx.fetch_value("SELECT value FROM switches WHERE name = ?", name) or b""


def set_state_value(tx: Transaction, name: str, value: bytes) -> None:
    """Inserts or replaces `name` in the key-value table."""
    query = "INSERT INTO switches VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
    tx.execute(query, name, value)


def read_version(tx: Transaction) -> bytes:
    """Returns the stored version of the policy state. Versions are random, so they have no order."""
    return get_state_value(tx, _VERSION_KEY)
