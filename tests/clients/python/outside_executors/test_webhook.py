"""The example webhook executor, against a local HTTP server."""

import json

import pytest

from interlock import proposals
from interlock.v1.action_pb2 import FLAG_IRREVERSIBLE
from support.checks import assert_raises_reason, get_state, wait_until

HELLO = proposals.other("channel", "send", {"text": "héllo"})


@pytest.fixture
def channel(executors, webhook):
    if "channel" not in executors.processes:
        executors.start("channel", WEBHOOK_URL=webhook.url)


def test_send_under_record_policy_needs_approval_and_posts_once(shared_server, channel, webhook):
    action = shared_server.agent.propose(HELLO, request_id="hello")
    assert (list(action.flags), action.undoable, webhook.posts) == ([FLAG_IRREVERSIBLE], False, [])
    detail = shared_server.reviewer.detail(action.id)
    assert "héllo" in detail.preview.text
    shared_server.approve_action(action)
    assert get_state(shared_server.agent.propose(HELLO, request_id="hello")) == "EXECUTED"
    assert webhook.posts == [("/hook/plum?key=otter", {"text": "héllo"})]
    assert b"204" in shared_server.agent.output(action.id)
    assert "plum" not in str(
        [detail, shared_server.agent.get(action.id), shared_server.agent.entries("channel")]
    )


@pytest.mark.parametrize("status", [302, 500])
def test_send_non_success_status_fails_action(shared_server, channel, webhook, status):
    webhook.status = status
    action = shared_server.approve_action(shared_server.agent.propose(HELLO), "FAILED")
    assert str(status) in action.run.summary
    assert len(webhook.posts) == 1


def test_send_with_url_or_non_json_input_is_invalid(shared_server, channel, webhook):
    with assert_raises_reason("INVALID_REQUEST") as caught:
        shared_server.agent.propose(proposals.other("channel", "send", {"text": "hi", "url": webhook.url}))
    assert caught.value.metadata["field"] == "url"
    with assert_raises_reason("INVALID_REQUEST"):
        shared_server.agent.propose(
            proposals.Proposal(family="channel", kind="send", command={"line": "true"})
        )


def test_cli_propose_sends_json_and_prints_output(shared_server, channel, webhook):
    result = shared_server.run_cli("propose", "channel", "send", "-", stdin=b'\xef\xbb\xbf{"text": "hi"}\r\n')
    assert (result.returncode, b"204" in result.stdout) == (0, True)
    assert [body for _, body in webhook.posts] == [{"text": "hi"}]


@pytest.mark.parametrize(
    "argument",
    [
        "{text",
        "[]",
        '{"a": 1, "a": 2}',
        '{"a": 9007199254740993}',
        '{"a": "\\ud800"}',
        '{"a":' * 40 + "1" + "}" * 40,
    ],
    ids=lambda argument: argument[:16],
)
def test_cli_propose_invalid_or_lossy_json_is_rejected(shared_server, argument):
    result = shared_server.run_cli("propose", "mission", "start", argument, "--json")
    assert (result.returncode, json.loads(result.stderr)["reason"]) == (1, "INVALID_REQUEST")


def test_approve_after_executor_killed_executes_nothing(shared_server, executors, channel, webhook):
    action = shared_server.agent.propose(HELLO)
    executors.processes["channel"].kill()
    wait_until(lambda: not executors.is_ready("channel"))
    assert shared_server.approve_action(action, "APPROVED_NOT_EXECUTING").guidance
    executors.start("channel", WEBHOOK_URL=webhook.url)
    assert (get_state(shared_server.agent.get(action.id)), webhook.posts) == ("APPROVED_NOT_EXECUTING", [])


def test_kill_during_run_interrupts_action_without_second_post(shared_server, executors, channel, webhook):
    survivor, action = shared_server.agent.propose(HELLO), shared_server.agent.propose(HELLO)
    webhook.answering.clear()
    shared_server.reviewer.approve(action.id, action.digest, detach=True)
    wait_until(lambda: webhook.posts)
    executors.kill("channel")
    webhook.answering.set()
    assert get_state(shared_server.agent.get(action.id)) == "EXECUTING"
    executors.start("channel", WEBHOOK_URL=webhook.url)
    action = shared_server.agent.wait(action.id, 15)
    assert (get_state(action), action.reason, len(webhook.posts)) == ("INTERRUPTED", "CUT_OFF", 1)
    shared_server.approve_action(survivor)  # The same version planned it.


def test_approve_after_executor_version_change_executes_nothing(shared_server, executors, channel, webhook):
    action = shared_server.agent.propose(HELLO)
    executors.start("channel", WEBHOOK_URL=f"{webhook.url}&room=2")
    assert shared_server.agent.entries("channel")[0].version != action.executor_version
    shared_server.approve_action(action, "APPROVED_NOT_EXECUTING")
    assert webhook.posts == []
    executors.kill("channel")


def test_register_with_other_family_token_exits_permission_denied(executors, webhook):
    executors.kill("channel")
    process = executors.spawn_process("channel", token_for="worker", WEBHOOK_URL=webhook.url)
    log = process.communicate(timeout=30)[1]
    assert (process.returncode, "PERMISSION_DENIED" in log, "Traceback" in log) == (1, True, False)
    assert not executors.is_ready("channel")
