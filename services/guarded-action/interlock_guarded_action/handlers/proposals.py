"""Handles Propose: validates and plans a proposal, and creates its action."""

from contextlib import suppress
from dataclasses import dataclass

from interlock.errors import InterlockError, Reason, RequestError
from interlock.traceparent import normalize_traceparent
from interlock.v1 import action_pb2 as pb
from interlock.v1.executor_pb2 import Job, Plan
from interlock.v1.guarded_action_pb2 import ProposeRequest, ProposeResponse
from interlock.v1.identity_pb2 import ROLE_AGENT, ROLE_REVIEWER, Identity
from interlock.v1.observation_pb2 import Event
from interlock.v1.proposal_pb2 import Proposal
from interlock_common.auth.tokens import check_name
from interlock_common.database import Database
from interlock_common.database.outbox import Outbox
from interlock_common.rpc.idempotency import (
    check_session,
    derive_id,
    hash_message,
    make_reused_id_error,
    to_label,
)
from interlock_guarded_action.authorization.authorizer import Authorizer
from interlock_guarded_action.authorization.preview_filter import (
    filter_error,
    filter_preview,
    restore_withheld_facts,
)
from interlock_guarded_action.executors.client import ExecutorClient, ResolvedExecutor
from interlock_guarded_action.lifecycle.lifecycle import ActionLifecycle
from interlock_guarded_action.lifecycle.run_supervisor import RunSupervisor
from interlock_guarded_action.policy.active import ActivePolicy
from interlock_guarded_action.store.actions import ActionRecord, ActionStore
from interlock_guarded_action.store.idempotency import make_duplicate_error


@dataclass(frozen=True)
class ProposalHandler:
    """Creates at most one action for each request id, and publishes an event for a refused proposal."""

    _database: Database
    _outbox: Outbox
    _actions: ActionStore
    _policy: ActivePolicy
    _executors: ExecutorClient
    _authorizer: Authorizer
    _lifecycle: ActionLifecycle
    _supervisor: RunSupervisor
    _max_request_bytes: int

    async def propose_action(self, request: ProposeRequest, caller: Identity) -> ProposeResponse:
        """Returns the action once it is final or waiting. With `request.validate_only`, stores nothing."""
        job = Job(proposal=request.proposal, requester=caller)
        refusal_event = Event(actor=caller.name)
        try:
            if not request.validate_only:
                job.action_id = derive_id(caller, request.request_id)
            self._validate_request(request)
            if job.proposal.HasField("burst"):
                _attribute_burst(job, caller)
            job.place.CopyFrom(await self._executors.locate_workspace(job.proposal.workspace, caller))
            refusal_event.workspace = job.place.workspace.name
            executor = await self._executors.resolve_executor(job)
            refusal_event.refusal.family, refusal_event.refusal.kind = job.proposal.family, job.proposal.kind
            job, plan = await self._executors.plan_job(job, executor)
            if plan.done_by:
                if await self._actions.find_action(job.action_id):
                    raise make_duplicate_error()
                record = await self._actions.get_action(plan.done_by, caller)
                return ProposeResponse(
                    action=await self._supervisor.wait_for_outcome(record, caller, request.detach)
                )
            if request.digest not in (
                "",
                self._authorizer.compute_digest(job.place.workspace.name, "", plan),
            ):
                message = "The proposal's plan no longer matches the digest of its preview. Preview it again."
                raise RequestError(Reason.DIGEST_MISMATCH, message)
            if request.digest and not plan.HasField("concealment"):
                plan.pinned = plan.digest  # The caller previewed only this plan, so no other may run.
            draft = make_draft(job, plan, executor.version)
            draft.action.traceparent = normalize_traceparent(request.traceparent)
            if request.validate_only:
                return self._preview_draft(draft, executor, caller)
            record = await self._lifecycle.create_action(draft, executor)
        except InterlockError as error:
            # A retry is planned like a new request, which saves a lookup on every other call. It is
            # likely to fail, since the first request has changed the files.
            existing = await self._actions.find_action(job.action_id)
            if existing and existing.proposal_hash == hash_proposal(job.proposal):
                return ProposeResponse(
                    action=await self._supervisor.wait_for_outcome(existing, caller, request.detach)
                )
            public_error = (
                make_reused_id_error("proposal") if existing else filter_error(self._policy, job, error)
            )
            if not request.validate_only:
                refusal_event.refusal.traceparent = normalize_traceparent(request.traceparent)
                refusal_event.refusal.reason = public_error.reason
                with suppress(InterlockError):  # A storage error must not mask `public_error`.
                    await self._database.write(lambda tx: self._outbox.add(tx, refusal_event))
            raise public_error from None
        action = await self._supervisor.wait_for_outcome(record, caller, request.detach)
        if not request.with_preview or action.digest != record.action.digest:
            return ProposeResponse(action=action)
        return ProposeResponse(
            action=action, preview=filter_preview(self._policy, action, record.plan, caller)
        )

    def _validate_request(self, request: ProposeRequest) -> None:
        if request.ByteSize() > self._max_request_bytes:
            message = f"The request is over the limit request_bytes ({self._max_request_bytes:,}). Split it."
            raise RequestError(Reason.LIMIT_EXCEEDED, message, limit="request_bytes")
        check_session(request.proposal.session)

    def _preview_draft(
        self, draft: ActionRecord, executor: ResolvedExecutor, caller: Identity
    ) -> ProposeResponse:
        (action, *_), plan = self._authorizer.evaluate_policy(draft.action, draft.job, draft.plan, executor)
        preview = filter_preview(self._policy, action, plan, caller)
        return ProposeResponse(
            action=restore_withheld_facts(self._policy, action, plan, caller), preview=preview
        )


def _attribute_burst(job: Job, caller: Identity) -> None:
    """Makes the burst's agent the requester of `job`, and `caller` its reviewer."""
    proposal = job.proposal
    if caller.role != ROLE_REVIEWER:
        raise RequestError(Reason.PERMISSION_DENIED, "Only a reviewer may record a burst.")
    if (proposal.family, proposal.kind) != ("terminal", "run") or proposal.delegated:
        raise RequestError(Reason.INVALID_REQUEST, "A burst must be a terminal.run that is not delegated.")
    check_name(proposal.burst.agent)
    proposal.burst.reviewer = caller.name
    job.requester.CopyFrom(Identity(name=proposal.burst.agent, role=ROLE_AGENT))


def make_draft(job: Job, plan: Plan, executor_version: str) -> ActionRecord:
    """Returns the record of a new action, which has no verdict and is not stored."""
    proposal = job.proposal
    action = pb.Action(
        id=job.action_id,
        workspace=job.place.workspace.name,
        family=proposal.family,
        kind=proposal.kind,
        title=to_label(proposal.title),
        requester=job.requester.name,
        session=proposal.session,
        branch=to_label(proposal.branch),
        delegated=proposal.delegated,
        executor_version=executor_version,
    )
    action.created_at.GetCurrentTime()
    return ActionRecord(0, action, job.requester.role, hash_proposal(job.proposal), job, plan)


def hash_proposal(proposal: Proposal) -> bytes:
    """Returns the hash by which a retry of `proposal` is recognized."""
    has_unstable_title = proposal.delegated and proposal.title  # A model rewords the title when it retries.
    return hash_message(proposal, "title") if has_unstable_title else hash_message(proposal)
