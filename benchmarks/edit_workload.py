"""The edit that several benchmarks time: an agent increments a counter in its own 8 KB file."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from benchmarks import measurement
from interlock import Client
from interlock.v1.action_pb2 import ACTION_STATE_EXECUTED
from support.subprocess_server import SubprocessServer

Edit = Callable[[str, str, str], None]
"""Replaces, in the named file, old text with new."""


@dataclass(frozen=True)
class Agent:
    """Edits the file `name`. No content repeats, so every edit needs a new backup."""

    edit: Edit
    name: str

    def __call__(self, number: int) -> None:
        self.edit(self.name, f"count = {number:06}", f"count = {number + 1:06}")

    def generate_content(self, number: int) -> str:
        """Returns the file's content after `number` edits."""
        lines = [f"value_{line:03} = '{self.name}'".ljust(63) + "\n" for line in range(128)]
        lines[64] = f"count = {number:06}".ljust(63) + "\n"
        return "".join(lines)


@contextmanager
def create_agents(edit: Edit, root: Path, agent_count: int, edit_count: int) -> Iterator[list[Agent]]:
    """Yields agents with new files. On exit, asserts that each made the warm-up plus `edit_count` edits."""
    agents = [Agent(edit, f"{uuid.uuid4().hex}.py") for _ in range(agent_count)]
    for agent in agents:
        (root / agent.name).write_text(agent.generate_content(0))
    yield agents
    for agent in agents:
        assert (root / agent.name).read_text() == agent.generate_content(
            measurement.WARM_UP_STEPS + edit_count
        )


def time_edits(edit: Edit, root: Path, edit_count: int) -> float:
    """Returns the median milliseconds of `edit_count` edits by one agent."""
    with create_agents(edit, root, 1, edit_count) as (agent,):
        return measurement.measure_median_ms(agent, edit_count)


def make_interlock_editor(server: SubprocessServer, needs_approval: bool = False) -> Edit:
    """Returns a picklable edit function that uses Interlock's blocking client."""
    reviewer = server.issue_token("reviewer", "reviewer") if needs_approval else None
    return partial(_edit_file, server.address, server.root, server.issue_token("agent", "agent"), reviewer)


def _edit_file(
    address: str, root: Path, agent_token: str, reviewer_token: str | None, name: str, old: str, new: str
) -> None:
    action = _get_client(address, agent_token, root).edit(name, old, new)
    if reviewer_token:
        action = _get_client(address, reviewer_token, root).approve(action.id, action.digest)
    assert action.state == ACTION_STATE_EXECUTED, action


_get_client = cache(Client)
