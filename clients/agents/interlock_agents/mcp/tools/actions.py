"""The tools that wait for, cancel and undo actions."""

import posixpath
from typing import Annotated

from mcp.types import CallToolResult
from pydantic import Field

from interlock.v1.action_pb2 import ACTION_STATE_CANCELLED, Action
from interlock.v1.executor_pb2 import Preview
from interlock_agents.mcp import messages
from interlock_agents.mcp.results import make_failure, make_success
from interlock_agents.mcp.tools.base import TextResult, ToolGroup, define_tool
from interlock_agents.mcp.tools.commands import render_run

ActionId = Annotated[str, Field(description="The action's id, as an earlier result gave it.")]


class ActionTools(ToolGroup):
    """Tools that operate on earlier actions by id."""

    @define_tool("Wait for an action", read_only=True)
    async def wait(
        self,
        id: ActionId,
        timeout: Annotated[float, Field(ge=0, description="Seconds. By default, as long as any call.")] = 0,
    ) -> CallToolResult:
        """Wait for an action that was PENDING or EXECUTING, and get what its call would have given.
        If it is still open, you get its state and its output so far, and can wait again."""
        return await self._tracker.wait(id, timeout or None, self._render_action)

    @define_tool("Cancel an action", idempotent=True)
    async def cancel(self, id: ActionId) -> TextResult:
        """Withdraw an action of yours that waits for approval, or stop a command that is running."""
        action = await self._tracker.cancel(id)
        return (make_success if action.state == ACTION_STATE_CANCELLED else make_failure)(
            messages.format_outcome(action)
        )

    @define_tool("Undo actions", destructive=True)
    async def undo(
        self,
        ids: Annotated[list[str], Field(min_length=1, description="The actions' ids, in any order.")],
        paths: Annotated[
            list[str], Field(default_factory=list, description="Only these files and directories.")
        ],
    ) -> TextResult:
        """Reverse your own file changes, commands or git operations as one change, and get the diff. Edits
        made since are kept; if one overlaps, nothing is changed. An undo can itself be undone."""
        directory = (await self._session.get_location()).folder
        selected_paths = [
            posixpath.join(directory, self._root.to_relative_path(path, follow=False)) for path in paths
        ]
        proposal = await self._client.undo_proposal(ids, selected_paths or None)
        return await self._tracker.submit_proposal(
            proposal.SerializeToString(), proposal, self._render_action
        )

    async def _render_action(self, action: Action, preview: Preview) -> CallToolResult:
        """Renders any action, without the tool call that created it."""
        if action.family != "file":
            return await render_run(self._client, action, preview)
        if action.kind == "read":
            return make_success(messages.format_outcome(action), "Read the file again to get its content.")
        return make_success(
            messages.format_diffs(preview.diffs), *preview.notes, messages.format_action_reference(action)
        )
