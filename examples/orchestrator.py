"""Runs three agent sessions at once, each under a claim, and then undoes one of them.

It writes into the directory `orchestrated` of a guarded workspace: python examples/orchestrator.py DIR
"""

import asyncio
import contextlib
import os
import sys
import uuid

from interlock import AsyncClient, InterlockError
from interlock.states import state_name
from interlock.v1.action_pb2 import ACTION_STATE_EXECUTED, ACTION_STATE_PENDING, Action

PARTS = ("api", "docs", "tests")
RUN_ID = uuid.uuid4().hex[:8]


async def approve_if_pending(reviewer: AsyncClient, action: Action) -> None:
    """Approves `action` in place of a person. A real orchestrator would `await agent.wait(action.id)`."""
    if action.state == ACTION_STATE_PENDING:
        action = await reviewer.approve(action.id, action.digest)
    if action.state != ACTION_STATE_EXECUTED:
        raise InterlockError(state_name(action.state), action.reason)


async def write_plan(agent: AsyncClient, reviewer: AsyncClient, part: str) -> None:
    """Writes and then edits the plan of `part`."""
    path = f"orchestrated/{RUN_ID}/{part}/plan.md"
    await approve_if_pending(reviewer, await agent.write(path, f"# {part}\n\nstatus: started\n"))
    await approve_if_pending(reviewer, await agent.edit(path, "started", "done"))
    print(f"{part}: wrote {path}")


async def run_sessions(reviewer: AsyncClient, agents: dict[str, AsyncClient]) -> None:
    """Runs `agents` concurrently, shows a conflict between their claims, and undoes one session."""
    for part, agent in agents.items():
        await agent.claim(f"orchestrated/{RUN_ID}/{part}", ttl=60)
    await asyncio.gather(*(write_plan(agent, reviewer, part) for part, agent in agents.items()))

    try:
        await agents["docs"].write(f"orchestrated/{RUN_ID}/api/notes.md", "Not mine to write.\n")
    except InterlockError as error:
        print(f"docs: kept out of api by {error.reason}")

    for agent in agents.values():
        await agent.close_session()  # A claim would also block the undo.
    actions = [action.id async for action in reviewer.actions(session=f"{RUN_ID}-docs")]
    await approve_if_pending(reviewer, await reviewer.undo(actions))
    print(f"docs: undid {len(actions)} actions as one change")


async def main(workspace: str, agent_token: str, reviewer_token: str) -> None:
    """Opens a reviewer's client and one agent session for each part."""
    async with contextlib.AsyncExitStack() as exit_stack:
        reviewer = await exit_stack.enter_async_context(
            AsyncClient(token=reviewer_token, workspace=workspace)
        )
        agents = {
            part: await exit_stack.enter_async_context(
                AsyncClient(token=agent_token, workspace=workspace, session=f"{RUN_ID}-{part}")
            )
            for part in PARTS
        }
        await run_sessions(reviewer, agents)


if __name__ == "__main__":
    tokens = os.environ.get("AGENT_TOKEN", ""), os.environ.get("REVIEWER_TOKEN", "")
    if len(sys.argv) != 2 or not all(tokens):
        sys.exit("usage: AGENT_TOKEN=... REVIEWER_TOKEN=... python examples/orchestrator.py DIR")
    try:
        asyncio.run(main(os.path.abspath(sys.argv[1]), *tokens))
    except InterlockError as error:
        sys.exit(f"error: {error}")
