"""Stores intents and enforces them on changes."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from datetime import timedelta

from google.protobuf.duration_pb2 import Duration

from interlock.errors import Reason, RequestError
from interlock.units import to_nanoseconds
from interlock.v1 import intent_pb2 as pb
from interlock.v1.change_set_pb2 import Change
from interlock.v1.executor_pb2 import Job
from interlock.v1.identity_pb2 import ROLE_AGENT, ROLE_REVIEWER, Identity
from interlock.v1.observation_pb2 import Event
from interlock_common.auth.acl import can_access_workspace
from interlock_common.database import Database, Transaction
from interlock_common.database.outbox import Outbox
from interlock_common.rpc.idempotency import check_same_request, get_unique_match
from interlock_common.tracer.trace import BlockedWrite
from interlock_common.workspace import paths
from interlock_file_mutation.fs.node import DIRECTORY
from interlock_file_mutation.intents.active_intent import ActiveIntent, get_path_key
from interlock_file_mutation.intents.blocked_writes import build_blocked_write_report

_DEFAULT_TTL = timedelta(minutes=10)
_MAX_TTL = timedelta(days=1)
_MAX_INTENTS_PER_HOLDER = 1000
_MIN_ID_PREFIX_LENGTH = 4


class IntentStore:
    """All intents and delivery locks, in memory and in the database. Each change emits an event."""

    def __init__(self, database: Database, outbox: Outbox) -> None:
        self._database = database
        self._outbox = outbox
        self._write_lock = asyncio.Lock()
        with database.open_snapshot() as tx:
            rows = tx.fetch_all("SELECT id, intent, holder_role FROM intents")
        # Copy-on-write, because worker threads read it.
        self._intents_by_id = {
            intent_id: ActiveIntent(pb.Intent.FromString(intent), role) for intent_id, intent, role in rows
        }

    def check_changes(self, job: Job, changes: Sequence[Change]) -> None:
        """Raises INTENT_CONFLICT if `changes` violate another session's intent, unless a reviewer requested
        `job`.
        """
        if job.requester.role != ROLE_REVIEWER:
            for error in self.iter_conflicts(job, changes):
                raise error

    def iter_conflicts(self, job: Job, changes: Sequence[Change]) -> Iterator[RequestError]:
        """Yields an error for each intent that `changes` violate, naming the first conflicting path."""
        active_intents = list(
            self._iter_other_sessions(job.place.workspace.name, job.requester, job.proposal.session)
        )
        first_change_indexes: dict[str, int] = {}  # The index of the first change at or under each path.
        # A path that ends up as a non-directory blocks every path under it.
        first_blocking_indexes: dict[str, int] = {}
        for index, change in enumerate(changes if active_intents else ()):
            key = get_path_key(change.path)
            for prefix in (key, *paths.iter_ancestors(key)):
                first_change_indexes.setdefault(prefix, index)
            if change.after.kind != DIRECTORY and not change.implied:
                first_blocking_indexes.setdefault(key, index)
        for active in active_intents:
            conflict_indexes = [
                first_change_indexes[prefix] for prefix in active.prefixes if prefix in first_change_indexes
            ]
            conflict_indexes += [
                first_blocking_indexes[ancestor]
                for ancestor in active.ancestors
                if ancestor in first_blocking_indexes
            ]
            if conflict_indexes:
                yield active.make_conflict_error(changes[min(conflict_indexes)].path)

    def report_blocked_writes(self, tx: Transaction, job: Job, blocked_writes: Iterable[BlockedWrite]) -> str:
        """Emits the events for the `blocked_writes` of `job`, and returns the sentences for its summary."""
        report = build_blocked_write_report(job, blocked_writes)
        if report.events:
            self._outbox.add(tx, *report.events)
        return report.summary

    def list_visible(self, caller: Identity) -> list[pb.Intent]:
        """Returns the unexpired intents in the workspaces that `caller` may access."""
        return [active.intent for active in self._iter_visible(caller)]

    def list_excluding(self, caller: Identity, session: str) -> list[ActiveIntent]:
        """Returns the unexpired intents of all workspaces that exclude `caller` in `session`."""
        return [active for active in self._iter_unexpired() if not active.allows_session(caller, session)]

    async def claim_paths(
        self, intent: pb.Intent, ttl: Duration, caller: Identity, override: bool
    ) -> pb.Intent:
        """Stores `intent` for `ttl`, idempotently by its id.

        With `override`, a reviewer ends conflicting intents.
        """
        if override and caller.role != ROLE_REVIEWER:
            raise RequestError(Reason.PERMISSION_DENIED, "Only a reviewer may override an intent.")
        requested = ActiveIntent(_copy_with_ttl(intent, ttl), caller.role)
        async with self._write_lock:
            if (existing := self._intents_by_id.get(intent.id)) and existing.remaining_seconds > 0:
                check_same_request(existing.request_fingerprint, requested.request_fingerprint, "claim")
                return existing.intent
            if sum(active.is_held_by(caller) for active in self._iter_unexpired()) >= _MAX_INTENTS_PER_HOLDER:
                message = (
                    f"You hold {_MAX_INTENTS_PER_HOLDER:,} intents, which is the limit. Release an intent "
                    "first."
                )
                raise RequestError(Reason.LIMIT_EXCEEDED, message, limit="intents")
            override_steps = []
            for active in self._iter_other_sessions(intent.workspace, caller, intent.session):
                if overlap := (active.prefixes & (requested.prefixes | requested.ancestors)) | (
                    active.ancestors & requested.prefixes
                ):
                    if active.is_delivery_lock or not override:
                        raise active.make_conflict_error(min(overlap) or ".")
                    override_steps.append((active, pb.INTENT_STEP_OVERRIDDEN))
            await self._commit_steps([*override_steps, (requested, pb.INTENT_STEP_CLAIMED)], caller.name)
        return requested.intent

    async def renew_intent(self, intent_id: str, ttl: Duration, caller: Identity) -> pb.Intent:
        """Makes the intent with the id prefix `intent_id` expire after `ttl`. Only its holder may."""
        async with self._write_lock:
            active = self._find_by_prefix(intent_id, caller)
            if not active:
                raise RequestError(
                    Reason.NOT_FOUND, f"The intent {intent_id[:8]} has ended. Claim the paths again."
                )
            if active.is_delivery_lock:
                raise active.make_conflict_error()
            if not active.is_held_by(caller):
                raise RequestError(
                    Reason.PERMISSION_DENIED, f"Only its holder may renew the intent {intent_id[:8]}."
                )
            renewed = ActiveIntent(_copy_with_ttl(active.intent, ttl), active.holder_role)
            await self._commit_steps([(renewed, pb.INTENT_STEP_RENEWED)], caller.name)
        return renewed.intent

    async def release(self, intent_id: str, caller: Identity) -> pb.Intent | None:
        """Ends and returns the intent with the id prefix `intent_id`, or returns None if there is none."""
        async with self._write_lock:
            active = self._find_by_prefix(intent_id, caller)
            if not active:
                return None
            if active.is_delivery_lock:
                raise active.make_conflict_error()
            if not (active.is_held_by(caller) or caller.role == ROLE_REVIEWER):
                raise RequestError(
                    Reason.PERMISSION_DENIED,
                    f"Only its holder or a reviewer may end the intent {intent_id[:8]}.",
                )
            step = pb.INTENT_STEP_RELEASED if active.is_held_by(caller) else pb.INTENT_STEP_OVERRIDDEN
            await self._commit_steps([(active, step)], caller.name)
        return active.intent

    async def close_session(self, session: str, caller: Identity) -> list[pb.Intent]:
        """Ends and returns the intents of `caller` in `session`, except delivery locks."""
        async with self._write_lock:
            session_intents = [
                active
                for active in self._iter_visible(caller)
                if active.allows_session(caller, session) and not active.is_delivery_lock
            ]
            await self._commit_steps(
                [(active, pb.INTENT_STEP_RELEASED) for active in session_intents], caller.name
            )
        return [active.intent for active in session_intents]

    def list_delivery_locks(self) -> list[ActiveIntent]:
        """Returns the intents that are delivery locks."""
        return [active for active in self._intents_by_id.values() if active.is_delivery_lock]

    async def acquire_delivery_lock(
        self, intent: pb.Intent, check_no_running_changes: Callable[[], Awaitable[None]]
    ) -> None:
        """Stores the delivery lock `intent`, unless another holder has an intent in its workspace or
        `check_no_running_changes` raises.
        """
        lock = ActiveIntent(intent, ROLE_AGENT)
        async with self._write_lock:
            for active in self._iter_unexpired():
                if active.intent.workspace == intent.workspace and active.intent.holder != intent.holder:
                    raise active.make_conflict_error(active.intent.paths[0])
            previous_intents = self._intents_by_id
            self._intents_by_id = previous_intents | {
                intent.id: lock
            }  # Set first, so that no run starts after the check.
            try:
                await check_no_running_changes()
                await self._commit_steps([(lock, pb.INTENT_STEP_CLAIMED)], "")
            except BaseException:
                self._intents_by_id = previous_intents
                raise

    async def release_delivery_lock(self, delivery_id: str) -> None:
        """Ends the lock of `delivery_id` and every other intent of its holder."""
        async with self._write_lock:
            holders = {
                lock.intent.holder
                for lock in self.list_delivery_locks()
                if lock.intent.delivery_id == delivery_id
            }
            ended = [
                active
                for active in self._iter_unexpired()
                if active.intent.holder in holders and active.holder_role == ROLE_AGENT
            ]
            await self._commit_steps([(active, pb.INTENT_STEP_RELEASED) for active in ended], "")

    async def expire_overdue(self) -> None:
        """Deletes expired intents and emits their events. They stopped blocking changes when they expired."""
        async with self._write_lock:
            overdue = [active for active in self._intents_by_id.values() if active.remaining_seconds <= 0]
            await self._commit_steps([(active, pb.INTENT_STEP_EXPIRED) for active in overdue], "")

    def _iter_unexpired(self) -> Iterable[ActiveIntent]:
        return (active for active in self._intents_by_id.values() if active.remaining_seconds > 0)

    def _iter_visible(self, caller: Identity) -> Iterable[ActiveIntent]:
        return (
            active
            for active in self._iter_unexpired()
            if can_access_workspace(caller, active.intent.workspace)
        )

    def _iter_other_sessions(self, workspace: str, caller: Identity, session: str) -> Iterator[ActiveIntent]:
        for active in self._iter_unexpired():
            if active.intent.workspace == workspace and not active.allows_session(caller, session):
                yield active

    def _find_by_prefix(self, intent_id: str, caller: Identity) -> ActiveIntent | None:
        if len(intent_id) < _MIN_ID_PREFIX_LENGTH:
            raise RequestError(
                Reason.INVALID_REQUEST,
                f"An intent id prefix must have at least {_MIN_ID_PREFIX_LENGTH} characters.",
            )
        matches = [
            active for active in self._iter_visible(caller) if active.intent.id.startswith(intent_id.lower())
        ]
        return get_unique_match(matches, intent_id, "intent")

    async def _commit_steps(
        self, steps: Sequence[tuple[ActiveIntent, pb.IntentStep.ValueType]], actor: str
    ) -> None:
        if not steps:
            return
        retained = {
            active.intent.id: active
            for active, step in steps
            if step in (pb.INTENT_STEP_CLAIMED, pb.INTENT_STEP_RENEWED)
        }

        def write_steps(tx: Transaction) -> None:
            for active, step in steps:
                intent = active.intent
                tx.execute("DELETE FROM intents WHERE id = ?", intent.id)
                if intent.id in retained:
                    tx.execute(
                        "INSERT INTO intents VALUES (?, ?, ?)",
                        intent.id,
                        active.holder_role,
                        intent.SerializeToString(),
                    )
                update = pb.IntentUpdate(intent=intent, step=step)
                self._outbox.add(
                    tx, Event(workspace=intent.workspace, actor=actor or intent.holder, intent=update)
                )

        await self._database.write(write_steps)
        changed_ids = {active.intent.id for active, _ in steps}
        self._intents_by_id = {
            intent_id: active
            for intent_id, active in self._intents_by_id.items()
            if intent_id not in changed_ids
        } | retained


def _copy_with_ttl(intent: pb.Intent, ttl: Duration) -> pb.Intent:
    ttl_ns = ttl.ToNanoseconds() or to_nanoseconds(_DEFAULT_TTL)
    if not 0 < ttl_ns <= to_nanoseconds(_MAX_TTL):
        raise RequestError(Reason.INVALID_REQUEST, "An intent's `ttl` must be positive and at most 1 day.")
    result = pb.Intent()
    result.CopyFrom(intent)
    result.expires_at.FromNanoseconds(time.time_ns() + ttl_ns)
    return result
