"""Handles Propose, StartAction and EndAction for delegated actions, which their proposer performs."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from interlock.errors import Reason, RequestError
from interlock.states import is_final, state_name
from interlock.v1 import action_pb2 as pb
from interlock.v1.delegation_pb2 import Report, ToolCall
from interlock.v1.guarded_action_pb2 import (
    EndActionRequest,
    ProposeRequest,
    ProposeResponse,
    StartActionRequest,
)
from interlock.v1.identity_pb2 import Identity
from interlock_common.auth.acl import can_access_workspace
from interlock_common.database import Database, Transaction
from interlock_common.redaction import redact_text
from interlock_guarded_action import state_machine
from interlock_guarded_action.authorization.freeze import FreezeState
from interlock_guarded_action.executors.client import ExecutorClient
from interlock_guarded_action.handlers.proposals import ProposalHandler, hash_proposal
from interlock_guarded_action.lifecycle.lifecycle import ActionLifecycle, Transition
from interlock_guarded_action.lifecycle.run_supervisor import RunSupervisor
from interlock_guarded_action.store import background_tasks
from interlock_guarded_action.store.actions import (
    ActionRecord,
    ActionStore,
    RevisionConflictError,
    list_executing_in_session,
    list_same_proposals,
    list_undelivered,
)
from interlock_guarded_action.store.idempotency import IdempotencyRecord, make_idempotency_record
from interlock_guarded_action.store.undelivered_verdicts import mark_delivered, mark_undelivered

_MAX_CALL_ID_BYTES = 200
_STARTED_STATES = (pb.ACTION_STATE_EXECUTING, pb.ACTION_STATE_EXECUTED)


class _NotApprovedError(Exception):
    """The action left APPROVED before this request could start it."""


@dataclass(frozen=True)
class DelegationHandler:
    """Matches an agent's tool calls to their actions, and starts and ends the runs."""

    _database: Database
    _actions: ActionStore
    _freeze: FreezeState
    _executors: ExecutorClient
    _lifecycle: ActionLifecycle
    _supervisor: RunSupervisor
    _proposals: ProposalHandler

    async def propose_action(self, request: ProposeRequest, caller: Identity) -> ProposeResponse:
        """Creates an action, unless the same proposal is waiting or has an undelivered rejection."""
        proposal_hash = hash_proposal(request.proposal)

        def list_existing(tx: Transaction) -> list[ActionRecord]:
            waiting = list_same_proposals(tx, caller, proposal_hash, state_machine.WAITING_STATES)
            undelivered = list_undelivered(tx, caller, proposal_hash)
            return waiting + [
                record for record in undelivered if record.action.state == pb.ACTION_STATE_REJECTED
            ]

        if not (request.request_id or request.validate_only):
            for record in await self._database.read(list_existing):
                action = record.action
                if can_access_workspace(caller, action.workspace) and not state_machine.is_overdue(action):
                    return ProposeResponse(action=action)
        response = await self._proposals.propose_action(request, caller)
        if response.action.state == pb.ACTION_STATE_PENDING and not request.validate_only:
            await self._database.write(lambda tx: mark_undelivered(tx, response.action.id))
        return response

    async def start_action(self, request: StartActionRequest, caller: Identity) -> pb.Action:
        """Returns the action once `caller` may perform it, or as soon as it is PENDING or final."""
        record = await self._actions.get_action(request.id, caller)
        if not (record.action.delegated and record.is_proposed_by(caller)):
            raise RequestError(Reason.PERMISSION_DENIED, "Only a delegated action's proposer may start it.")
        call = request.call
        if not call.id or any(len(name.encode()) > _MAX_CALL_ID_BYTES for name in (call.id, call.thread)):
            raise RequestError(
                Reason.INVALID_REQUEST, f"The call needs an id of up to {_MAX_CALL_ID_BYTES} bytes."
            )
        call = ToolCall(id=redact_text(call.id), thread=redact_text(call.thread), alone=call.alone)
        action_id = record.action.id
        # End the thread's earlier calls even if this one must wait, or they would capture the user's edits.
        finished_ids = [
            other.id
            for other in await self._list_started(record.action.session, caller)
            if other.run.call.alone and other.run.call.thread == call.thread and other.id != action_id
        ]
        await self._end_runs(dict.fromkeys(finished_ids), caller)

        timeout_seconds = request.timeout.ToNanoseconds() / 1e9 if request.HasField("timeout") else None
        idempotency = make_idempotency_record(request, caller)
        while True:
            record = await self._actions.get_action(action_id, caller)
            action = record.action
            if action.state == pb.ACTION_STATE_PENDING:
                return action
            if action.state in _STARTED_STATES:
                if not await self._database.read(
                    partial(_bind_to_run(idempotency, action).is_stored, record=record)
                ):
                    message = f"Another call has started action {action_id[:8]}. Propose it again."
                    raise RequestError(Reason.ALREADY_DECIDED, message, state=state_name(action.state))
            elif action.state != pb.ACTION_STATE_APPROVED:
                await self._database.write(lambda tx: mark_delivered(tx, action_id))
                return action
            with suppress(RevisionConflictError, _NotApprovedError):
                if action.state == pb.ACTION_STATE_APPROVED:
                    compute = partial(self._compute_start, call, idempotency)
                    action = (await self._lifecycle.apply_transition(action_id, caller, compute)).action
                if action.state == pb.ACTION_STATE_EXECUTING:
                    action = await self._wait_for_handoff(action, timeout_seconds, caller)
                if action.state not in state_machine.WAITING_STATES:
                    return action

    async def end_actions(self, request: EndActionRequest, caller: Identity) -> list[pb.Action]:
        """Ends the runs of the background task, call, thread or session that `request` names."""
        started = await self._list_started(request.session, caller)
        if not started:
            return []
        tasks = await self._database.read(background_tasks.load_background_tasks)
        if request.HasField("call_id") and request.report.task_ended:
            return await self._end_task(request, started, tasks, caller)
        if request.HasField("call_id"):
            return await self._end_call(
                request, [action for action in started if action.id not in tasks], caller
            )
        thread = redact_text(request.thread) if request.HasField("thread") else None
        reports: dict[str, Report | None] = {}
        for action in started:
            task = tasks.get(action.id)
            if thread not in (None, task.thread if task else action.run.call.thread):
                continue
            if task:
                task.report.task_ended = task.has_ended(request.report)
            if task and thread and not task.report.task_ended:
                await self._database.write(partial(background_tasks.move_to_main_thread, action_id=action.id))
            else:
                reports[action.id] = task.report if task else None
        ended = await self._end_runs(reports, caller)
        if tasks:
            await self._database.write(background_tasks.delete_ended_tasks)
        return ended

    async def _end_task(
        self,
        request: EndActionRequest,
        started: Sequence[pb.Action],
        tasks: Mapping[str, background_tasks.BackgroundTask],
        caller: Identity,
    ) -> list[pb.Action]:
        """Ends the action in `started` whose background task is `request.report.task_id`, if any."""
        for action in started:
            task = tasks.get(action.id)
            is_same_call = action.run.call.id == redact_text(request.call_id)
            if task and is_same_call and task.report.task_id == request.report.task_id != "":
                task.report.task_ended = True
                ended = await self._end_runs({action.id: task.report}, caller)
                await self._database.write(background_tasks.delete_ended_tasks)
                return ended
        return []

    async def _end_call(
        self, request: EndActionRequest, started: Sequence[pb.Action], caller: Identity
    ) -> list[pb.Action]:
        """Ends the oldest of `started` that has `request.call_id`, unless it continues in the background."""
        action = next(
            (action for action in started if action.run.call.id == redact_text(request.call_id)), None
        )
        if action is None:
            return []
        report = request.report if request.HasField("report") else None
        if report is not None and report.background:
            if not action.read_only:
                store = partial(background_tasks.store_background_task, action=action, report=report)
                await self._database.write(store)
                return []
            report.background = False  # Nothing is captured, so there is nothing to wait for.
        return await self._end_runs({action.id: report}, caller)

    async def _compute_start(
        self, call: ToolCall, idempotency: IdempotencyRecord, record: ActionRecord
    ) -> Transition:
        """Returns the transition that begins a run for `call`, or that expires or denies `record`."""
        if record.action.state != pb.ACTION_STATE_APPROVED:
            raise _NotApprovedError
        if state_machine.is_overdue(record.action):
            return Transition([state_machine.expire_action(record.action)])
        if self._freeze.is_frozen_after(record.action.verdict):
            await self._lifecycle.replan_action(record, reevaluate=True)
            raise RevisionConflictError
        executor = await self._executors.resolve_executor(record.job)
        record, flagged_plan, denial = await self._lifecycle.recheck_policy(record, executor)
        if denial:
            return denial
        revision = state_machine.begin_run(record.action, executor)
        if revision.HasField("run"):
            revision.run.call.CopyFrom(call)

        def write_start(tx: Transaction) -> None:
            mark_delivered(tx, revision.id)
            _bind_to_run(idempotency, revision).store_for(tx, record)

        return Transition(
            [revision], flagged_plan, executor, depends_on_policy=True, in_transaction=write_start
        )

    async def _wait_for_handoff(
        self, action: pb.Action, timeout_seconds: float | None, caller: Identity
    ) -> pb.Action:
        """Returns `action` once its agent may perform it, or once its current run has ended."""

        def is_handoff_complete(current: pb.Action) -> bool:
            if current.state in _STARTED_STATES and current.run.id != action.run.id:
                raise RevisionConflictError  # This run became stale, and another call has started the next.
            return current.state != pb.ACTION_STATE_EXECUTING or state_machine.is_running_in_agent(current)

        try:
            async with asyncio.timeout(timeout_seconds):
                return (await self._actions.wait_until(action.id, caller, is_handoff_complete)).action
        except TimeoutError:
            await self._supervisor.stop_run(action.id, Reason.TIMED_OUT)
            message = (
                "The backup is taking long, and nothing was done. Make the same call again to continue it."
            )
            raise RequestError(Reason.TIMED_OUT, message) from None

    async def _list_started(self, session: str, caller: Identity) -> list[pb.Action]:
        return [
            record.action
            for record in await self._database.read(lambda tx: list_executing_in_session(tx, caller, session))
            if state_machine.is_running_in_agent(record.action)
            and can_access_workspace(caller, record.action.workspace)
        ]

    async def _end_runs(self, reports: Mapping[str, Report | None], caller: Identity) -> list[pb.Action]:
        """`reports` maps the id of each action to end to its report, if there is one."""
        for action_id, report in reports.items():
            timestamped_report = Report()
            if report is not None:
                timestamped_report.CopyFrom(report)
                timestamped_report.received_at.GetCurrentTime()
            await self._supervisor.submit_report(action_id, timestamped_report)
        return [(await self._actions.wait_until(action_id, caller, is_final)).action for action_id in reports]


def _bind_to_run(idempotency: IdempotencyRecord, action: pb.Action) -> IdempotencyRecord:
    """Adds the run id to the key: a request may start a second run, but can't claim another request's."""
    return replace(idempotency, key=idempotency.key and f"{idempotency.key} {action.run.id}")
