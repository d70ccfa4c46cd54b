"""Durable, Once, Gapless and Unobtrusive, while processes die."""

import signal
from concurrent.futures import ThreadPoolExecutor

from interlock import proposals
from support.checks import assert_raises_reason, get_state
from support.subprocess_server import SubprocessServer


def read_events_until(server, action, after=None):
    events = []
    for event in server.monitor.watch(after=after):
        events.append(event)
        if event.action_id == action.id and get_state(event.action) == "EXECUTED":
            break
    return events


def test_actions_request_ids_freezes_revocations_and_events_survive_kills(any_layout_server):
    server = any_layout_server
    server.write_files({"log": b"x\n"})

    def append_line():
        return server.agent.edit("log", "x\n", "x\nplum-otter\n", request_id="r")

    early_events = read_events_until(server, server.reviewer.write("first", b"plum-otter"))
    action, revoked = append_line(), server.create_client("bo", "agent")
    server.reviewer.revoke_tokens("bo")
    server.reviewer.freeze()
    intent = server.agent.claim("log")
    server.restart()
    assert (append_line(), server.agent.intents(), server.agent.status().freeze.frozen) == (
        action,
        [intent],
        True,
    )
    with assert_raises_reason("UNAUTHENTICATED"):
        revoked.status()
    done = server.reviewer.approve(action.id, action.digest, request_id="a")
    server.restart("guarded-action")
    assert append_line() == server.reviewer.approve(action.id, action.digest, request_id="a") == done
    assert (get_state(done), server.read_files()["log"]) == ("EXECUTED", b"x\nplum-otter\n")

    undo = server.undo_action(action)
    all_events = read_events_until(server, undo)
    assert early_events + read_events_until(server, undo, early_events[-1].cursor) == all_events
    assert [event.action.revision for event in all_events if event.action_id == action.id] == [1, 2, 3, 4]
    assert "plum-otter" not in str(all_events) + server.log.read_text()
    assert str(server.root) not in str(all_events)


def test_suspended_or_killed_services_lose_nothing(tmp_path):
    with SubprocessServer(tmp_path, split=True) as server:
        server.processes["observation"].send_signal(signal.SIGSTOP)
        executed = [server.approve_action(server.agent.write("hung", b"1"))]
        server.kill("observation")
        executed.append(server.approve_action(server.agent.write("dead", b"1")))

        server.write_files({"log": b"x\n"})
        action = server.agent.edit("log", "x\n", "x\ny\n")
        server.kill("file-mutation")
        assert server.reviewer.get(action.id) == action
        with assert_raises_reason("UNAVAILABLE"):
            server.create_client("bo", "agent", patience=0.2).write("refused", b"1")
        with ThreadPoolExecutor() as pool:
            approval = pool.submit(
                server.create_client("rex", "reviewer", patience=60).approve, action.id, action.digest
            )
            server.start("file-mutation")
            executed.append(approval.result())
        before = server.read_files()
        assert before == {"hung": b"1", "dead": b"1", "log": b"x\ny\n"}

        many_files = {f"d/{n}": b"1" for n in range(200)}
        action = server.agent.propose(
            proposals.together(*(proposals.write(*file) for file in many_files.items()))
        )
        server.reviewer.approve(action.id, action.digest, detach=True)
        server.restart("file-mutation")
        final_state = get_state(server.agent.wait(action.id))
        assert server.read_files() == {"EXECUTED": before | many_files, "FAILED": before}[final_state]

        server.restart("guarded-action")
        server.start("observation")
        events = read_events_until(server, executed[-1])
        for action in executed:
            states = [get_state(event.action) for event in events if event.action_id == action.id]
            assert states == ["PENDING", "APPROVED", "EXECUTING", "EXECUTED"]
