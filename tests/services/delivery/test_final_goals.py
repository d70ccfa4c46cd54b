"""A delivery succeeds only if its goals hold after the last change."""

import pytest

from interlock.v1.action_pb2 import ACTION_STATE_PENDING
from interlock.v1.delivery_pb2 import TIER_EXECUTION, Goal
from support.checks import wait_until
from support.deliveries import ASK, CHECK, GOAL, IMPLEMENT, VERIFY, make_command_step

pytestmark = pytest.mark.delivery

RIGHT, WRONG = {"src/answer.txt": b"right\n"}, {"src/answer.txt": b"wrong again\n"}


def assert_goal_failed(server, delivery):
    assert server.wait_for_state(delivery, "FAILED").steps[-1].failed_tier == TIER_EXECUTION


def test_action_step_after_checkpoint_that_breaks_goal_fails(server):
    server.write_files(RIGHT)
    assert_goal_failed(
        server, server.start_delivery(IMPLEMENT, CHECK, make_command_step("echo wrong > src/answer.txt"))
    )


def test_agent_step_after_checkpoint_that_breaks_goal_is_retried(server):
    server.write_files(RIGHT)
    server.block_sessions("polish.1", "polish.2")
    delivery = server.start_delivery(IMPLEMENT, CHECK, IMPLEMENT | {"id": "polish"})
    for session, old, new in (("polish.1", "right", "wrong"), ("polish.2", "wrong", "right")):
        with server.open_session_client(session) as agent:
            agent.edit("src/answer.txt", old, new)
    assert server.wait_for_state(delivery, "SUCCEEDED").steps[-1].attempt == 2


def test_edit_during_person_step_that_breaks_goal_fails(server):
    server.write_files(RIGHT)
    delivery = server.wait_for_state(server.start_delivery(IMPLEMENT, CHECK, ASK), "WAITING")
    server.write_files(WRONG)
    server.reviewer.finish_step(delivery.id)
    assert_goal_failed(server, delivery)


@pytest.mark.parametrize("is_edited", [False, True])
def test_goal_runs_again_after_verifier_only_if_worktree_changed(server, is_edited):
    server.write_files(RIGHT)
    server.block_sessions("check.1")
    delivery = server.start_delivery(IMPLEMENT, VERIFY | {"attempts": 1})
    with server.open_session_client("check.1") as verifier:
        verifier.add_note(delivery.id, "Correct.", passes=True)
        server.write_files(WRONG if is_edited else {".pytest_cache/lastfailed": b"{}"})
    server.wait_for_state(delivery, "FAILED" if is_edited else "SUCCEEDED")
    assert len(list(server.reviewer.actions(requester=delivery.agent))) == 1 + is_edited


def test_edit_while_later_goal_awaits_approval_fails_earlier_goal(server):
    policy = b'[[rules]]\nname = "ask"\ndecision = "ask"\nfamily = "terminal"\n'
    server.write_files(RIGHT | {".interlock/policy.toml": policy})
    delivery = server.start_delivery(
        IMPLEMENT, CHECK | {"attempts": 1}, goals=[GOAL, Goal(name="z", verify_command=":")]
    )
    for files, expected_state in (({}, "EXECUTED"), (WRONG, "EXECUTED"), ({}, "FAILED")):
        (pending,) = wait_until(
            lambda: list(server.reviewer.actions(requester=delivery.agent, states=[ACTION_STATE_PENDING]))
        )
        server.write_files(files)
        server.approve_action(pending, expect=expected_state)
    assert_goal_failed(server, delivery)


def test_goals_that_each_write_a_file_terminate(server):
    goals = [Goal(name=name, verify_command=f"echo ran >> {name}.log") for name in ("a", "b")]
    server.wait_for_state(server.start_delivery(make_command_step("true"), goals=goals), "SUCCEEDED")


@pytest.mark.parametrize(
    ("path", "expected_state", "run_count"),
    [("src/answer.txt", "FAILED", 2), ("out/report", "SUCCEEDED", 1)],
)
def test_goal_runs_again_if_source_changed_during_its_run(server, path, expected_state, run_count):
    server.write_files(RIGHT | {"out/report": b"", "out/.gitignore": b"*\n"})
    server.run_git("init", "-q")
    wait_for_edit = f"touch out/checked && until grep -q wrong {path}; do sleep 0.05; done"
    goal = Goal(name="slow", verify_command=f"grep -q right src/answer.txt && {wait_for_edit}")
    delivery = server.start_delivery(make_command_step("true"), goals=[goal])
    wait_until((server.root / "out/checked").exists)
    server.write_files({path: b"wrong\n"})
    server.wait_for_state(delivery, expected_state)
    titles = [action.title for action in server.reviewer.actions(requester=delivery.agent)]
    assert sum("slow" in title for title in titles) == run_count
