"""Ensures that some replica supervises every run.

Two supervisors of one run are harmless: the executor gives both the same result, and only one can commit
the next revision. So a takeover needs no proof that the previous owner has stopped.
"""

from functools import partial

from interlock.errors import Reason
from interlock.rpc.server import log
from interlock_common.database import Database, Transaction
from interlock_guarded_action.lifecycle.run_supervisor import RunSupervisor, SupervisedRun
from interlock_guarded_action.store.replicated import (
    RunOwnership,
    claim_runs,
    list_run_owners,
    read_heartbeats,
)

POLL_INTERVAL_SECONDS = 0.5
# A count instead of a duration, so that neither clock skew nor a database outage causes a takeover.
_MAX_MISSED_HEARTBEATS = 10


class ReplicatedRunSupervisor(RunSupervisor):
    """Allows for other replicas that advance or cancel a run."""

    @property
    def supervised_ids(self) -> set[str]:
        """The ids of the actions that this replica supervises."""
        return set(self._runs)

    async def adopt_run(self, action_id: str) -> None:
        """Supervises the run of `action_id`, unless this replica already does."""
        if action_id not in self._runs:
            await self._load_run(action_id)

    async def _attach_run(self, action_id: str) -> SupervisedRun | None:
        """Always reloads the action, since another replica may have advanced it and then stalled."""
        return await self._load_run(action_id)

    async def _on_unsuccessful_result(self, run: SupervisedRun) -> None:
        """The cause may be a cancel request that another replica received."""
        await self._load_cancel_request(run)


class FailoverMonitor:
    """Sends this replica's heartbeat, and takes over the runs of replicas that are dead or stalled."""

    def __init__(self, database: Database, supervisor: ReplicatedRunSupervisor) -> None:
        self._database = database
        self._supervisor = supervisor
        # By replica: its last heartbeat, and the number of polls for which that hasn't changed.
        self._heartbeats: dict[str, tuple[int | None, int]] = {}

    async def poll_runs(self) -> None:
        """Reconciles the supervised runs with the database. Call it every `POLL_INTERVAL_SECONDS`."""
        supervised_ids, this_replica = self._supervisor.supervised_ids, self._database.replica
        runs, heartbeats, live_replicas = await self._database.read(self._read_cluster_state)
        for action_id in supervised_ids - {run.action_id for run in runs}:  # Another replica has ended it.
            await self._supervisor.abandon_run(action_id)

        owners = {run.owner_replica for run in runs}
        self._heartbeats = {
            owner: self._track_heartbeat(owner, heartbeats.get(owner)) for owner in owners - {this_replica}
        }
        failed_replicas = [
            owner
            for owner, (_, missed_count) in self._heartbeats.items()
            if owner not in live_replicas or missed_count >= _MAX_MISSED_HEARTBEATS
        ]
        if failed_replicas or this_replica in owners:
            await self._database.write(
                partial(claim_runs, replica=this_replica, failed_replicas=failed_replicas)
            )
        for replica in failed_replicas:
            log.info("Took over the runs of a dead or stalled replica.", extra={"replica": replica})
        for action_id, owner, cancelled_by in runs:
            if owner == this_replica or owner in failed_replicas:
                if cancelled_by:  # The replica that received the request may have died before it sent Cancel.
                    await self._supervisor.stop_run(action_id, Reason.CANCELLED, cancelled_by)
                else:
                    await self._supervisor.adopt_run(action_id)

    def _read_cluster_state(self, tx: Transaction) -> tuple[list[RunOwnership], dict[str, int], set[str]]:
        if runs := list_run_owners(tx):
            return runs, read_heartbeats(tx), self._database.list_live_replicas(tx)
        return [], {}, set()

    def _track_heartbeat(self, replica: str, heartbeat: int | None) -> tuple[int | None, int]:
        previous_heartbeat, missed_count = self._heartbeats.get(replica, (heartbeat, 0))
        return heartbeat, missed_count + 1 if heartbeat == previous_heartbeat else 0
