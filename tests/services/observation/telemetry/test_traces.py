"""The span trees that a collector receives, and how they join a caller's trace."""

import json
import os
import subprocess
import urllib.request
from functools import partial

import grpc
import pytest

from interlock.traceparent import normalize_traceparent
from interlock.v1.guarded_action_pb2 import ProposeRequest
from interlock.v1.guarded_action_pb2_grpc import GuardedActionServiceStub
from interlock.v1.proposal_pb2 import Proposal
from support import hooks
from support.checks import assert_raises_reason, wait_until
from support.collector import get_attributes
from support.deliveries import ASK, CHECK, FIX, IMPLEMENT
from support.fake_agent import make_error_step
from support.mcp_client import connect_client, make_mcp_parameters

ERROR = 2
VALID = f"00-{'a1' * 16}-{'b2' * 8}-01"


def generate_traceparent():
    return f"00-{os.urandom(16).hex()}-{os.urandom(8).hex()}-01"


def get_parent_traceparent(span):
    return f"00-{span.trace_id.hex()}-{span.parent_span_id.hex()}-01"


def get_newest_action(server):
    return next(server.reviewer.actions())


def build_span_tree(collector, span):
    children = [build_span_tree(collector, child) for child in collector.list_children(span)]
    name = span.name + (f" !{span.status.message}" if span.status.code == ERROR else "")
    return (name, children) if children else name


def test_action_span_has_wait_and_run_children(server, collector):
    action = server.approve_action(
        server.create_client("ada", "agent", session="chat-7").write("asked.txt", "x")
    )
    span = collector.wait_for_span(action)
    assert build_span_tree(collector, span) == (
        "execute_tool file.write",
        ["wait for a person", "run file.write"],
    )
    assert (span.trace_id.hex(), span.parent_span_id) == (action.id, b"")
    expected = {"gen_ai.agent.name": "ada", "gen_ai.conversation.id": "chat-7", "interlock.reviewer": "rex"}
    assert get_attributes(span).items() >= expected.items()
    wait, run = collector.list_children(span)
    times = [time for child in (wait, run) for time in (child.start_time_unix_nano, child.end_time_unix_nano)]
    times = [span.start_time_unix_nano, *times, span.end_time_unix_nano]
    assert times == sorted(times)

    def list_logged_states():
        records = [record for record in collector.logs if record.span_id == span.span_id]
        return len(records) == 4 and [get_attributes(record)["interlock.state"] for record in records]

    assert wait_until(list_logged_states) == ["PENDING", "APPROVED", "EXECUTING", "EXECUTED"]


def test_unsuccessful_actions_have_error_status(server, collector):
    parent = generate_traceparent()
    with assert_raises_reason("NO_MATCH"):
        server.create_client("ada", "agent", traceparent=parent).edit("src/answer.txt", "absent", "x")
    rejected = server.reviewer.reject(server.agent.write("asked-in-vain", "x").id, "NO_MATCH")
    ended = [rejected, server.agent.write("locked", "x"), server.agent.run("exit 3")]
    assert [build_span_tree(collector, collector.wait_for_span(action)) for action in ended] == [
        ("execute_tool file.write !REJECTED", ["wait for a person"]),
        "execute_tool file.write !DENIED",
        ("execute_tool terminal.run !EXIT_CODE", ["run terminal.run !EXIT_CODE"]),
    ]
    (refusal,) = [span for span in collector.spans if get_parent_traceparent(span) == parent]
    assert build_span_tree(collector, refusal) == "execute_tool file.edit !NO_MATCH"


@pytest.mark.delivery
def test_delivery_trace_is_one_tree_across_restart(server, collector):
    server.fake_agent.set_script([make_error_step("Not now.")], [FIX])
    workflow, parents = (
        server.publish_workflow(IMPLEMENT, CHECK, ASK),
        [generate_traceparent(), generate_traceparent()],
    )
    creator = server.create_client("rex", "reviewer", traceparent=partial(next, iter(parents)))
    goals = [{"name": "tests", "verify_command": "sh tests/check.sh"}]
    delivery, repeat = (
        creator.create_delivery(workflow, "Fix.", goals=goals, request_id="d") for _ in parents
    )
    assert repeat.id == delivery.id
    server.reviewer.recover_delivery(server.wait_for_state(delivery, "STOPPED").id)
    server.wait_for_state(delivery, "WAITING")
    server.restart()
    server.reviewer.finish_step(delivery.id)
    server.wait_for_state(delivery, "SUCCEEDED")

    for action in server.reviewer.actions(requester=delivery.agent):  # Their events come from another outbox.
        collector.wait_for_span(action)
    span = collector.wait_for_span(delivery)
    assert get_parent_traceparent(span) == parents[0]
    assert build_span_tree(collector, span) == (
        f"invoke_workflow {workflow}",
        [
            (
                "invoke_agent implementer",
                ["wait for a person !PROVIDER_UNAVAILABLE", ("execute_tool file.edit", ["run file.edit"])],
            ),
            ("step check", [("execute_tool terminal.run", ["run terminal.run"])]),
            ("step accept", ["wait for a person", ("execute_tool terminal.run", ["run terminal.run"])]),
        ],
    )
    assert (
        get_attributes(collector.list_children(span)[0])["gen_ai.request.model"] == delivery.bindings[0].model
    )


def call_with_grpc_metadata(server, parent):
    proposal = Proposal(family="file", kind="read", read={"path": "src/answer.txt"})
    headers = [("authorization", f"Bearer {server.issue_token('ada', 'agent')}"), ("traceparent", parent)]
    with grpc.insecure_channel(server.address) as channel:
        GuardedActionServiceStub(channel).Propose(ProposeRequest(proposal=proposal), metadata=headers)


def call_with_gateway(server, parent):
    body = json.dumps({"proposal": {"family": "file", "kind": "read", "read": {"path": "src/answer.txt"}}})
    headers = {
        "authorization": f"Bearer {server.issue_token('ada', 'agent')}",
        "content-type": "application/json",
    }
    url = f"{server.web}/interlock.v1.GuardedActionService/Propose"
    request = urllib.request.Request(url, body.encode(), headers | {"traceparent": parent})
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()


def call_with_cli(server, parent):
    env = server.env | {"TRACEPARENT": parent}
    subprocess.run(
        [*server.command, "mkdir", "made"], cwd=server.root, env=env, check=True, capture_output=True
    )


def call_with_hook(server, parent):
    hooks.write_agent_tokens(server, "claude")
    session = hooks.HookSession(server)
    session.launcher = ["/usr/bin/env", f"TRACEPARENT={parent}"]
    assert (
        session.send_before_event("Write", file_path=str(server.root / "locked"), content="x").verdict
        == "DENIED"
    )


@pytest.mark.parametrize("call", [call_with_grpc_metadata, call_with_gateway, call_with_cli, call_with_hook])
def test_action_joins_caller_trace(server, collector, call):
    call(server, parent := generate_traceparent())
    assert get_parent_traceparent(collector.wait_for_span(get_newest_action(server))) == parent


def test_mcp_call_prefers_own_traceparent_to_process(server):
    call_parent, process_parent, token = (
        generate_traceparent(),
        generate_traceparent(),
        server.issue_token("ada", "agent"),
    )
    with connect_client(
        make_mcp_parameters(server, TRACEPARENT=process_parent, INTERLOCK_TOKEN=token)
    ) as model:
        for number, (sent, expected) in enumerate(
            [(call_parent, call_parent), (7, process_parent), (None, process_parent)]
        ):
            model.start_with_meta("create_directory", {"traceparent": sent}, path=f"mcp-{number}").result()
            assert get_newest_action(server).traceparent == expected


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (call_with_grpc_metadata, "planted-junk"),
        (call_with_gateway, VALID[:-1]),
        (call_with_hook, f"{VALID}\r\n\r\nplanted"),
    ],
)
def test_malformed_traceparent_is_ignored(server, call, text):
    before = server.agent.write(f"before-{call.__name__}", "x")
    call(server, text)
    assert (get_newest_action(server).id != before.id, get_newest_action(server).traceparent) == (True, "")


def test_retry_with_other_traceparent_is_same_request(server):
    first, second = (
        server.create_client("ada", "agent", traceparent=parent).write("once", "x", request_id="once")
        for parent in (VALID, generate_traceparent())
    )
    assert (second.id, second.traceparent) == (first.id, VALID)


def test_normalize_traceparent_accepts_only_valid_values():
    for good in (VALID, f" {VALID}\n", f"01{VALID[2:]}-more"):
        assert normalize_traceparent(good) == VALID
    zeroed = VALID.replace("a1", "00"), VALID.replace("b2", "00")
    for bad in ("", None, 7, VALID.upper(), f"ff{VALID[2:]}", f"{VALID}-more", VALID[:-1], *zeroed):
        assert normalize_traceparent(bad) == ""
