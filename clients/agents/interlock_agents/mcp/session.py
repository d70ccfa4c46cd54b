"""State shared by the tools of one MCP process, which is one agent session."""

import asyncio
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar

from interlock import AsyncClient, InterlockError
from interlock.errors import Reason, RequestError
from interlock.home import find_home
from interlock.traceparent import normalize_traceparent
from interlock.v1.workspace_pb2 import Place
from interlock_agents.hooks import supervisor_link
from interlock_agents.mcp.action_tracker import ActionTracker
from interlock_agents.mcp.file_versions import FileVersions
from interlock_agents.mcp.retry_detection import RetryDetector
from interlock_agents.mcp.root import Root

_MAX_RETRY_SECONDS = 3
_CLOSE_TIMEOUT_SECONDS = 1.5  # Clients kill a server two seconds after they close its input.


class Session:
    """Owns the client, the action tracker and the file versions. A tool call waits up to `wait_seconds`."""

    def __init__(
        self, root: Root, token: str | Callable[[], str], wait_seconds: float, wait_for_decision: bool
    ) -> None:
        self.root = root
        self.wait_seconds = wait_seconds
        self.wait_for_decision = wait_for_decision  # If set, a wait for a reviewer has no timeout.
        self.delivery_id = os.environ.get("INTERLOCK_DELIVERY", "")
        self._exec_session = supervisor_link.get_exec_session(str(find_home()))
        default_session_id = self._exec_session or f"mcp-{secrets.token_hex(4)}"
        session_id = _get_step_session_id() if self.delivery_id else default_session_id
        self.client = AsyncClient(
            token=token,
            workspace=root.path,
            session=session_id,
            patience=min(wait_seconds, _MAX_RETRY_SECONDS),
            traceparent=self._get_traceparent,
        )
        self.tracker = ActionTracker(
            self.client,
            root.path,
            wait_seconds,
            wait_for_decision,
            RetryDetector(self.client, session_id) if self.delivery_id else None,
        )
        self.file_versions = FileVersions()
        self.call_traceparent = ContextVar[object]("traceparent", default=None)  # From the call's `_meta`.
        self.has_claimed = False
        self._location: Place | None = None

    async def get_location(self) -> Place:
        """Returns the root's workspace and directory, cached.

        Action paths are relative to the workspace root.
        """
        self._location = self._location or await self.client.locate()
        return self._location

    async def flush_traced_writes(self) -> None:
        """Under `interlock exec`, waits until the agent's earlier writes are in the history."""
        if self._exec_session:
            (await asyncio.to_thread(supervisor_link.SupervisorRequest, supervisor_link.FLUSH)).close()

    async def close(self) -> None:
        """Cancels interrupted and background actions, releases intents and closes the client."""
        cleanups = [self.tracker.close(), *([self.client.close_session()] if self.has_claimed else [])]
        with suppress(TimeoutError, InterlockError):  # Intents expire by themselves.
            async with asyncio.timeout(_CLOSE_TIMEOUT_SECONDS):
                await asyncio.gather(*cleanups)
        await self.client.close()

    def _get_traceparent(self) -> str | None:
        """Prefers the call's trace context, except in a delivery, whose actions belong to the step's span."""
        call_traceparent = "" if self.delivery_id else normalize_traceparent(self.call_traceparent.get())
        return call_traceparent or os.environ.get("TRACEPARENT")


def _get_step_session_id() -> str:
    for name in ("INTERLOCK_TOKEN", "INTERLOCK_SESSION"):
        if not os.environ.get(name, "").strip():
            raise RequestError(Reason.INVALID_REQUEST, f"INTERLOCK_DELIVERY is set, so {name} must be too.")
    return os.environ["INTERLOCK_SESSION"]
