"""The tools that claim and release paths."""

from contextlib import suppress
from typing import Annotated

from pydantic import Field

from interlock import InterlockError
from interlock.errors import format_truncated_list
from interlock_agents.mcp import messages
from interlock_agents.mcp.results import make_success
from interlock_agents.mcp.session import Session
from interlock_agents.mcp.tools.base import TextResult, ToolGroup, define_tool


class IntentTools(ToolGroup):
    """Tools that manage the session's intents. Claiming the same paths again renews their intent."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._intent_ids: dict[frozenset[str], str] = {}

    @define_tool("Claim paths", idempotent=True)
    async def claim(
        self,
        paths: Annotated[
            list[str], Field(min_length=1, description="Files or directories, existing or not.")
        ],
        ttl: Annotated[float, Field(gt=0, description="Seconds until the claim ends.")] = 600,
    ) -> TextResult:
        """Keep other agents from changing files or directories while you work on them. Refused, naming the
        holder, if another agent has claimed one. Claim the same paths again to renew. Claims end when you
        exit."""
        names = frozenset(self._root.to_relative_path(path) for path in paths)
        self._session.has_claimed = True
        intent = None
        if names in self._intent_ids:
            with suppress(InterlockError):  # The intent expired or was released.
                intent = await self._client.renew(self._intent_ids[names], ttl)
        intent = intent or await self._client.claim(sorted(names), ttl)
        self._intent_ids[names] = intent.id
        return make_success(
            f"Claimed {format_truncated_list(intent.paths)} for {ttl:g} seconds, "
            f"as claim {messages.shorten_id(intent.id)}."
        )

    @define_tool("Release claims", idempotent=True)
    async def release(
        self, id: Annotated[str, Field(description="The claim's id. Leave it out to release all.")] = ""
    ) -> TextResult:
        """End a claim of yours, or all of them, so that other agents can change those paths."""
        released = [await self._client.release(id)] if id else await self._client.close_session()
        paths = [path for intent in released if intent for path in intent.paths]
        return make_success(
            f"Released the claim on: {format_truncated_list(paths)}" if paths else "No such claim was held."
        )
