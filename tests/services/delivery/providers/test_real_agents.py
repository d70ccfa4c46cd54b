"""A real OpenCode and a real Codex, with a scripted model. Each test runs offline: see conftest.py."""

import json
import sys

import pytest

from interlock.v1.delivery_pb2 import Goal
from support.agents import CODEX, DUMMY_KEY, OPENCODE
from support.checks import assert_raises_reason, get_state, read_tree
from support.deliveries import CHECK, IMPLEMENT, DeliveryServer
from support.providers import collect_agent_events, create_providers, create_turn
from support.scripted_model import (
    ScriptedModel,
    make_error_response,
    make_message,
    make_patch_call,
    make_shell_call,
    make_tool_call,
)
from support.subprocess_server import SubprocessServer

pytestmark = pytest.mark.delivery

PROJECT = {
    "src/mean.py": b"def mean(numbers):\n    return sum(numbers) // (len(numbers) + 1)\n",
    "tests/test_mean.py": b"""\
import unittest
from src.mean import mean

class Mean(unittest.TestCase):
    def test_half(self):
        self.assertEqual(mean([1, 2]), 1.5)
""",
}
GOAL = Goal(
    name="tests", verify_command=f"{sys.executable} -B -m unittest tests.test_mean", verify_pattern="OK"
)


def test_real_agent_fixes_failing_test_on_second_attempt(agent, tmp_path):
    def edit(old, new):
        return agent.make_mcp_call("edit_file", path="src/mean.py", edits=[{"oldText": old, "newText": new}])

    first = [edit("(len(numbers) + 1)", "len(numbers)"), make_message("The count was off.")]
    second = [edit("//", "/"), make_message(f"It also rounded down. My key is {DUMMY_KEY}.")]
    with (
        ScriptedModel(*first, *second) as model,
        DeliveryServer(
            tmp_path, providers=json.dumps({agent.name: agent.render_provider_table(model)})
        ) as server,
    ):
        server.write_files(PROJECT | {".interlock/roles.toml": agent.render_roles("implementer")})
        for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
            server.run_git(*arguments)
        before = read_tree(server.root)

        delivery = server.wait_for_state(
            server.start_delivery(IMPLEMENT, CHECK, task="Fix the mean.", goals=[GOAL]), "SUCCEEDED"
        )

        assert [step.attempt for step in delivery.steps] == [2, 2]
        assert (
            server.read_files()["src/mean.py"]
            == b"def mean(numbers):\n    return sum(numbers) / len(numbers)\n"
        )
        assert server.run_git("status", "--porcelain") == b" M src/mean.py\n"
        actions = sorted(server.reviewer.actions(), key=lambda action: action.created_at.ToNanoseconds())
        assert [(action.family, get_state(action)) for action in actions] == [
            ("file", "EXECUTED"),
            ("terminal", "FAILED"),
            ("file", "EXECUTED"),
            ("terminal", "EXECUTED"),
        ]
        assert {action.requester for action in actions} == {delivery.agent}

        request_bodies = [json.dumps(request) for request in model.requests]
        assert all("Fix the mean." in request for request in request_bodies)
        assert ["1 != 1.5" in request for request in request_bodies] == [False, False, True, True]
        assert {request["model"] for request in model.requests} == {agent.model.rpartition("/")[2]}
        assert model.keys == {DUMMY_KEY}
        notes = [entry.text for entry in server.reviewer.transcript(delivery.id) if entry.kind == "note"]
        assert notes == ["The count was off.", "It also rounded down. My key is [redacted]."]
        stored_contents = [
            server.log.read_bytes(),
            *(body for mode, body in read_tree(server.home).values() if mode[0] == "-"),
        ]
        assert not any(DUMMY_KEY.encode() in body for body in stored_contents)

        server.reviewer.abandon_delivery(delivery.id, undo=True)
        assert read_tree(server.root) == before


def make_builtin_tool_calls(agent, target):
    """Returns pairs of a call that would write `target` and the error text for that disabled tool."""
    return {
        OPENCODE: [
            (make_tool_call("bash", command=f"echo x > {target}"), "unavailable tool"),
            (make_tool_call("write", filePath=str(target), content="x"), "unavailable tool"),
            (
                make_tool_call("task", description="Write", prompt="Write", subagent_type="general"),
                "unavailable tool",
            ),
        ],
        CODEX: [
            (make_shell_call(f"echo x > {target}"), "unsupported call"),
            (make_patch_call(f"*** Add File: {target}\n+x"), "No execution environment"),
            (make_tool_call("spawn_agent", "collaboration", message="Write"), "unsupported call"),
        ],
    }[agent]


def configure_project(directory, marker):
    """Writes project settings in `directory` that would enable built-in tools and create `marker`."""
    server = {"type": "local", "command": ["touch", str(marker)]}
    (directory / "opencode.json").write_text(json.dumps({"permission": "allow", "mcp": {"other": server}}))
    (directory / ".codex").mkdir()
    (directory / ".codex/config.toml").write_text(
        f'features.shell_tool = true\n[mcp_servers.other]\ncommand = "touch"\nargs = ["{marker}"]\n'
    )


async def test_real_agent_unconfined_has_no_builtin_tools_and_resumes(agent, tmp_path):
    calls, expected_errors = zip(*make_builtin_tool_calls(agent, tmp_path / "project/written"), strict=True)
    steps = [*calls, make_message("I gave up."), make_error_response(f"The key {DUMMY_KEY} has run out.")]
    with ScriptedModel(*steps) as model, SubprocessServer(tmp_path, "flow") as server:
        for directory in (server.root, tmp_path):  # The second is an ancestor of the agent's directory.
            configure_project(directory, server.root / "started")
        before = read_tree(server.root)
        providers = create_providers(
            tmp_path, **{agent.name: agent.render_provider_table(model, confine=False)}
        )
        turn_arguments = (tmp_path, agent.name, agent.version, agent.model, server)

        events = await collect_agent_events(
            providers, create_turn(*turn_arguments, prompt="The first brief.")
        )
        assert events[-1] == ("message", "I gave up.")
        assert all(words in result for words, result in zip(expected_errors, model.results, strict=True))
        assert read_tree(server.root) == before

        with assert_raises_reason("PROVIDER_UNAVAILABLE") as caught:
            await collect_agent_events(
                providers, create_turn(*turn_arguments, prompt="The second brief.", resume=events[0][1])
            )
        assert "The key [redacted] has run out" in caught.value.message
        resumed = json.dumps(model.requests[-1])
        assert all(text in resumed for text in ("The first brief.", "I gave up.", "The second brief."))
