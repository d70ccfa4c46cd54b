"""The stores' variants for tables that several replicas write, and the ownership of runs."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, NoReturn

from interlock.errors import InterlockError
from interlock.v1.action_pb2 import ACTION_STATE_EXECUTING
from interlock.v1.executor_pb2 import Output
from interlock_common.database import Database, Transaction, format_placeholders
from interlock_guarded_action.store.actions import ActionStore, RevisionConflictError
from interlock_guarded_action.store.output import OutputStore, get_output_size
from interlock_guarded_action.store.policy_state import PolicyStateCache, read_version

_POLICY_STATE_TOPIC = "standing"  # Replicas of earlier releases use this name.


class ReplicatedActionStore(ActionStore):
    """Records which replica owns each run."""

    def _claim_run(self, tx: Transaction, position: int) -> None:
        tx.execute("UPDATE jobs SET follower = ? WHERE position = ?", self._database.replica, position)


class ReplicatedOutputStore(OutputStore):
    """Allows for a second supervisor of the run, which may have stored more output or ended the run."""

    def _get_unstored_data(self, tx: Transaction, position: int, output: Output) -> bytes:
        if not tx.fetch_value("SELECT 1 FROM jobs WHERE position = ?", position):
            raise RevisionConflictError
        return output.data[max(0, get_output_size(tx, position) - output.offset) :]


class ReplicatedPolicyStateCache(PolicyStateCache):
    """Reads the latest version from the database, and notifies the other replicas of its own changes."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._changed = asyncio.Event()
        database.add_listener(_POLICY_STATE_TOPIC, lambda _key: self._changed.set())

    async def watch_changes(self) -> NoReturn:
        """Refreshes on each notification, so that a revocation ends a stream even if no request arrives."""
        while True:
            await self._changed.wait()
            self._changed.clear()
            with suppress(InterlockError):  # The database notifies its listeners after it reconnects.
                await self.refresh_parts()

    async def _fetch_latest_version(self) -> bytes:
        return await self._database.read(read_version)

    def _get_latest_version(self, tx: Transaction) -> bytes:
        return read_version(tx)

    def _on_version_committed(self, version: bytes) -> None:
        self._database.notify_replicas(_POLICY_STATE_TOPIC)


class RunOwnership(NamedTuple):
    """An EXECUTING action, the replica that supervises it, and who asked to cancel it, if anyone."""

    action_id: str
    owner_replica: str
    cancelled_by: str | None


def list_run_owners(tx: Transaction) -> list[RunOwnership]:
    """Returns one entry for each EXECUTING action."""
    query = "SELECT id, follower, cancelled_by FROM actions JOIN jobs USING (position) WHERE state = ?"
    return [RunOwnership(*row) for row in tx.fetch_all(query, ACTION_STATE_EXECUTING)]


def read_heartbeats(tx: Transaction) -> dict[str, int]:
    """Returns the heartbeat counter of each replica."""
    return dict(tx.fetch_all("SELECT replica, beat FROM followers"))


def claim_runs(tx: Transaction, replica: str, failed_replicas: Sequence[str]) -> None:
    """Increments the heartbeat of `replica`, and makes it the owner of the runs of `failed_replicas`."""
    tx.execute(
        "INSERT INTO followers VALUES (?, 0) ON CONFLICT (replica) DO UPDATE SET beat = followers.beat + 1",
        replica,
    )
    if failed_replicas:
        query = f"UPDATE jobs SET follower = ? WHERE follower IN ({format_placeholders(failed_replicas)})"
        tx.execute(query, replica, *failed_replicas)
        tx.execute("DELETE FROM followers WHERE replica NOT IN (SELECT follower FROM jobs)")
