"""A server for running deliveries, with a FakeAgent as its provider.

Tests that share one server call `reset_workspace()` to start on a new workspace.
"""

import itertools
import json
import sys
from contextlib import contextmanager

from interlock.v1.delivery_pb2 import DeliveryState, Goal
from interlock_common.workflows.archive import pack
from support.checks import wait_until
from support.fake_agent import FakeAgent, make_blocking_step, make_tool_step
from support.subprocess_server import SubprocessServer

PROJECT = {"src/answer.txt": b"wrong\n", "tests/check.sh": b"grep right src/answer.txt\n"}
GOAL = Goal(name="tests", description="The check passes.", verify_command="sh tests/check.sh")
FIX = make_tool_step("edit_file", path="src/answer.txt", edits=[{"oldText": "wrong", "newText": "right"}])

IMPLEMENT = {
    "kind": "agent",
    "id": "implement",
    "role": "implementer",
    "prompt": "work.md",
    "paths": ["src/"],
}
CHECK = {"kind": "checkpoint", "id": "check", "retry": "implement"}
VERIFY = CHECK | {"role": "verifier", "prompt": "verify.md"}
ASK = {"kind": "person", "id": "accept", "question": "Is it good?"}


def make_command_step(line, id="command"):
    """Returns an action step that runs `line`."""
    return {"kind": "action", "id": id, "command": line}


def get_delivery_state(delivery):
    return DeliveryState.Name(delivery.state).removeprefix("DELIVERY_STATE_")


def write_workflow(directory, steps, name="flow", version="1.0.0"):
    """Writes a workflow package with `steps`, and the roles and prompts that they name, to `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    lines = [f'name = "{name}"', f'version = "{version}"']
    lines += [f"[roles.{role}]" for role in sorted({step["role"] for step in steps if "role" in step})]
    for step in steps:
        lines += ["[[steps]]", *(f"{key} = {json.dumps(value)}" for key, value in step.items())]
        if "prompt" in step:
            (directory / step["prompt"]).write_text(f"This is the prompt in {step['prompt']}.\n")
    (directory / "workflow.toml").write_text("\n".join(lines) + "\n")
    return directory


class DeliveryServer(SubprocessServer):
    """A server with PROJECT in its workspace. The default preset is `record`."""

    def __init__(self, directory, policy="record", **options):
        self.directory, self._numbers = directory, itertools.count(1)
        self.fake_agent = FakeAgent(directory / "fake-agent")
        # Goals run this Python. It may be under /tmp, which a confined command sees only if it is writable.
        terminal_settings = json.dumps({"writable": [sys.prefix]})
        super().__init__(
            directory,
            policy,
            **{"providers": self.fake_agent.render_setting(), "terminal": terminal_settings} | options,
        )
        self._write_project()

    def reset_workspace(self):
        """Abandons the open deliveries, clears the fake agent's script and switches to a new workspace."""
        for delivery in list(self.reviewer.deliveries(open=True)):
            self.reviewer.abandon_delivery(delivery.id)
        self.fake_agent.set_script()
        return self.switch_workspace()

    def switch_workspace(self):
        """Moves `root`, `agent` and `reviewer` to a new workspace."""
        self.root = self.directory / f"project-{next(self._numbers)}"
        self._write_project()
        self.reviewer.add_workspace(self.root)
        self.agent, self.reviewer = self.create_client("ada", "agent"), self.create_client("rex", "reviewer")
        return self

    def publish_workflow(self, *steps):
        """Publishes a workflow of `steps` under a new name, and returns the name."""
        name = f"flow-{next(self._numbers)}"
        self.reviewer.publish_workflow(pack(write_workflow(self.directory / name, steps, name)))
        return name

    def start_delivery(self, *steps, task="Make the answer right.", goals=None, **options):
        """Starts a delivery of `steps`. If they include a checkpoint, `goals` defaults to GOAL."""
        if goals is None:
            goals = [GOAL] if any(step["kind"] == "checkpoint" for step in steps) else []
        return self.reviewer.create_delivery(self.publish_workflow(*steps), task, goals=goals, **options)

    def wait_until_idle(self, delivery):
        """Returns `delivery` once it is no longer RUNNING."""
        return wait_until(
            lambda: (
                get_delivery_state(current := self.reviewer.delivery(delivery.id)) != "RUNNING" and current
            ),
            90,
        )

    def wait_for_state(self, delivery, expected):
        current = self.wait_until_idle(delivery)
        assert get_delivery_state(current) == expected, (
            current,
            self.fake_agent.results,
            self.log.read_text(),
        )
        return current

    def block_sessions(self, *sessions):
        """Makes the fake agent block in each of `sessions` until its `open_session_client` block ends."""
        prefix = self.root.name
        self.fake_agent.set_script(
            **{session: [make_blocking_step(f"{prefix}-{session}")] for session in sessions}
        )

    @contextmanager
    def open_session_client(self, session):
        """Yields a client with the token of the blocked `session`. It starts faster than an MCP server."""
        prompt = wait_until(
            lambda: next(
                (
                    prompt_entry
                    for prompt_entry in self.fake_agent.prompts
                    if prompt_entry["session"] == session
                ),
                None,
            )
        )
        yield self.create_client("fake", "agent", token=prompt["tools"]["INTERLOCK_TOKEN"], session=session)
        self.fake_agent.release(f"{self.root.name}-{session}")

    def _write_project(self):
        roles = self.fake_agent.render_roles("planner", "implementer", "verifier")
        self.write_files({**PROJECT, ".interlock/roles.toml": roles})
