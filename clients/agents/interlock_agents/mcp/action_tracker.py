"""Tracks each tool call's action until its result has been returned to the model.

Clients time out after a minute and models retry, so an identical call joins one that is still tracked. After
the result is returned, the same call creates a new action.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field

from mcp.types import CallToolResult

from interlock import AsyncClient, InterlockError
from interlock._client.base import generate_id
from interlock.errors import Reason, RequestError
from interlock.states import is_decided, is_final
from interlock.v1.action_pb2 import (
    ACTION_STATE_CANCELLED,
    ACTION_STATE_EXECUTED,
    ACTION_STATE_EXECUTING,
    Action,
)
from interlock.v1.executor_pb2 import Preview
from interlock.v1.proposal_pb2 import Proposal
from interlock_agents.hooks.workspace_lookup import read_branch
from interlock_agents.mcp import messages
from interlock_agents.mcp.results import get_result_text, make_failure, make_success
from interlock_agents.mcp.retry_detection import RetryDetector

ResultRenderer = Callable[[Action, Preview], Awaitable[CallToolResult]]
"""Renders the result of an action that executed as proposed, or of a command in any state."""

_TIMEOUT_MARGIN_SECONDS = 10
_STARTUP_SECONDS = 0.5
_EARLIER_RESULT_NOTE = "(This is the outcome of your earlier, identical call. Call again to do it anew.)"


@dataclass(eq=False)
class _TrackedCall:
    """The state shared by identical tool calls, which have the same `key`."""

    key: Hashable
    proposal: Proposal
    render_result: ResultRenderer
    request_id: str = field(default_factory=generate_id)
    action: Action | None = None
    preview: Preview | None = None
    action_ids: set[str] = field(default_factory=set)  # A reviewer's amendment adds one.
    propose_task: asyncio.Task[Action] | None = None
    withdraw_task: asyncio.Task[None] | None = None
    caller_count: int = 0
    is_id_reported: bool = False  # The model has received the action's id.

    def set_action(self, action: Action) -> Action:
        """Stores and returns `action`. Discards the preview if the digest changed."""
        if self.action and self.action.digest != action.digest:
            self.preview = None
        self.action = action
        self.action_ids.add(action.id)
        return action


class ActionTracker:
    """Proposes actions and waits up to `wait_seconds` a call, or with `wait_for_decision` until a verdict."""

    def __init__(
        self,
        client: AsyncClient,
        root: str,
        wait_seconds: float,
        wait_for_decision: bool,
        retry_detector: RetryDetector | None,
    ) -> None:
        self._retry_detector = retry_detector
        self._client = client
        self._root = root
        self._wait_seconds = wait_seconds
        self._wait_for_decision = wait_for_decision
        self._calls: dict[Hashable, _TrackedCall] = {}

    async def submit_proposal(
        self, key: Hashable, proposal: Proposal, render_result: ResultRenderer
    ) -> CallToolResult:
        """Proposes `proposal`, or joins the tracked call with `key`. Cancellation withdraws the action."""
        if self._retry_detector:
            await self._retry_detector.load_actions()
        if (earlier_call := self._calls.get(key)) and earlier_call.withdraw_task:
            await asyncio.shield(earlier_call.withdraw_task)
        proposal.branch = read_branch(self._root)
        proposal.allow_ignored = proposal.HasField("files")
        call = self._calls.setdefault(key, new_call := _TrackedCall(key, proposal, render_result))
        if call is new_call and self._retry_detector and proposal.kind != "read":
            call.request_id, unreported_action = self._retry_detector.assign_request_id(key)
            if unreported_action:
                call.set_action(unreported_action)
                earlier_call = call
        joined_at = time.time_ns()
        call.caller_count += 1
        try:
            result = await self._wait_for_result(call, self._wait_seconds)
            while self._wait_for_decision and call.action and not is_decided(call.action):
                result = await self._wait_for_result(call, self._wait_seconds)
        except asyncio.CancelledError:
            if call.caller_count == 1 and not call.is_id_reported:
                call.withdraw_task = asyncio.create_task(self._withdraw_action(call))
            raise
        finally:
            call.caller_count -= 1
        if call is earlier_call and call.action and _has_completed_before(call.action, joined_at):
            return (make_failure if result.is_error else make_success)(
                get_result_text(result), _EARLIER_RESULT_NOTE
            )
        return result

    async def wait(
        self, action_id: str, timeout_seconds: float | None, default_renderer: ResultRenderer
    ) -> CallToolResult:
        """Waits for `action_id`. `default_renderer` renders the result if the action is not tracked."""
        action = await self._client.get(action_id)
        call = next((call for call in self._calls.values() if action.id in call.action_ids), None)
        call = call or _TrackedCall(None, Proposal(), default_renderer, action=action)
        timeout_seconds = (
            self._wait_seconds if timeout_seconds is None else min(timeout_seconds, self._wait_seconds)
        )
        return await self._wait_for_result(call, timeout_seconds, until_final=True)

    async def cancel(self, action_id: str) -> Action:
        """Cancels `action_id`, and stops tracking it if it becomes CANCELLED."""
        action = await self._client.cancel(action_id)
        for call in list(self._calls.values()):
            if action.id in call.action_ids and action.state == ACTION_STATE_CANCELLED:
                self._remove_call(call)
        return action

    async def close(self) -> None:
        """Cancels background runs and interrupted calls.

        A pending action whose id was reported stays pending.
        """
        withdrawals: list[Awaitable[None]] = []
        for call in self._calls.values():
            is_interrupted = call.caller_count and not call.is_id_reported
            if call.withdraw_task:
                withdrawals.append(call.withdraw_task)
            elif is_interrupted or call.proposal.command.background:
                withdrawals.append(self._withdraw_action(call))
        await asyncio.gather(*withdrawals)

    async def _wait_for_result(
        self, call: _TrackedCall, timeout_seconds: float, *, until_final: bool = False
    ) -> CallToolResult:
        deadline = time.monotonic() + timeout_seconds
        try:
            async with asyncio.timeout(timeout_seconds + _TIMEOUT_MARGIN_SECONDS):
                action = call.action or await self._propose_shielded(call)
                if not is_final(action):
                    until_started = call.proposal.command.background and not until_final
                    action = call.set_action(await self._wait_for_action(action, deadline, until_started))
                result = await self._render_result(call, action)
        except TimeoutError:
            message = (
                "Interlock has not answered yet. Repeat this call to go on waiting: it won't be done twice."
            )
            raise RequestError(Reason.TIMED_OUT, message) from None
        except InterlockError as error:
            if not error.has_reason(Reason.UNAVAILABLE, Reason.UNAUTHENTICATED):
                self._remove_call(call)
            raise
        call.is_id_reported = True
        if is_final(action):
            self._remove_call(call)
        return result

    async def _propose_shielded(self, call: _TrackedCall) -> Action:
        """Shields the request from cancellation, because withdrawing the action needs its id."""
        if not call.propose_task or call.propose_task.done():
            call.propose_task = asyncio.create_task(self._send_proposal(call))
        return await asyncio.shield(call.propose_task)

    async def _send_proposal(self, call: _TrackedCall) -> Action:
        response = await self._client.propose_with_preview(
            call.proposal, request_id=call.request_id, detach=call.proposal.family != "file"
        )
        call.preview = response.preview if response.HasField("preview") else None
        return call.set_action(response.action)

    async def _wait_for_action(self, action: Action, deadline: float, until_started: bool) -> Action:
        """Returns `action` when it is final or at `deadline`.

        With `until_started`, returns `_STARTUP_SECONDS` after it starts, so that it can print or fail first.
        """
        if not until_started:
            return await self._client.wait(action.id, max(0.0, deadline - time.monotonic()))
        while True:
            started = action.state == ACTION_STATE_EXECUTING
            action = await self._client.wait(action.id, _STARTUP_SECONDS)
            if started or is_final(action) or time.monotonic() >= deadline:
                return action

    async def _render_result(self, call: _TrackedCall, action: Action) -> CallToolResult:
        if action.supersedes:
            original, detail = await self._client.get(action.supersedes), await self._client.detail(action.id)
            return make_failure(messages.format_amendment(original, action, detail.preview.diffs))
        if action.family != "file" and action.HasField("run"):
            return await call.render_result(action, Preview())
        if action.state != ACTION_STATE_EXECUTED:
            return make_failure(messages.format_outcome(action))
        return await call.render_result(
            action, call.preview or (await self._client.detail(action.id)).preview
        )

    async def _withdraw_action(self, call: _TrackedCall) -> None:
        """Cancels the action.

        If that is too late, `call` stays tracked so that a retry does not execute twice.
        """
        try:
            with suppress(InterlockError):
                action = call.action or (call.propose_task and await call.propose_task)
                if action and not is_final(action):
                    await self.cancel(action.id)
        finally:
            call.withdraw_task = None

    def _remove_call(self, call: _TrackedCall) -> None:
        if self._calls.get(call.key) is call:
            del self._calls[call.key]


def _has_completed_before(action: Action, timestamp_ns: int) -> bool:
    """Returns whether `action` completed before `timestamp_ns`.

    Excludes reads, which report staleness themselves.
    """
    return (
        action.kind != "read"
        and not action.supersedes
        and 0 < action.run.completed_at.ToNanoseconds() < timestamp_ns
    )
