"""Handles Approve, Reject and CancelAction. The first decision on an action wins."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from interlock.errors import InterlockError, Reason, RequestError
from interlock.states import is_final, state_name
from interlock.v1 import action_pb2 as pb
from interlock.v1.guarded_action_pb2 import (
    ApproveRequest,
    ApproveResponse,
    CancelActionRequest,
    GetProposedFileRequest,
    RejectRequest,
)
from interlock.v1.identity_pb2 import ROLE_REVIEWER, Identity
from interlock_common.database import Database, Transaction
from interlock_common.rpc.idempotency import derive_id
from interlock_guarded_action import state_machine
from interlock_guarded_action.authorization.authorizer import Authorizer
from interlock_guarded_action.authorization.grants import GrantStore
from interlock_guarded_action.authorization.preview_filter import require_proposer_or_reviewer
from interlock_guarded_action.executors.client import ExecutorClient, ResolvedExecutor
from interlock_guarded_action.executors.concealment import reveal_plan
from interlock_guarded_action.handlers.amendments import AmendmentHandler
from interlock_guarded_action.lifecycle.lifecycle import ActionLifecycle, ComputeTransition, Transition
from interlock_guarded_action.lifecycle.run_supervisor import RunSupervisor
from interlock_guarded_action.policy.active import ActivePolicy
from interlock_guarded_action.store.actions import ActionRecord, ActionStore, RevisionConflictError
from interlock_guarded_action.store.idempotency import IdempotencyRecord, make_idempotency_record

_FORCE_TIMEOUT_SECONDS = 3
_Request = ApproveRequest | RejectRequest | CancelActionRequest


@dataclass(frozen=True)
class ReviewHandler:
    """Applies decisions to waiting actions. A retry with the same request id returns the first result."""

    _database: Database
    _actions: ActionStore
    _policy: ActivePolicy
    _grants: GrantStore
    _executors: ExecutorClient
    _authorizer: Authorizer
    _lifecycle: ActionLifecycle
    _supervisor: RunSupervisor
    _amendments: AmendmentHandler

    async def approve_action(self, request: ApproveRequest, caller: Identity) -> ApproveResponse:
        """Commits the approval together with the request's grant, if any, and awaits the outcome."""
        idempotency = make_idempotency_record(request, caller)
        grant_id = derive_id(caller, request.request_id) if request.HasField("grant") else ""
        if grant_id and request.HasField("selection"):
            raise RequestError(
                Reason.INVALID_REQUEST, "A grant needs a whole approval. Omit selection or grant."
            )

        def write_key_and_grant(record: ActionRecord, tx: Transaction) -> None:
            idempotency.store_for(tx, record)
            if grant_id:
                results = self._policy.evaluate_parts(record.job, record.plan.facts)
                self._grants.insert_grant(tx, grant_id, request.grant, caller, record, results)

        async def compute_approval(record: ActionRecord) -> Transition:
            await self._require_pending(record)
            _require_digest(record.action, request.digest)
            if grant_id:  # A stale preview must fail before the grant is in force.
                await self._require_current(record)
            executor = await self._executors.resolve_executor(record.job)
            record, flagged_plan, denial = await self._lifecycle.recheck_policy(record, executor)
            if denial:
                return denial
            if request.HasField("selection"):
                transition = await self._amendments.compute_replacement(record, request, caller, executor)
            else:
                transition = self._compute_full_approval(record, caller, executor)
                transition = replace(transition, plan=transition.plan or flagged_plan)
            in_transaction = partial(write_key_and_grant, record)
            return replace(
                transition, executor=executor, depends_on_policy=True, in_transaction=in_transaction
            )

        record = await self._decide_once(request, caller, idempotency, compute_approval)
        if record.action.superseded_by:  # This is a retry, which found the original action.
            record = await self._actions.get_action(record.action.superseded_by, caller)
        action = await self._supervisor.wait_for_outcome(record, caller, request.detach)
        grant = await self._grants.find_grant(grant_id) if grant_id else None
        is_void = action.state in (pb.ACTION_STATE_PENDING, pb.ACTION_STATE_DENIED) or _is_stale(action)
        if grant and is_void:  # The files changed between the commit and the run.
            await self._grants.revoke_grant(grant.id, caller)
            grant = None
        if action.state == pb.ACTION_STATE_PENDING:
            raise _make_preview_changed_error(action)
        _raise_if_stale(action)
        return ApproveResponse(action=action, grant=grant)

    async def get_proposed_file(self, request: GetProposedFileRequest, caller: Identity) -> bytes:
        """Returns the content that a PENDING action with `request.digest` would write to `request.path`."""
        record = await self._actions.get_action(request.id, caller, include_plan=True)
        _require_undecided(record.action)
        _require_digest(record.action, request.digest)
        return await self._amendments.get_proposed_file(record, request.path)

    async def reject_action(self, request: RejectRequest, caller: Identity) -> pb.Action:
        """Rejects a PENDING action. Raises ALREADY_DECIDED in any other state."""
        idempotency = make_idempotency_record(request, caller)

        async def compute_rejection(record: ActionRecord) -> Transition:
            await self._require_pending(record)
            rejected = state_machine.reject_action(record.action, caller.name, request.comment)
            return Transition([rejected], in_transaction=partial(idempotency.store_for, record=record))

        return (await self._decide_once(request, caller, idempotency, compute_rejection)).action

    async def cancel_action(self, request: CancelActionRequest, caller: Identity) -> pb.Action:
        """Cancels a waiting action or stops its run, and returns the action once it is final."""
        if request.force and caller.role != ROLE_REVIEWER:
            raise RequestError(Reason.PERMISSION_DENIED, "Only a reviewer may force a cancellation.")
        idempotency = make_idempotency_record(request, caller)

        async def compute_cancellation(record: ActionRecord) -> Transition:
            require_proposer_or_reviewer(record, caller)
            store_key = partial(idempotency.store_for, record=record)
            if record.action.state == pb.ACTION_STATE_EXECUTING:
                return Transition(cancel_requested_by=caller.name, in_transaction=store_key)
            if record.action.state != pb.ACTION_STATE_APPROVED:
                await self._require_pending(record)
            return Transition(
                [state_machine.cancel_action(record.action, caller.name)], in_transaction=store_key
            )

        record = await self._decide_once(request, caller, idempotency, compute_cancellation)
        while not is_final(record.action):
            with suppress(RevisionConflictError):
                await self._stop_action(record, caller, request.force)
            record = await self._actions.get_action(record.action.id, caller)
        return record.action

    async def refresh_action(
        self, action_id: str, caller: Identity, *, include_plan: bool = False
    ) -> ActionRecord:
        """Loads the action. If it is PENDING and `caller` is a reviewer, replans it. This never runs it."""
        record = await self._actions.get_action(action_id, caller, include_plan=include_plan)
        if caller.role != ROLE_REVIEWER or record.action.state != pb.ACTION_STATE_PENDING:
            return record
        record = (
            record if include_plan else await self._actions.get_action(action_id, caller, include_plan=True)
        )
        if record.action.state != pb.ACTION_STATE_PENDING:
            return record
        try:
            return (await self._lifecycle.replan_action(record))[0]
        except (RevisionConflictError, InterlockError):  # Decided meanwhile, or the registry is unavailable.
            return await self._actions.get_action(action_id, caller, include_plan=include_plan)

    async def _decide_once(
        self, request: _Request, caller: Identity, idempotency: IdempotencyRecord, compute: ComputeTransition
    ) -> ActionRecord:
        """Applies `compute` to the action, or returns the action if this request has already decided it."""
        loaded: ActionRecord | None = None

        async def check_and_compute(record: ActionRecord) -> Transition:
            nonlocal loaded
            loaded, revision = record, record.action.revision
            if request.expected_revision not in (0, revision):
                message = f"The action is at revision {revision}. Get it again."
                raise RequestError(Reason.REVISION_MISMATCH, message, revision=revision)
            return await compute(record)

        try:
            return await self._lifecycle.apply_transition(request.id, caller, check_and_compute)
        except InterlockError:
            if loaded is None:
                raise
            if await self._database.read(partial(idempotency.is_stored, record=loaded)):
                return await self._actions.get_action(request.id, caller)
            if isinstance(request, ApproveRequest):
                _raise_if_stale(loaded.action)
            raise

    async def _require_pending(self, record: ActionRecord) -> None:
        _require_undecided(record.action)
        if state_machine.is_overdue(record.action):
            await self._lifecycle.commit_revision(record, state_machine.expire_action(record.action))
            raise RevisionConflictError

    def _compute_full_approval(
        self, record: ActionRecord, caller: Identity, executor: ResolvedExecutor
    ) -> Transition:
        """Approves all of `record`. This reveals a concealed plan, and fails one that can't be applied."""
        revisions = self._authorizer.approve_action(record.action, caller.name, executor)
        if not record.plan.HasField("concealment"):
            return Transition(revisions)
        plan = self._authorizer.flag_plan(record.action.workspace, reveal_plan(record.plan))
        if plan.HasField("refusal"):  # Its message may have line numbers, and every agent can list actions.
            guidance = "It can't be applied to the files as they are, and nothing was done. Ask to read them."
            revisions[1:] = [
                state_machine.fail_action(revisions[0], InterlockError(plan.refusal.reason, guidance))
            ]
        for revision in revisions:
            state_machine.copy_facts(revision, plan.facts)
        return Transition(revisions, plan)

    async def _require_current(self, record: ActionRecord) -> None:
        """Plans the pending `record` again, and raises if that changes its digest or state."""
        action = (await self._lifecycle.replan_action(record))[0].action
        if action.state != pb.ACTION_STATE_PENDING:
            raise RevisionConflictError
        if action.digest != record.action.digest:
            raise _make_preview_changed_error(action)

    async def _stop_action(self, record: ActionRecord, caller: Identity, force: bool) -> None:
        action = record.action
        if action.state in state_machine.WAITING_STATES:  # Its run became stale during the cancellation.
            await self._lifecycle.commit_revision(record, state_machine.cancel_action(action, caller.name))
            return
        await self._supervisor.stop_run(action.id, Reason.CANCELLED, caller.name)
        try:
            async with asyncio.timeout(_FORCE_TIMEOUT_SECONDS if force else None):
                await self._supervisor.wait_for_outcome(record, caller)
        except TimeoutError:
            await self._lifecycle.commit_revision(record, state_machine.interrupt_action(action, caller.name))
            await self._supervisor.abandon_run(action.id)


def _require_undecided(action: pb.Action) -> None:
    if action.state != pb.ACTION_STATE_PENDING:
        state = state_name(action.state)
        raise RequestError(Reason.ALREADY_DECIDED, f"The action is already {state}.", state=state)


def _require_digest(action: pb.Action, digest: str) -> None:
    if digest != action.digest:
        message = f"The digest doesn't match the current preview of action {action.id[:8]}. Review it again."
        raise RequestError(Reason.DIGEST_MISMATCH, message)


def _make_preview_changed_error(action: pb.Action) -> RequestError:
    message = f"The files of action {action.id[:8]} changed, and nothing was written. Review its new preview."
    return RequestError(Reason.FILE_CHANGED, message, state=state_name(action.state))


def _is_stale(action: pb.Action) -> bool:
    return action.state == pb.ACTION_STATE_FAILED and action.reason == Reason.Name(Reason.FILE_CHANGED)


def _raise_if_stale(action: pb.Action) -> None:
    if _is_stale(action):
        raise RequestError(Reason.FILE_CHANGED, action.guidance, state=state_name(action.state))
