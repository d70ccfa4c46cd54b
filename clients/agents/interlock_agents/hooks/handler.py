"""Translates one hook event into RPCs."""

from __future__ import annotations

import json
import os
import time
from functools import partial

from interlock_agents.hooks import events, supervisor_link
from interlock_agents.hooks.errors import ToolBlockedError
from interlock_agents.hooks.gateway import GatewayClient
from interlock_agents.hooks.home import Home
from interlock_agents.hooks.proposals import ProposalBuilder
from interlock_agents.hooks.supervisor_link import SupervisorRequest
from interlock_agents.hooks.workspace_lookup import read_branch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PROJECT_VARIABLES = ("CLAUDE_PROJECT_DIR", "GEMINI_PROJECT_DIR")
_SANDBOX_OVERRIDES = ("dangerouslyDisableSandbox", "allowed_domains")
_BACKUP_TIMEOUT = f"{events.PROCESSING_TIMEOUT_SECONDS - 10}s"
_PENDING_MESSAGE = (
    "The action {id} waits for a person, and nothing was done. Make exactly the same call again to keep "
    "waiting or to use the approval, or tell the user to run `interlock review`. Don't work around it."
)


class HookHandler:
    """Handles one hook `event` of `agent`, waiting up to `wait_seconds` for a reviewer."""

    def __init__(self, agent: str, home: Home, event: dict[str, Any], wait_seconds: float) -> None:
        self._agent, self._home, self._event = agent, home, event
        exec_session = supervisor_link.get_exec_session(home.directory)
        self._is_traced = bool(exec_session)
        self._session, self._thread = exec_session or event["session_id"], event.get("agent_id") or ""
        self._parent_pid = os.getppid()
        self._decision_deadline = time.monotonic() + wait_seconds
        self._gateway = GatewayClient(home, agent, wait_seconds + events.PROCESSING_TIMEOUT_SECONDS)

    def handle_before_tool(self) -> bool:
        """Proposes and starts the tool call's actions. Raises ToolBlockedError if the tool must not run.

        Returns whether every verdict is explicit. Otherwise the agent's own permission settings decide.
        """
        from interlock_agents.hooks.tools import build_proposals

        event, workspaces = self._event, self._home.load_workspaces()
        # A shell call's `cwd` is the command's working directory. The hook inherits the agent's.
        origins = [os.environ.get(name, "") for name in _PROJECT_VARIABLES]
        origins.append(os.getcwd() if os.path.exists(".") and os.stat(".").st_nlink else "")
        proposer = ProposalBuilder(workspaces, self._home.directory, os.path.abspath(event["cwd"]), origins)
        proposals = build_proposals(self._agent, event["tool_name"], event["tool_input"], proposer)
        if not any(proposals):
            return False
        if event.get("tool_target_is_remote"):
            raise ToolBlockedError("INVALID_REQUEST", "It can't capture a change on another machine.")
        if self._is_duplicate_patch_event():
            return False
        # No preview shows a request to leave the agent's sandbox, so no verdict covers it.
        is_explicit = all(proposals) and not any(map(event["tool_input"].get, _SANDBOX_OVERRIDES))
        may_write = False
        for proposal in filter(None, proposals):
            labels = {"session": self._session, "branch": read_branch(proposal["workspace"])}
            action = self._propose_and_start(
                proposal | labels | {"delegated": True, "traced": self._is_traced}
            )
            is_explicit &= action.get("verdict", {}).get("explicit", False)
            may_write |= action["state"] == "ACTION_STATE_EXECUTING" and not action.get("readOnly")
        if self._is_traced and may_write:
            SupervisorRequest(supervisor_link.BEGIN_CALL, self._get_call_id()).close()
        return is_explicit

    def handle_after_tool(self) -> None:
        """Ends the tool call's actions with a report of the result."""
        from interlock_agents.hooks.reports import build_tool_report

        report = build_tool_report(self._agent, self._event)
        # Gemini's identical calls share an id, so a retry could end another call's action.
        has_unique_call_id = self._agent != "gemini"
        # Codex sends no after-event for a shell call that contains a patch.
        for call_id in filter(None, (self._get_call_id(), self._event.get("parent_tool_use_id"))):
            end_action = partial(
                self._gateway.call,
                "EndAction",
                idempotent=has_unique_call_id,
                session=self._session,
                callId=call_id,
            )
            if not self._is_traced:
                end_action(report=report)
                continue
            request = SupervisorRequest(supervisor_link.END_CALL, call_id)
            try:  # The later writes of a background task become bursts.
                end_action(report=report | {"spoolId": request.spool_id, "background": False})
            finally:
                request.close()

    def handle_turn_end(self) -> None:
        """Ends the thread's open actions, or only those of the tasks that a task notification reports."""
        from interlock_agents.hooks.reports import build_turn_report, is_task_notification, list_ended_tasks

        if is_task_notification(self._event):  # It can arrive during a turn, while other tasks still run.
            for task_id, call_id in list_ended_tasks(self._event):
                task_report = {"taskId": task_id, "taskEnded": True}
                self._gateway.call("EndAction", session=self._session, callId=call_id, report=task_report)
            return
        if self._is_traced:
            SupervisorRequest(supervisor_link.END_TURN).close()
        report = build_turn_report(self._event)
        self._gateway.call("EndAction", session=self._session, thread=self._thread, report=report)

    def handle_session_end(self) -> None:
        """Releases the session's intents and ends its open actions."""
        self._gateway.call("CloseSession", session=self._session)  # First: this hook's timeout is short.
        self._gateway.call("EndAction", session=self._session)

    def _propose_and_start(self, proposal: dict[str, Any]) -> dict[str, Any]:
        # Codex applies one patch at a time, and sends no event when one fails.
        is_exclusive = self._agent == "codex" and proposal["kind"] == "patch"
        call = {"id": self._get_call_id(), "thread": self._thread, "alone": is_exclusive}
        while True:
            try:
                # Without a request id, a retry joins the pending action, whichever hook proposed it.
                action: dict[str, Any] = self._gateway.call("Propose", proposal=proposal)["action"]
                if action["state"] != "ACTION_STATE_DENIED":
                    action = self._start_when_decided(action["id"], call)
                _require_started(action)
                return action
            except ToolBlockedError as error:
                # An identical call consumed the approval: propose again.
                if error.reason != "ALREADY_DECIDED":
                    raise

    def _start_when_decided(self, action_id: str, call: dict[str, object]) -> dict[str, Any]:
        """Waits in a separate RPC, so that an approval starts nothing after the hook was killed."""
        request_id = os.urandom(16).hex()
        while True:
            response = self._gateway.call(
                "StartAction", id=action_id, call=call, timeout=_BACKUP_TIMEOUT, requestId=request_id
            )
            action: dict[str, Any] = response["action"]
            remaining_seconds = self._decision_deadline - time.monotonic()
            if action["state"] != "ACTION_STATE_PENDING" or remaining_seconds <= 0:
                return action
            try:  # A retry would restart the full timeout.
                self._gateway.call(
                    "Wait",
                    idempotent=False,
                    id=action_id,
                    timeout=f"{remaining_seconds:.3f}s",
                    untilDecided=True,
                )
            except ToolBlockedError as error:
                if error.reason != "UNAVAILABLE":
                    raise
            if os.getppid() != self._parent_pid:  # On cancellation, an agent may kill only the hook's shell.
                raise ToolBlockedError("CANCELLED", "The agent stopped waiting.")

    def _get_call_id(self) -> str:
        if self._agent != "gemini":
            return str(self._event["tool_use_id"])
        import zlib  # Gemini gives its calls no id, but repeats their arguments.

        arguments = json.dumps(self._event["tool_input"], sort_keys=True).encode()
        return f"{self._event['tool_name']}-{zlib.crc32(arguments):08x}"

    def _is_duplicate_patch_event(self) -> bool:
        """Returns whether the enclosing shell call has already started an action for this patch."""
        if not (parent_call_id := self._event.get("parent_tool_use_id")):
            return False
        action_filter = {"states": ["ACTION_STATE_EXECUTING"], "session": self._session, "kind": "patch"}
        actions = self._gateway.call("ListActions", filter=action_filter).get("actions", ())
        return any(action["run"].get("call", {}).get("id") == parent_call_id for action in actions)


def _require_started(action: dict[str, Any]) -> None:
    state = action["state"].removeprefix("ACTION_STATE_")
    reason, guidance = action.get("reason", ""), action.get("guidance", "")
    if state == "PENDING":
        raise ToolBlockedError(state, _PENDING_MESSAGE.format(id=action["id"][:8]))
    if state == "REJECTED":
        raise ToolBlockedError(state, f"{guidance} Their comment: {reason}" if reason else guidance)
    if state == "DENIED":
        raise ToolBlockedError(state, f"{reason} {guidance}")
    if state not in ("EXECUTING", "EXECUTED"):
        raise ToolBlockedError(reason or state, guidance)
