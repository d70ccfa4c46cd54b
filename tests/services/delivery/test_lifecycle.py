"""Deliveries from creation to closing."""

import asyncio
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from interlock import AsyncClient, InterlockError
from interlock._client.base import iter_pages
from interlock.v1.delivery_pb2 import TIER_EXECUTION, Goal, ListDeliveriesRequest, ReadTranscriptRequest
from support.checks import assert_raises_reason, generate_timeouts, get_state, read_tree, wait_until
from support.deliveries import ASK, CHECK, FIX, GOAL, IMPLEMENT, VERIFY, get_delivery_state, make_command_step
from support.fake_agent import make_blocking_step, make_crash_step, make_message_step, make_tool_step
from support.tables import run_sql

pytestmark = pytest.mark.delivery


def list_attempt_counts(delivery):
    return [step.attempt for step in delivery.steps]


def test_failure_appears_in_prompt_and_second_attempt_passes(server):
    server.write_files(
        {"tests/check.sh": b'grep right src/answer.txt || { echo "$PWD/src is off"; exit 4; }\n'}
    )
    server.fake_agent.set_script(
        [make_message_step("It looks fine to me.")],
        [FIX, make_tool_step("add_note", text="A typo."), make_message_step("Bye.")],
    )
    delivery = server.wait_for_state(server.start_delivery(IMPLEMENT, CHECK), "SUCCEEDED")

    assert (list_attempt_counts(delivery), delivery.goals_met) == ([2, 2], 1)
    assert server.read_files()["src/answer.txt"] == b"right\n"
    first, second = server.fake_agent.prompt_texts
    for part in ("prompt in work.md", "Make the answer right.", GOAL.verify_command, "`src/`"):
        assert part in first
    for part in ("It looks fine to me.", "exited with 4", "\nsrc is off"):
        assert part in second
        assert part not in first
    notes = [note.text for note in server.reviewer.delivery_detail(delivery.id).notes if note.kind == "note"]
    assert notes == ["It looks fine to me.", "A typo."]
    assert not server.reviewer.intents()


def test_delivery_fails_after_five_attempts(server):
    delivery = server.wait_for_state(server.start_delivery(IMPLEMENT, CHECK), "FAILED")
    assert (delivery.reason, list_attempt_counts(delivery)) == ("STEP_FAILED", [5, 5])
    assert delivery.steps[1].failed_tier == TIER_EXECUTION
    assert not server.reviewer.intents()


@pytest.mark.parametrize(
    "goals", [[], [Goal(name="count", verify_command="echo 0 passed", verify_pattern="^[1-9] passed$")]]
)
def test_checkpoint_without_goal_or_pattern_match_fails(server, goals):
    delivery = server.wait_for_state(
        server.start_delivery(IMPLEMENT, CHECK | {"attempts": 1}, goals=goals), "FAILED"
    )
    assert delivery.steps[1].failed_tier == TIER_EXECUTION


def test_failing_action_step_fails_delivery(server):
    delivery = server.wait_for_state(
        server.start_delivery(
            make_command_step("echo why; exit 3"), make_command_step("touch later", "next")
        ),
        "FAILED",
    )
    assert "later" not in server.read_files()
    assert "why" in server.reviewer.delivery_detail(delivery.id).notes[-1].text


def test_person_step_sends_back_then_accepts(server):
    delivery = server.wait_for_state(
        server.start_delivery(IMPLEMENT, ASK | {"retry": "implement"}), "WAITING"
    )
    assert server.reviewer.delivery_detail(delivery.id).question == ASK["question"]
    with assert_raises_reason("DELIVERY_STATE"):
        server.reviewer.finish_step(delivery.id, step="implement")
    for _ in range(2):  # The retry must not answer the second question.
        server.reviewer.finish_step(delivery.id, "Use more adverbs.", send_back=True, request_id=delivery.id)
        assert list_attempt_counts(server.wait_for_state(delivery, "WAITING")) == [2, 2]
    assert "Use more adverbs." in server.fake_agent.prompt_texts[1]
    server.reviewer.finish_step(delivery.id[:6])
    server.wait_for_state(delivery, "SUCCEEDED")
    for operation in (server.reviewer.finish_step, server.reviewer.recover_delivery):
        with assert_raises_reason("DELIVERY_STATE"):
            operation(delivery.id)


@pytest.mark.parametrize(("steps", "returns"), [([ASK], 0), ([IMPLEMENT, ASK | {"retry": "implement"}], 4)])
def test_send_back_without_attempts_is_rejected_and_keeps_waiting(server, steps, returns):
    delivery = server.start_delivery(*steps)
    for _ in range(returns):
        server.reviewer.finish_step(server.wait_for_state(delivery, "WAITING").id, "Again.", send_back=True)
    with assert_raises_reason("DELIVERY_STATE"):
        server.reviewer.finish_step(server.wait_for_state(delivery, "WAITING").id, "Again.", send_back=True)
    server.reviewer.finish_step(delivery.id)
    server.wait_for_state(delivery, "SUCCEEDED")


def test_step_timeout_excludes_approval_wait(server):
    for seconds in generate_timeouts(1):
        server.reset_workspace().block_sessions("implement.1")
        delivery = server.start_delivery(IMPLEMENT | {"timeout": f"{seconds}s"})
        # Use a new token, since the step's timeout runs while the fake agent starts.
        with suppress(InterlockError):  # The step has already timed out.
            pending = server.create_client(delivery.agent, "agent", session="implement.1").write(
                "src/.env", "A=1"
            )
            time.sleep(seconds + 1)
            if get_delivery_state(server.reviewer.delivery(delivery.id)) == "RUNNING":
                break
    server.approve_action(pending)
    assert server.wait_for_state(delivery, "STOPPED").reason == "TIMED_OUT"


def test_recover_last_goal_does_not_repeat_action_step(server):
    server.write_files(
        {".interlock/policy.toml": b'[[rules]]\nname = "ask"\ndecision = "ask"\nfamily = "terminal"\n'}
    )
    delivery = server.start_delivery(
        make_command_step("echo ran >> log"), goals=[Goal(name="g", verify_command="test -e log")]
    )

    def wait_for_pending_action():
        return wait_until(lambda: list(server.reviewer.actions(requester=delivery.agent, states=[1])))[0]

    server.approve_action(wait_for_pending_action())
    server.reviewer.reject(wait_for_pending_action().id)
    server.reviewer.recover_delivery(server.wait_for_state(delivery, "STOPPED").id)
    server.approve_action(wait_for_pending_action())
    assert server.read_files()["log"] == b"ran\n"
    server.wait_for_state(delivery, "SUCCEEDED")


def test_pending_command_sets_guidance_and_rejection_stops_delivery(server):
    server.write_files(
        {".interlock/policy.toml": b'[[rules]]\nname = "ask"\ndecision = "ask"\nfamily = "terminal"\n'}
    )
    delivery = server.start_delivery(make_command_step("echo ran >> log"))

    def wait_for_pending_action():
        (action,) = wait_until(lambda: list(server.reviewer.actions(requester=delivery.agent, states=[1])))
        wait_until(lambda: action.id[:8] in server.reviewer.delivery(delivery.id).guidance)
        return action

    server.reviewer.reject(wait_for_pending_action().id)
    assert server.wait_for_state(delivery, "STOPPED").reason == "CANCELLED"
    server.reviewer.recover_delivery(delivery.id)
    server.approve_action(wait_for_pending_action())
    assert not server.wait_for_state(delivery, "SUCCEEDED").guidance
    assert server.read_files()["log"] == b"ran\n"


def test_step_end_cancels_actions_and_revokes_token(server):
    server.block_sessions("implement.1")
    delivery = server.start_delivery(IMPLEMENT, ASK)
    with server.open_session_client("implement.1") as agent:
        open_actions = [agent.run("sleep 600", background=True), agent.write(".env", "A=1")]
        assert [get_state(action) for action in open_actions] == ["EXECUTING", "PENDING"]
    server.wait_for_state(delivery, "WAITING")
    assert [get_state(server.reviewer.get(action.id)) for action in open_actions] == ["CANCELLED"] * 2
    with assert_raises_reason("UNAUTHENTICATED"):
        agent.write("src/late.txt", "x")


def run_until_stopped(server, step, **options):
    server.reset_workspace().fake_agent.set_script([step])
    delivery = server.wait_for_state(server.start_delivery(IMPLEMENT | options), "STOPPED")
    assert (server.fake_agent.is_running, len(server.reviewer.intents())) == (False, 1)
    server.fake_agent.set_script()
    return delivery


def test_agent_crash_stops_delivery_until_recovered(server):
    delivery = run_until_stopped(server, step := make_crash_step())
    assert (delivery.reason, "crashed" in delivery.guidance) == ("PROVIDER_UNAVAILABLE", False)
    assert step["crash"] in server.reviewer.delivery_detail(delivery.id).notes[-1].text
    server.reviewer.recover_delivery(delivery.id)
    assert list_attempt_counts(server.wait_for_state(delivery, "SUCCEEDED")) == [1]


def test_agent_timeout_stops_delivery_until_recovered(server):
    for seconds in generate_timeouts(1):
        delivery = run_until_stopped(server, make_blocking_step(), timeout=f"{seconds}s")
        assert delivery.reason == "TIMED_OUT"
        server.reviewer.recover_delivery(delivery.id)
        if (delivery := server.wait_until_idle(delivery)).reason != "TIMED_OUT":
            break
    assert (get_delivery_state(delivery), list_attempt_counts(delivery)) == ("SUCCEEDED", [1])


def test_corrupt_saved_conversation_starts_new_one(server):
    server.fake_agent.set_script([make_crash_step()])
    delivery = server.wait_for_state(server.start_delivery(IMPLEMENT), "STOPPED")
    (saved,) = (server.home / "deliveries" / delivery.id).rglob(server.fake_agent.prompts[0]["conversation"])
    saved.write_text("half")
    server.reviewer.recover_delivery(delivery.id)
    server.wait_for_state(delivery, "SUCCEEDED")
    assert not server.fake_agent.prompts[1]["resumed"]


def test_create_concurrent_on_one_worktree_has_one_winner(server, tmp_path):
    (tmp_path / "link").symlink_to(server.root)
    clients = [server.reviewer, server.create_client("ria", "reviewer", workspace=tmp_path / "link")]
    workflow, initial_count = server.publish_workflow(ASK), len(list(server.reviewer.deliveries()))

    def create_delivery(client):
        try:
            return client.create_delivery(workflow, "Wait.").id
        except InterlockError as error:
            return error.reason

    for number in range(1, 6):
        with ThreadPoolExecutor() as pool:
            outcomes = list(pool.map(create_delivery, clients))
        outcomes.remove("INTENT_CONFLICT")
        assert [intent.delivery_id for intent in server.reviewer.intents()] == outcomes
        assert len(list(server.reviewer.deliveries())) == initial_count + number
        server.reviewer.abandon_delivery(*outcomes)


def test_abandon_with_undo_restores_worktree(server):
    before = read_tree(server.root)
    server.block_sessions("implement.1")
    delivery = server.start_delivery(
        make_command_step("mkdir -p made/deep && seq 3 > made/deep/file"), IMPLEMENT
    )
    with server.open_session_client("implement.1") as agent:
        agent.edit("src/answer.txt", "wrong", "right")
        agent.run("chmod +x src/answer.txt; mv tests moved; ln -s moved link")
        running = agent.run("touch begun; sleep 600", detach=True)
        wait_until((server.root / "begun").exists)
        abandoned = server.reviewer.abandon_delivery(delivery.id, undo=True)
        assert not server.fake_agent.is_running
    assert read_tree(server.root) == before
    assert (get_delivery_state(abandoned.delivery), abandoned.delivery.undone_by) == (
        "ABANDONED",
        abandoned.undo.id,
    )
    assert get_state(server.reviewer.get(running.id)) == "CANCELLED"
    assert server.reviewer.abandon_delivery(delivery.id, undo=True).undo.id == abandoned.undo.id
    assert get_state(server.agent.write("free.txt", "x")) == "EXECUTED"


def test_abandon_undo_conflict_changes_nothing_and_stops(server):
    delivery = server.wait_for_state(
        server.start_delivery(make_command_step("echo ours > src/answer.txt; touch new"), ASK), "WAITING"
    )
    server.write_files({"src/answer.txt": b"mine\n"})
    before = read_tree(server.root)
    with assert_raises_reason("UNDO_CONFLICT"):
        server.reviewer.abandon_delivery(delivery.id, undo=True)
    assert (server.wait_for_state(delivery, "STOPPED").reason, read_tree(server.root)) == (
        "UNDO_CONFLICT",
        before,
    )
    assert get_delivery_state(server.reviewer.abandon_delivery(delivery.id).delivery) == "ABANDONED"

    server.write_files({"src/answer.txt": b"ours\n"})
    server.reviewer.abandon_delivery(delivery.id, undo=True)
    assert server.read_files()["src/answer.txt"] == b"wrong\n"


def test_create_retry_returns_same_delivery(server):
    workflow = server.publish_workflow(ASK)
    first, second = (
        server.reviewer.create_delivery(workflow, "Wait.", request_id=workflow) for _ in range(2)
    )
    assert first.id == second.id
    with assert_raises_reason("REQUEST_ID_REUSED"):
        server.reviewer.create_delivery(workflow, "Hurry.", request_id=workflow)


def test_create_invalid_request_leaves_no_delivery_or_slot(server):
    for bad in (
        {"task": " \n"},
        {"scope": ["../up"]},
        {"goals": [GOAL, GOAL]},
        {"goals": [Goal(name="empty")]},
        {"goals": [Goal(name="open", verify_command="true", verify_pattern="(")]},
    ):
        with assert_raises_reason("INVALID_REQUEST"):
            server.start_delivery(ASK, **bad)
    os.remove(server.root / ".interlock/roles.toml")
    with assert_raises_reason("INVALID_ROLES"):
        server.start_delivery(IMPLEMENT, VERIFY)
    assert not list(server.reviewer.deliveries(open=True))
    assert not server.reviewer.intents()


def test_close_archives_transcript_and_removes_agent_state(server):
    secret = "ghp_" + "a1" * 18
    server.fake_agent.set_script([make_message_step(f"The Okapi has the key {secret}. " + "More. " * 5000)])
    delivery = server.wait_for_state(server.start_delivery(IMPLEMENT, ASK), "WAITING")
    directory, live = server.home / "deliveries" / delivery.id, list(server.reviewer.transcript(delivery.id))
    assert directory.is_dir()
    assert [entry.kind for entry in live] == ["brief", "note"]
    assert secret not in live[1].text
    assert len(live[1].text) <= 8000

    server.reviewer.abandon_delivery(delivery.id)
    assert not directory.exists()
    assert list(server.reviewer.transcript(delivery.id)) == live
    assert list(server.reviewer.transcript(search="oKAPI")) == live[1:]
    assert run_sql(server.home, "delivery", "SELECT count(*) FROM entries") == [(0,)]
    query = "SELECT length(entries) FROM archives WHERE delivery_id = ?"
    assert run_sql(server.home, "delivery", query, delivery.id)[0][0] < 2000


def test_lists_and_events_omit_scoped_content(server):
    server.fake_agent.set_script([make_message_step("hush-message")])
    goal = Goal(name="quiet", verify_command="echo hush-output; pwd; false")
    steps = make_command_step("echo hush-command"), IMPLEMENT, CHECK | {"attempts": 1}
    delivery = server.wait_for_state(
        server.start_delivery(*steps, task="hush-task", goals=[goal], title=f"In {server.root}"), "FAILED"
    )
    revisions = []
    for event in server.monitor.watch(actor=delivery.agent):
        assert not [word for word in ("hush", "prompt in", str(server.directory)) if word in str(event)]
        revisions += [event.delivery] * event.HasField("delivery")
        if event.delivery.HasField("closed_at"):
            break
    assert [entry.revision for entry in revisions] == list(range(1, delivery.revision + 1))
    assert revisions[-1] == delivery == next(server.monitor.deliveries())


def test_visibility_follows_caller_identity(server):
    earlier = server.wait_for_state(server.start_delivery(make_command_step("true")), "SUCCEEDED")
    server.block_sessions("implement.1")
    delivery = server.start_delivery(IMPLEMENT)
    with server.open_session_client("implement.1") as agent:
        assert (
            [entry.id for entry in agent.deliveries()]
            == [agent.delivery_detail("").delivery.id]
            == [delivery.id]
        )
        assert {entry.delivery_id for entry in agent.transcript()} == {delivery.id}
        with assert_raises_reason("NOT_FOUND"):
            agent.delivery(earlier.id)
        with assert_raises_reason("PERMISSION_DENIED"):
            agent.add_note("", "I pass myself.", passes=True)

        with assert_raises_reason("PERMISSION_DENIED"):
            server.agent.delivery_detail(delivery.id)
        other_workspace_client = server.create_client(
            "eve", "reviewer", token=server.issue_token("eve", "reviewer", workspaces=["other"])
        )
        assert not list(other_workspace_client.deliveries())
        assert not list(other_workspace_client.transcript())
        with assert_raises_reason("NOT_FOUND"):
            other_workspace_client.abandon_delivery(delivery.id)
        with assert_raises_reason("PERMISSION_DENIED"):
            other_workspace_client.create_delivery(server.publish_workflow(ASK), "Wait.")


def test_pagination_returns_each_item_once(server):
    deliveries = [
        server.wait_for_state(server.start_delivery(make_command_step("echo paged; false")), "FAILED")
        for _ in range(3)
    ]

    async def collect_pages(rpc, request, field):
        async with AsyncClient(server.address, server.issue_token("rex", "reviewer")) as client:
            return [item async for item in iter_pages(getattr(client._deliveries, rpc), request, field)]

    listing = ListDeliveriesRequest(workspace=deliveries[0].workspace, page_size=2)
    assert asyncio.run(collect_pages("ListDeliveries", listing, "deliveries")) == deliveries[::-1]
    entries = asyncio.run(
        collect_pages("ReadTranscript", ReadTranscriptRequest(search="paged", page_size=1), "entries")
    )
    assert [entry.delivery_id for entry in entries] == [delivery.id for delivery in deliveries]
