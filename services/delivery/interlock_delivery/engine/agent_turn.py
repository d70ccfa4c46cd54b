"""Runs an agent's turn, with a prompt, a short-lived token and a state directory."""

import asyncio
import shutil
import sys
import time
from contextlib import aclosing
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

from interlock.errors import InterlockError, Reason, RequestError, format_truncated_list, truncate_utf8
from interlock.rpc.tls import SYSTEM_CA, read_ca_certificates
from interlock.units import format_duration
from interlock.v1.action_pb2 import ACTION_STATE_PENDING, Action
from interlock.v1.guarded_action_pb2 import ActionFilter
from interlock_common.concurrency import run_in_thread, stop_task
from interlock_common.database import Transaction
from interlock_common.service.context import ServiceContext
from interlock_common.workflows.archive import Package
from interlock_common.workflows.schema import AgentStep, Checkpoint
from interlock_delivery.clients.actions import ActionClient
from interlock_delivery.engine.goal_evaluator import describe_outcome
from interlock_delivery.engine.prompts import build_prompt
from interlock_delivery.providers.driver import AgentEvent, ToolServer, Turn
from interlock_delivery.providers.manager import ProviderManager
from interlock_delivery.store import transcript
from interlock_delivery.store.deliveries import DeliveryStore
from interlock_delivery.store.model import DeliveryRecord

_MAX_APPROVAL_WAIT = timedelta(days=1)  # Otherwise an agent with an always-pending action never times out.
_TOKEN_LIFETIME_MARGIN = _MAX_APPROVAL_WAIT + timedelta(minutes=1)
_POLL_INTERVAL_SECONDS = 1
_MAX_COMMAND_LINE_BYTES = 300


class AgentTurnRunner:
    """Starts a step's agent, records its events in the transcript and enforces the step's timeout."""

    def __init__(
        self, context: ServiceContext, store: DeliveryStore, actions: ActionClient, providers: ProviderManager
    ) -> None:
        self._context = context
        self._store = store
        self._actions = actions
        self._providers = providers

    async def run_turn(self, record: DeliveryRecord, step: AgentStep | Checkpoint, package: Package) -> None:
        """Runs the agent of `step`, resuming an interrupted conversation. Revokes its token afterwards."""
        turn_task = asyncio.create_task(
            self._record_agent_events(record, await self._prepare_turn(record, step, package))
        )
        try:
            if not await self._wait_for_turn(record, turn_task, step.timeout):
                message = (
                    f"The agent of step {step.id} was stopped after {format_duration(step.timeout)}. "
                    "Recover the delivery to resume it, or abandon it."
                )
                raise RequestError(Reason.TIMED_OUT, message)
            turn_task.result()
        finally:
            await stop_task(turn_task)
        await self._actions.revoke_tokens(record)
        await self._store.update_in_transaction(record.id, _end_turn)

    async def remove_state_directory(self, record: DeliveryRecord) -> None:
        """Deletes the state of all the delivery's agents."""
        await run_in_thread(partial(shutil.rmtree, self.get_state_directory(record), ignore_errors=True))

    async def _wait_for_turn(
        self, record: DeliveryRecord, turn_task: asyncio.Task[None], timeout: timedelta
    ) -> bool:
        """Returns whether `turn_task` ends within `timeout`, not counting time with an action pending."""
        remaining_seconds, last_check = timeout.total_seconds(), time.monotonic()
        hard_deadline = last_check + remaining_seconds + _MAX_APPROVAL_WAIT.total_seconds()
        while remaining_seconds > 0 and last_check < hard_deadline and not turn_task.done():
            await asyncio.wait([turn_task], timeout=min(remaining_seconds, _POLL_INTERVAL_SECONDS))
            pending_actions = await self._actions.list_actions(
                record, ActionFilter(states=[ACTION_STATE_PENDING])
            )
            now = time.monotonic()
            if not pending_actions:
                remaining_seconds -= now - last_check
            last_check = now
        return turn_task.done()

    async def _prepare_turn(
        self, record: DeliveryRecord, step: AgentStep | Checkpoint, package: Package
    ) -> Turn:
        notes = await self._store.database.read(
            lambda tx: transcript.read_entries(tx, record.id, "note", "answer")
        )
        session_actions = await self._actions.list_actions(record, ActionFilter(session=record.session))
        action_summaries = [
            await self._summarize_action(record, action)
            for action in session_actions
            if action.id not in record.progress.own_actions
        ]
        text = build_prompt(record, step, package.get_text(step.prompt or ""), notes, action_summaries)
        await self._store.update_in_transaction(
            record.id, lambda tx, current: transcript.add_entry(tx, current, "brief", text)
        )

        binding = next(binding for binding in record.manifest.bindings if binding.role == step.role)
        state_directory = self.get_state_directory(record) / binding.role
        state_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        tools = ToolServer(
            # Without -P, a module in the worktree could stand in for Interlock's own.
            [sys.executable, "-P", "-m", "interlock_cli", "mcp", record.manifest.worktree],
            {
                "INTERLOCK_ADDRESS": self._context.address,
                **_make_ca_environment(self._context.settings.tls.trust),
                "INTERLOCK_TOKEN": self._context.tokens.issue_token(
                    record.agent, step.timeout + _TOKEN_LIFETIME_MARGIN
                ),
                "INTERLOCK_DELIVERY": record.id,
                "INTERLOCK_SESSION": record.session,
                "TRACEPARENT": record.traceparent,
            },
        )
        worktree = Path(record.manifest.worktree)
        return Turn(binding, text, worktree, state_directory, tools, record.progress.attempt.conversation)

    async def _record_agent_events(self, record: DeliveryRecord, turn: Turn) -> None:
        has_started = False
        try:
            async with aclosing(self._providers.stream_turn(turn)) as events:
                async for event in events:
                    has_started = True
                    await self._store.update_in_transaction(record.id, partial(_record_event, event))
        except InterlockError as error:
            if has_started:  # The agent's error may quote the prompt, which lists and events must not show.
                agent_message = error.message
                await self._store.update_in_transaction(
                    record.id, lambda tx, current: transcript.add_entry(tx, current, "failure", agent_message)
                )
                message = (
                    f"The agent failed: see `interlock delivery status {record.id[:8]}`. "
                    "Recover the delivery to resume it, or abandon it."
                )
                raise InterlockError(error.reason, message) from None
            if not (turn.conversation_id and error.has_reason(Reason.PROVIDER_UNAVAILABLE)):
                raise
            # Drivers handle a rejected resume, but a partly saved conversation may crash the agent.
            await self._record_agent_events(record, replace(turn, conversation_id=""))

    async def _summarize_action(self, record: DeliveryRecord, action: Action) -> str:
        subject = format_truncated_list([touched.path for touched in action.paths])
        if action.family != "file":
            command_line = await self._actions.get_command_line(record, action)
            subject = f"`{truncate_utf8(command_line, _MAX_COMMAND_LINE_BYTES)}`"
        return f"{action.id[:8]} {action.family}.{action.kind} {subject} {describe_outcome(action)}"

    def get_state_directory(self, record: DeliveryRecord) -> Path:
        """Returns the directory in the home that holds the state of the delivery's agents."""
        return self._context.home / "deliveries" / record.id


def _record_event(event: AgentEvent, tx: Transaction, record: DeliveryRecord) -> None:
    if event.kind == "conversation":
        record.progress.attempt.conversation = event.text
    else:
        transcript.add_entry(tx, record, event.kind, event.text, record.step.role)


def _end_turn(tx: Transaction, record: DeliveryRecord) -> None:
    transcript.convert_last_message_to_note(tx, record)
    record.progress.attempt.turn_over = True


def _make_ca_environment(ca: str) -> dict[str, str]:
    """Passes the contents of `ca` rather than its path, which a confined agent can't read."""
    return (
        {"INTERLOCK_CA": ca if ca == SYSTEM_CA else read_ca_certificates(ca).decode(errors="replace")}
        if ca
        else {}
    )
