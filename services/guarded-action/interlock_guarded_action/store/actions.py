"""Stores actions with their jobs and plans. Every revision commits together with its event."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from interlock.errors import Reason, RequestError
from interlock.states import is_final
from interlock.v1.action_pb2 import ACTION_STATE_EXECUTING, ACTION_STATE_PENDING, EFFECT_READ, Action
from interlock.v1.executor_pb2 import Job, Plan
from interlock.v1.identity_pb2 import Identity
from interlock.v1.observation_pb2 import Event
from interlock_common.auth.acl import can_access_workspace
from interlock_common.database import Database, Transaction, format_placeholders
from interlock_common.database.outbox import Outbox
from interlock_common.rpc.idempotency import get_id_range, get_unique_match
from interlock_guarded_action.store.plan_codec import decode_plan, encode_plan
from interlock_guarded_action.store.record_sizes import add_size, remove_size

_TOPIC = "action"
_MAX_TIMESTAMP_NS = 2**63 - 1  # The `ran_until` of an open action.
# The `|| ''` makes SQLite use the index on `state`, which is far more selective than that on `requester`.
_REQUESTER_CONDITION = "requester || '' = ?"
_CALLER_CONDITION = f"{_REQUESTER_CONDITION} AND requester_role = ?"


class RevisionConflictError(Exception):
    """The optimistic lock failed: the action has a newer revision than the one that was read."""


@dataclass(frozen=True)
class ActionRecord:
    """An action and its stored metadata. `job` and `plan` are empty unless loaded with `include_plan`.

    The job is stored while the action is open, and the plan until it expires. `position` is the primary
    key, or 0 for a draft that is not yet stored.
    """

    position: int
    action: Action
    requester_role: int
    proposal_hash: bytes
    job: Job
    plan: Plan

    def is_proposed_by(self, caller: Identity) -> bool:
        """Returns whether `caller` has the name and role of the action's requester."""
        return (self.action.requester, self.requester_role) == (caller.name, caller.role)


class ActionStore:
    """Reads and writes actions, and notifies waiters. Only `ActionLifecycle` may call the write methods."""

    def __init__(self, database: Database, outbox: Outbox) -> None:
        self._database = database
        self._outbox = outbox
        self._waiters: defaultdict[str, set[asyncio.Event]] = defaultdict(set)
        database.add_listener(_TOPIC, self.notify_local_waiters)

    async def find_action(self, action_id: str, *, include_plan: bool = False) -> ActionRecord | None:
        """Returns the action with the id or id prefix `action_id`, without an access check."""
        return await self._database.read(lambda tx: find_record(tx, action_id, include_plan=include_plan))

    async def get_action(
        self, action_id: str, caller: Identity, *, include_plan: bool = False
    ) -> ActionRecord:
        """Like `find_action`, but raises NOT_FOUND unless the action exists and `caller` may access it."""
        record = await self.find_action(action_id, include_plan=include_plan)
        if record is None or not can_access_workspace(caller, record.action.workspace):
            raise RequestError(Reason.NOT_FOUND, "No action has this id. See `interlock log`.")
        return record

    def insert_action(
        self, tx: Transaction, draft: ActionRecord, revisions: Sequence[Action]
    ) -> ActionRecord:
        """Stores `draft` at the last of `revisions`, and publishes an event for each revision."""
        action = revisions[-1]
        position = tx.fetch_value(
            "INSERT INTO actions (id, workspace, requester, requester_role, session, family, kind,"
            " created_at, proposal_hash, revision, state, expires_at, has_run, ran_until, action)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING position",
            *(action.id, action.workspace, action.requester, draft.requester_role, action.session),
            *(action.family, action.kind, action.created_at.ToNanoseconds(), draft.proposal_hash),
            *_get_mutable_columns(action),
        )
        if not is_final(action):
            job = draft.job.SerializeToString()
            tx.execute("INSERT INTO jobs VALUES (?, ?, NULL, ?)", position, job, self._database.replica)
        _store_plan(tx, position, draft.plan, Plan())
        if is_final(action):
            add_size(tx, position, action.workspace)
        self._publish_revisions(tx, revisions)
        return replace(draft, position=position, action=action)

    def update_action(
        self, tx: Transaction, record: ActionRecord, revisions: Sequence[Action], plan: Plan | None = None
    ) -> ActionRecord:
        """Stores `revisions` and any new `plan`. Raises RevisionConflictError if `record` is outdated."""
        action = revisions[-1]
        if not tx.execute(
            "UPDATE actions SET revision = ?, state = ?, expires_at = ?, has_run = ?, ran_until = ?,"
            " action = ? WHERE position = ? AND revision = ?",
            *(*_get_mutable_columns(action), record.position, record.action.revision),
        ):
            raise RevisionConflictError
        if is_final(action):
            tx.execute("DELETE FROM jobs WHERE position = ?", record.position)
        elif action.state == ACTION_STATE_EXECUTING:
            self._claim_run(tx, record.position)
        if plan is not None:
            _store_plan(tx, record.position, plan, record.plan)
        if is_final(record.action) and (plan is not None or action.backup_expired):
            remove_size(tx, record.position, action.workspace)
        if (
            is_final(action)
            and not action.backup_expired
            and (plan is not None or not is_final(record.action))
        ):
            add_size(tx, record.position, action.workspace)
        self._publish_revisions(tx, revisions)
        return replace(record, action=action, plan=record.plan if plan is None else plan)

    def store_cancel_request(self, tx: Transaction, record: ActionRecord, cancelled_by: str) -> None:
        """Persists a request to cancel the run of `record`, so that it survives a restart."""
        tx.execute("UPDATE jobs SET cancelled_by = ? WHERE position = ?", cancelled_by, record.position)

    def delete_plan_and_output(self, tx: Transaction, record: ActionRecord) -> None:
        """Deletes the bulk data of `record`. The action itself stays."""
        tx.execute("DELETE FROM plans WHERE position = ?", record.position)
        tx.execute("DELETE FROM output WHERE position = ?", record.position)

    def notify_waiters(self, action_id: str) -> None:
        """Wakes the waiters for `action_id` in every replica."""
        self.notify_local_waiters(action_id)
        self._database.notify_replicas(_TOPIC, action_id)

    def notify_local_waiters(self, action_id: str | None) -> None:
        """Wakes this process's waiters for `action_id`, or for every action if it is None."""
        for waited_id in self._waiters if action_id is None else (action_id,):
            for waiter in self._waiters.get(waited_id, ()):
                waiter.set()

    @contextmanager
    def watch_action(self, action_id: str) -> Iterator[asyncio.Event]:
        """Yields an event that is set when the action or its output changes. Clear it before each read."""
        waiter = asyncio.Event()
        self._waiters[action_id].add(waiter)
        try:
            yield waiter
        finally:
            self._waiters[action_id].discard(waiter)
            if not self._waiters[action_id]:
                del self._waiters[action_id]

    async def wait_until(
        self, action_id: str, caller: Identity, predicate: Callable[[Action], bool]
    ) -> ActionRecord:
        """Returns the action with the full id `action_id` once `predicate` holds for it."""
        with self.watch_action(action_id) as changed:
            while not predicate((record := await self.get_action(action_id, caller)).action):
                await changed.wait()
                changed.clear()
            return record

    def _claim_run(self, tx: Transaction, position: int) -> None:
        """Makes this process the owner of a run. A single process owns every run already."""

    def _publish_revisions(self, tx: Transaction, revisions: Sequence[Action]) -> None:
        events = (
            Event(workspace=action.workspace, action_id=action.id, actor=action.requester, action=action)
            for action in revisions
        )
        self._outbox.add(tx, *events)


def find_record(tx: Transaction, action_id: str, *, include_plan: bool = False) -> ActionRecord | None:
    """Returns the action with the id or id prefix `action_id`. Raises AMBIGUOUS_ID if several match."""
    records = select_records(
        tx, "id >= ? AND id < ? LIMIT 2", *get_id_range(action_id), include_plan=include_plan
    )
    return get_unique_match(records, action_id, "action")


def has_action(tx: Transaction, action_id: str) -> bool:
    """Returns whether an action has the full id `action_id`."""
    return bool(tx.fetch_value("SELECT 1 FROM actions WHERE id = ?", action_id))


def has_any_action(tx: Transaction) -> bool:
    """Returns whether any action was ever stored."""
    return bool(tx.fetch_all("SELECT 1 FROM actions LIMIT 1"))


def count_pending(tx: Transaction, requester: str) -> int:
    """Returns the number of PENDING actions of `requester`, in all workspaces."""
    query = f"SELECT count(*) FROM actions WHERE state = ? AND {_REQUESTER_CONDITION}"
    return int(tx.fetch_value(query, ACTION_STATE_PENDING, requester))


def get_latest_pending_time(tx: Transaction, requester: str) -> int:
    """Returns the latest `created_at` of the PENDING actions of `requester` in nanoseconds, or 0."""
    query = "SELECT max(created_at) FROM actions WHERE state = ? AND requester = ?"
    return tx.fetch_value(query, ACTION_STATE_PENDING, requester) or 0


def get_cancel_requester(tx: Transaction, action: Action) -> str | None:
    """Returns who asked to cancel the run of `action`. Raises RevisionConflictError if it is outdated."""
    query = "SELECT cancelled_by FROM actions JOIN jobs USING (position) WHERE id = ? AND revision = ?"
    if not (rows := tx.fetch_all(query, action.id, action.revision)):
        raise RevisionConflictError
    return rows[0][0] or None


def list_by_state(
    tx: Transaction, states: Sequence[int], *, include_plan: bool = False
) -> list[ActionRecord]:
    """Returns the actions in any of `states`, in no defined order."""
    return select_records(tx, f"state IN ({format_placeholders(states)})", *states, include_plan=include_plan)


def list_overdue(tx: Transaction, states: Sequence[int], now_ns: int) -> list[ActionRecord]:
    """Returns the actions in any of `states` that expire at or before `now_ns`."""
    return select_records(
        tx, f"state IN ({format_placeholders(states)}) AND expires_at <= ?", *states, now_ns
    )


def list_unrevoked_pending(tx: Transaction) -> list[ActionRecord]:
    """Returns the PENDING actions, oldest first, except those whose requester was revoked afterwards."""
    is_revoked = "EXISTS (SELECT 1 FROM revocations WHERE name = requester AND revoked_at >= created_at)"
    return select_records(tx, f"state = ? AND NOT {is_revoked} ORDER BY position", ACTION_STATE_PENDING)


def list_executing_in_session(tx: Transaction, caller: Identity, session: str) -> list[ActionRecord]:
    """Returns the EXECUTING actions that `caller` proposed in `session`, oldest first."""
    condition = f"state = ? AND {_CALLER_CONDITION} AND session = ? ORDER BY position"
    return select_records(tx, condition, ACTION_STATE_EXECUTING, caller.name, caller.role, session)


def list_same_proposals(
    tx: Transaction, caller: Identity, proposal_hash: bytes, states: Sequence[int]
) -> list[ActionRecord]:
    """Returns the actions in any of `states` that `caller` proposed with `proposal_hash`."""
    condition = f"state IN ({format_placeholders(states)}) AND {_CALLER_CONDITION} AND proposal_hash = ?"
    return select_records(tx, condition, *states, caller.name, caller.role, proposal_hash)


def list_undelivered(tx: Transaction, caller: Identity, proposal_hash: bytes) -> list[ActionRecord]:
    """Returns the actions with an undelivered verdict that `caller` proposed with `proposal_hash`."""
    condition = f"id IN (SELECT id FROM untold) AND {_CALLER_CONDITION} AND proposal_hash = ?"
    return select_records(tx, condition, caller.name, caller.role, proposal_hash)


def list_with_plan_before(
    tx: Transaction, cutoff_ns: int, after_position: int, limit: int
) -> list[ActionRecord]:
    """Of the next `limit` actions that still have a plan, returns those created before `cutoff_ns`."""
    batch = "position IN (SELECT position FROM plans WHERE position > ? ORDER BY position LIMIT ?)"
    return select_records(
        tx, f"{batch} AND created_at < ? ORDER BY position", after_position, limit, cutoff_ns
    )


def select_records(
    tx: Transaction, condition: str, *parameters: object, include_plan: bool = False
) -> list[ActionRecord]:
    """Returns the actions that match the SQL `condition`. For use inside this package only."""
    columns, joins = "NULL, NULL", ""
    if include_plan:
        columns, joins = "job, plan", "LEFT JOIN jobs USING (position) LEFT JOIN plans USING (position)"
    query = f"SELECT position, action, requester_role, proposal_hash, {columns} FROM actions {joins}"
    return [
        ActionRecord(
            position,
            Action.FromString(action),
            role,
            proposal_hash,
            Job.FromString(job or b""),
            decode_plan(plan or b""),
        )
        for position, action, role, proposal_hash, job, plan in tx.fetch_all(
            f"{query} WHERE {condition}", *parameters
        )
    ]


def _get_mutable_columns(action: Action) -> tuple[object, ...]:
    has_run = int(action.HasField("run"))
    return (
        action.revision,
        action.state,
        action.expires_at.ToNanoseconds(),
        has_run,
        action.run.completed_at.ToNanoseconds() if is_final(action) else _MAX_TIMESTAMP_NS,
        action.SerializeToString(),
    )


def _get_changed_paths(plan: Plan) -> set[str]:
    return {touched.path for touched in plan.facts.paths if touched.effect != EFFECT_READ}


def _store_plan(tx: Transaction, position: int, plan: Plan, previous_plan: Plan) -> None:
    tx.execute(
        "INSERT INTO plans VALUES (?, ?) ON CONFLICT (position) DO UPDATE SET plan = excluded.plan",
        position,
        encode_plan(plan),
    )
    paths, previous_paths = _get_changed_paths(plan), _get_changed_paths(previous_plan)
    tx.execute_many(
        "INSERT INTO changed_paths VALUES (?, ?)", ((path, position) for path in paths - previous_paths)
    )
    if removed_paths := previous_paths - paths:
        tx.execute_many(
            "DELETE FROM changed_paths WHERE path = ? AND position = ?",
            ((path, position) for path in removed_paths),
        )
