"""An agent's turn, through ACP."""

import asyncio
import signal
import subprocess
import sys
from contextlib import aclosing

import pytest

from interlock_common.concurrency import run_in_thread
from support.checks import assert_raises_reason, wait_until
from support.fake_agent import (
    make_blocking_step,
    make_crash_step,
    make_error_step,
    make_message_step,
    make_permission_step,
    make_shell_step,
    make_tool_step,
)
from support.locations import REPOSITORY_ROOT
from support.providers import collect_agent_events, create_providers, create_turn

pytestmark = pytest.mark.delivery


async def test_turn_sends_prompt_and_writes_through_interlock(flow_server, providers, fake_agent, tmp_path):
    fake_agent.set_script(
        [
            make_message_step("I will write."),
            make_tool_step("write_file", path="a.txt", content="one\n"),
            make_message_step("Written."),
        ]
    )
    events = await collect_agent_events(
        providers, create_turn(tmp_path, server=flow_server, prompt="/init é\n", model="large")
    )
    (prompt,) = fake_agent.prompts
    assert events == [
        ("conversation", prompt["conversation"]),
        ("message", "I will write."),
        ("tool", "interlock_write_file"),
        ("message", "Written."),
    ]
    assert (prompt["brief"], prompt["model"]) == ("/init é\n", "large")
    assert flow_server.read_files() == {"a.txt": b"one\n"}
    assert [action.requester for action in flow_server.reviewer.actions()] == ["worker"]
    assert not fake_agent.is_running


async def test_resume_does_not_replay_history(providers, fake_agent, tmp_path):
    first = await collect_agent_events(providers, create_turn(tmp_path))
    assert await collect_agent_events(providers, create_turn(tmp_path, resume=first[0][1])) == first
    assert [prompt["resumed"] for prompt in fake_agent.prompts] == [False, True]


async def test_resume_unavailable_starts_new_conversation(providers, fake_agent, tmp_path):
    ((_, first),) = await collect_agent_events(providers, create_turn(tmp_path, resume="never-saved"))
    fake_agent.set_capabilities(resumes=False)
    ((_, second),) = await collect_agent_events(providers, create_turn(tmp_path, resume=first))
    assert len({"never-saved", first, second}) == 3


async def test_turn_supports_legacy_model_selection(providers, fake_agent, tmp_path):
    fake_agent.set_capabilities(old_models=True)
    await collect_agent_events(providers, create_turn(tmp_path, model="large"))
    assert fake_agent.prompts[0]["model"] == "large"


@pytest.mark.parametrize("drift", [{"version": "1.0.1"}, {"models": ["large"]}])
async def test_turn_with_version_or_model_drift_sends_no_prompt(providers, fake_agent, tmp_path, drift):
    fake_agent.set_capabilities(**drift)
    with assert_raises_reason("PROVIDER_MISMATCH"):
        await collect_agent_events(providers, create_turn(tmp_path))
    assert fake_agent.prompt_texts == []
    assert not fake_agent.is_running


@pytest.mark.parametrize("step", [make_crash_step("Out of string."), make_error_step("Out of string.")])
async def test_turn_failure_raises_cause_after_earlier_events(providers, fake_agent, tmp_path, step):
    fake_agent.set_script([make_message_step("So far."), step])
    events = []

    async def collect_texts():
        async for event in providers.stream_turn(create_turn(tmp_path)):
            events.append(event.text)

    with assert_raises_reason("PROVIDER_UNAVAILABLE") as caught:
        await collect_texts()
    assert "Out of string" in caught.value.message
    assert events[1:] == ["So far."]


async def test_permission_request_allows_only_interlock_tools(providers, fake_agent, tmp_path):
    def from_gemini(server):
        return make_permission_step(
            title="write_file(path: a)", _meta={"gemini-cli": {"mcp": {"server_name": server}}}
        )

    allowed_steps = [
        make_permission_step(title="interlock_write_file", kind="other"),
        make_permission_step(name="mcp__interlock__run"),
    ]
    rejected_steps = [
        make_permission_step(title="interlock_run", kind="execute"),
        make_permission_step(title="Write a.txt", kind="edit"),
        make_permission_step(),
    ]
    fake_agent.set_script([*allowed_steps, from_gemini("interlock"), *rejected_steps, from_gemini("other")])
    await collect_agent_events(providers, create_turn(tmp_path))
    assert fake_agent.results == ["allow_once"] * 3 + ["reject_once"] * 4


async def test_large_message_arrives_complete(providers, fake_agent, tmp_path):
    fake_agent.set_script([make_message_step("é" * 2**21)])
    assert (await collect_agent_events(providers, create_turn(tmp_path, prompt="ü" * 2**21)))[1:] == [
        ("message", "é" * 2**21)
    ]


def make_daemon_steps(fake_agent):
    """Returns steps that start a process outside the agent's session, which `is_running` detects."""
    directory = fake_agent.directory
    holder = f"flock --shared {directory}/alive sh -c 'touch {directory}/released-daemon; sleep 100'"
    return [make_shell_step(f"setsid {holder} > /dev/null 2>&1 &"), make_blocking_step("daemon")]


async def test_closing_turn_kills_agent_and_descendants(providers, fake_agent, tmp_path):
    fake_agent.set_script([*make_daemon_steps(fake_agent), make_blocking_step()])
    async with aclosing(providers.stream_turn(create_turn(tmp_path))) as turn:
        await anext(turn)
        await run_in_thread(wait_until, lambda: fake_agent.blocked_count == 2)
        assert fake_agent.is_running
    assert not fake_agent.is_running


@pytest.mark.parametrize("seconds", [0, 0.005, 0.02, 0.04, 0.3])
async def test_timeout_at_any_stage_kills_agent(providers, fake_agent, tmp_path, seconds):
    fake_agent.set_script([make_blocking_step()])
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(collect_agent_events(providers, create_turn(tmp_path)), seconds)
    assert not fake_agent.is_running
    assert len(asyncio.all_tasks()) == 1


_PARENT_SCRIPT = """
import asyncio, json, pathlib, sys
from support.providers import collect_agent_events, create_providers, create_turn
directory = pathlib.Path(sys.argv[1])
providers = create_providers(directory, **json.loads(sys.argv[2]))
asyncio.run(collect_agent_events(providers, create_turn(directory)))
"""


def test_killed_server_leaves_no_agent(fake_agent, tmp_path):
    fake_agent.set_script([*make_daemon_steps(fake_agent), make_blocking_step()])
    command = [sys.executable, "-c", _PARENT_SCRIPT, tmp_path, fake_agent.render_setting()]
    with subprocess.Popen(command, cwd=REPOSITORY_ROOT / "tests") as owner:
        try:
            wait_until(lambda: fake_agent.blocked_count == 2)
            assert fake_agent.is_running
        finally:
            owner.send_signal(signal.SIGKILL)
    wait_until(lambda: not fake_agent.is_running)


async def test_turn_with_unconfigured_provider_is_rejected(tmp_path):
    with assert_raises_reason("PROVIDER_UNAVAILABLE"):
        await collect_agent_events(create_providers(tmp_path), create_turn(tmp_path))
