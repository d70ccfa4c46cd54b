"""The tools of an agent that runs a step of a delivery."""

import asyncio
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from interlock.v1.delivery_pb2 import Goal, GoalStatus
from interlock_agents.mcp import messages
from interlock_agents.mcp.results import make_failure, make_success
from interlock_agents.mcp.session import Session
from interlock_agents.mcp.tools.base import TextResult, ToolGroup, define_tool

_STILL_EVALUATING = (
    "EXECUTING: The goals' commands are still running, or wait for a person's approval. "
    "Make the same call again to go on waiting. They won't be run twice."
)


class DeliveryTools(ToolGroup):
    """Tools for the goals, notes and verdict of the session's delivery."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._delivery_id = session.delivery_id
        self._evaluations: dict[frozenset[str], asyncio.Task[list[GoalStatus]]] = {}

    @define_tool("List the goals", read_only=True)
    async def list_goals(self) -> TextResult:
        """List what must hold for your work to pass, and what the latest evaluation of each goal found."""
        return make_success(_format_goals((await self._client.delivery_detail(self._delivery_id)).goals))

    @define_tool("Add a goal")
    async def set_goal(
        self,
        name: Annotated[str, Field(description="Lower-case letters, digits, _ and -.")],
        verify_command: Annotated[str, Field(description="A bash line that must exit with 0.")],
        description: str = "",
        verify_pattern: Annotated[
            str, Field(description="An RE2 expression that must also be found in its output.")
        ] = "",
    ) -> TextResult:
        """Add a goal that every later checkpoint must meet. You can't change or remove one afterwards."""
        goal = Goal(
            name=name, verify_command=verify_command, description=description, verify_pattern=verify_pattern
        )
        return make_success(_format_goals(await self._client.set_goal(self._delivery_id, goal)))

    @define_tool("Evaluate goals", open_world=True)
    async def evaluate_goals(
        self, names: Annotated[list[str], Field(default_factory=list, description="By default, all.")]
    ) -> TextResult:
        """Run the goals' commands now, and get which are met and why the others are not."""
        key = frozenset(names)
        if key not in self._evaluations:  # A task, since it may outlast the client's call timeout.
            self._evaluations[key] = asyncio.create_task(
                self._client.evaluate_goals(self._delivery_id, *names)
            )
        evaluation = self._evaluations[key]
        await asyncio.wait(
            [evaluation], timeout=None if self._session.wait_for_decision else self._session.wait_seconds
        )
        if not evaluation.done():
            return make_failure(_STILL_EVALUATING)
        self._evaluations.pop(key, None)
        return make_success(_format_goals(evaluation.result()))

    @define_tool("Leave a note")
    async def add_note(self, text: str) -> TextResult:
        """Leave a short note for later steps and attempts, such as a finding, a decision or a dead end."""
        await self._client.add_note(self._delivery_id, text)
        return make_success("Noted.")

    @define_tool("Give a verdict")
    async def give_verdict(
        self,
        passes: Annotated[bool, Field(description="Whether the work does what the task asks.")],
        reason: Annotated[str, Field(description="What you checked. If it fails, what must be fixed.")],
    ) -> TextResult:
        """Say whether the work passes. Only for the agent that was asked to verify it."""
        await self._client.add_note(self._delivery_id, reason, passes=passes)
        return make_success(f"Your verdict is that the work {'passes' if passes else 'fails'}.")


def _format_goals(goals: Sequence[GoalStatus]) -> str:
    return "\n\n".join(map(_format_goal, goals)) or "There are no goals."


def _format_goal(status: GoalStatus) -> str:
    goal = status.goal
    result = ("met" if status.met else "not met") if status.HasField("met") else "not evaluated"
    protected = [*goal.protects, *status.named_files]
    lines = [
        f"{goal.name}: {result}",
        goal.description,
        messages.format_code_block(goal.verify_command, "sh"),
        goal.verify_pattern and f"Its output must match: {goal.verify_pattern}",
        f"Don't change: {', '.join(protected)}" if protected else "",
        status.failure and messages.format_code_block(status.failure),
    ]
    return "\n".join(filter(None, lines))
