"""Partial and amended approvals, in which a new action supersedes the original."""

import os
from dataclasses import dataclass

from interlock.errors import InterlockError, Reason, RequestError
from interlock.v1 import action_pb2 as pb
from interlock.v1.executor_pb2 import Job
from interlock.v1.guarded_action_pb2 import ApproveRequest
from interlock.v1.identity_pb2 import Identity
from interlock_guarded_action.authorization.authorizer import Authorizer
from interlock_guarded_action.executors.client import ExecutorClient, ResolvedExecutor
from interlock_guarded_action.handlers.proposals import make_draft
from interlock_guarded_action.lifecycle.lifecycle import Transition
from interlock_guarded_action.lifecycle.replan import to_stale_error
from interlock_guarded_action.state_machine import advance_state
from interlock_guarded_action.store.actions import ActionRecord


@dataclass(frozen=True)
class AmendmentHandler:
    """Plans a reviewer's selection from a pending action."""

    _executors: ExecutorClient
    _authorizer: Authorizer

    async def get_proposed_file(self, record: ActionRecord, path: str) -> bytes:
        """Returns the content that `record` would write to `path`, for a reviewer to amend."""
        job = Job(content_of=path)
        job.MergeFrom(record.job)
        short_id = record.action.id[:8]
        if record.plan.divisible:
            try:
                _, plan = await self._executors.plan_job(job, await self._executors.resolve_executor(job))
            except InterlockError as error:
                raise to_stale_error(error) from None
            if plan.digest != record.plan.digest:
                message = f"The files of action {short_id} changed after the preview. Review it again."
                raise RequestError(Reason.FILE_CHANGED, message)
            if plan.HasField("content"):
                return plan.content
        message = f"Action {short_id} writes no file at that path that can be amended."
        raise RequestError(Reason.INVALID_REQUEST, message)

    async def compute_replacement(
        self, record: ActionRecord, request: ApproveRequest, caller: Identity, executor: ResolvedExecutor
    ) -> Transition:
        """Returns the transition that supersedes `record` with an approved action for `request.selection`.

        The new action has the original's requester, and `caller` as its reviewer.
        """
        original = record.action
        if not record.plan.divisible:
            raise RequestError(Reason.INVALID_REQUEST, "This action can only be approved or rejected whole.")
        if not executor.can_run(original.executor_version):
            message = f"The executor that planned action {original.id[:8]} is not ready."
            raise RequestError(Reason.EXECUTOR_NOT_READY, message)
        job = Job()
        job.CopyFrom(record.job)
        job.action_id, job.selected_from = os.urandom(16).hex(), record.plan.digest
        job.selection.CopyFrom(request.selection)
        try:
            job, plan = await self._executors.plan_job(job, executor)
        except InterlockError as error:
            raise to_stale_error(error) from None

        draft = make_draft(job, self._authorizer.flag_plan(original.workspace, plan), executor.version)
        draft.action.supersedes, draft.action.traceparent = original.id, original.traceparent
        draft.action.verdict.rule = original.verdict.rule
        draft.action.verdict.offline = original.verdict.offline
        revisions = self._authorizer.approve_action(draft.action, caller.name, executor)
        for revision in revisions:
            self._authorizer.attach_plan(revision, draft.plan)
        guidance = (
            f"A reviewer accepted only part of it, or amended it. {job.action_id} holds what was applied."
        )
        superseded = advance_state(original, pb.ACTION_STATE_SUPERSEDED, request.comment, guidance)
        superseded.superseded_by = job.action_id
        superseded.verdict.CopyFrom(revisions[0].verdict)
        return Transition([superseded], replacement=(draft, revisions))
