"""Gated and Exact: the first decision wins, and holds only for the preview that it names."""

import asyncio

import pytest

from interlock import InterlockError, proposals
from interlock.states import OPEN_STATES, state_name
from interlock.v1.action_pb2 import Action, ActionState
from interlock_guarded_action.lifecycle.lifecycle import ActionLifecycle
from interlock_guarded_action.state_machine import advance_state
from support.checks import assert_raises_reason, compute_sha256, get_state
from support.in_process_server import JOB, InProcessServer

NO_DOCS = 'rule = [{name = "no-docs", decision = "deny", paths = "docs/", reason = "Not the docs."}]'


async def test_approve_concurrent_calls_execute_once(tmp_path):
    async with InProcessServer(tmp_path) as server:
        executor = await server.start_executor()
        action = await server.agent.propose(JOB)
        calls = [
            server.create_client(f"rex{n}", "reviewer").approve(action.id, action.digest) for n in range(8)
        ]
        results = await asyncio.gather(*calls, return_exceptions=True)
        assert sorted(result.reason for result in results) == ["", *["ALREADY_DECIDED"] * 7]
        winner = next(n for n, result in enumerate(results) if not result.reason)
        assert ((await server.agent.get(action.id)).verdict.reviewer, len(executor.started)) == (
            f"rex{winner}",
            1,
        )


async def test_concurrent_decisions_leave_files_consistent_with_winner(tmp_path):
    async with InProcessServer(tmp_path) as server:
        for n in range(12):
            action = await server.agent.write(f"f{n}", b"x")
            calls = [
                server.reviewer.approve(action.id, action.digest),
                server.reviewer.approve(action.id, action.digest, only=[f"f{n}"]),
                server.reviewer.reject(action.id),
                server.agent.cancel(action.id),
            ]
            results = await asyncio.gather(*calls[n % 4 :], *calls[: n % 4], return_exceptions=True)
            assert {a.reason for a in results if isinstance(a, Exception)} == {"ALREADY_DECIDED"}
            assert (get_state(await server.agent.wait(action.id)) == "EXECUTED") == (
                f"f{n}" in server.read_files()
            )


async def test_decision_with_stale_revision_is_refused(tmp_path):
    async with InProcessServer(tmp_path) as server:
        server.write_files({"f": b"a\n"})
        original = await server.agent.edit("f", "a", "b")
        server.write_files({"f": b"a\nmine\n"})
        current = await server.reviewer.get(original.id)
        with assert_raises_reason("REVISION_MISMATCH") as caught:
            await server.reviewer.approve(current.id, current.digest, expected_revision=original.revision)
        assert caught.value.metadata["revision"] == str(current.revision)
        for decide in (server.reviewer.reject, server.agent.cancel):
            with assert_raises_reason("REVISION_MISMATCH"):
                await decide(current.id, expected_revision=original.revision)
        with assert_raises_reason("DIGEST_MISMATCH"):
            await server.reviewer.approve(original.id, original.digest)
        await server.approve_action(current, expected_revision=current.revision)
        assert server.read_files() == {"f": b"b\nmine\n"}


async def test_approve_stale_but_applicable_edit_stays_pending_with_new_digest(tmp_path):
    async with InProcessServer(tmp_path) as server:
        server.write_files({"f": b"a\n"})
        action = await server.agent.edit("f", "a", "b")
        server.write_files({"f": b"a\nmine\n"})
        for _ in range(2):
            with assert_raises_reason("FILE_CHANGED") as caught:
                await server.reviewer.approve(action.id, action.digest, request_id="r")
            assert (caught.value.metadata["state"], server.read_files()) == ("PENDING", {"f": b"a\nmine\n"})
        server.write_files({"f": b"a\n"})
        action = await server.reviewer.get(action.id)
        await server.approve_action(action)
        assert server.read_files() == {"f": b"b\n"}


@pytest.mark.parametrize(
    ("proposal", "save"),
    [
        (proposals.write("d/f", b"new", compute_sha256(b"a\n")), {"d/f": b"mine"}),
        (proposals.write("new", b"new"), {"new": b"mine"}),
        (proposals.write("new/f", b"new"), {"new": b"mine"}),
        (proposals.edit("d/f", "a", "b"), {"d/f": b"x\n"}),
        (proposals.edit("d/f", "a", "b"), {"d/f": b"a\na\n"}),
        (proposals.delete("d/f"), {"d/f": b"mine"}),
        (proposals.delete("d"), {"d/g": b"mine"}),
        (proposals.move("d/f", "g"), {"g": b"mine"}),
        (proposals.move("d/f", "g"), {"d/f": b"mine"}),
    ],
)
async def test_approve_after_conflicting_save_fails_without_overwriting(tmp_path, proposal, save):
    async with InProcessServer(tmp_path) as server:
        server.write_files({"d/f": b"a\n"})
        action = await server.agent.propose(proposal)
        server.write_files(save)
        for _ in range(2):
            with assert_raises_reason("FILE_CHANGED"):
                await server.reviewer.approve(action.id, action.digest)
        action = await server.agent.wait(action.id)
        assert (get_state(action), action.reason) == ("FAILED", "FILE_CHANGED")
        assert server.read_files() == {"d/f": b"a\n"} | save


async def test_reject_and_cancel_record_their_caller(tmp_path):
    async with InProcessServer(tmp_path) as server:
        first, second = await server.agent.write("a", b"1"), await server.agent.write("b", b"1")
        waiter = asyncio.create_task(server.agent.wait(first.id))
        await server.reviewer.reject(first.id[:6].upper(), "Use tabs. token=hunter2")
        first = await waiter
        assert (get_state(first), first.verdict.reviewer) == ("REJECTED", "rex")
        assert first.reason == "Use tabs. token=[redacted]"
        assert (await server.reviewer.cancel(second.id)).cancelled_by == "rex"
        with assert_raises_reason("ALREADY_DECIDED") as caught:
            await server.reviewer.approve(second.id, second.digest)
        assert (caught.value.metadata["state"], server.read_files()) == ("CANCELLED", {})


async def test_undecided_action_expires(tmp_path):
    async with InProcessServer(tmp_path, actions={"pending_for": "50ms"}) as server:
        action = await server.agent.write("a", b"1")
        assert get_state(await server.agent.wait(action.id)) == "EXPIRED"


async def test_overdue_action_does_not_run_before_periodic_expiry(tmp_path, monkeypatch):
    monkeypatch.setattr(ActionLifecycle, "expire_overdue", lambda _self: asyncio.sleep(0))
    async with InProcessServer(tmp_path, "flow", actions={"pending_for": "50ms"}) as server:
        await server.reviewer.freeze()
        approved, thawed = await server.agent.write("a", b"1"), await server.agent.write("b", b"1")
        await asyncio.sleep(0.06)
        with assert_raises_reason("ALREADY_DECIDED") as caught:
            await server.reviewer.approve(approved.id, approved.digest)
        await server.reviewer.thaw()
        assert caught.value.metadata["state"] == get_state(await server.agent.get(thawed.id)) == "EXPIRED"
        assert server.read_files() == {}


async def test_deny_rule_overrides_approval_but_not_reviewer_undo(tmp_path):
    async with InProcessServer(tmp_path) as server:
        done = await server.reviewer.write("docs/done", b"1")
        assert (get_state(done), done.verdict.self_approved) == ("EXECUTED", True)
        waiting = await server.agent.write("docs/a", b"1")
        await server.use_policy(NO_DOCS)
        denied = await server.approve_action(waiting, "DENIED")
        assert (denied.verdict.rule, denied.reason) == ("no-docs", "Not the docs.")
        assert get_state(await server.reviewer.write("docs/b", b"1")) == "DENIED"
        assert (get_state(await server.reviewer.undo(done.id)), server.read_files()) == ("EXECUTED", {})


async def test_validate_only_returns_verdict_and_stores_nothing(tmp_path):
    async with InProcessServer(tmp_path, "flow") as server:
        before = await server.list_events()
        allowed = await server.agent.preview(proposals.write("a", b"one\n"))
        assert (allowed.action.id, get_state(allowed.action)) == ("", "APPROVED")
        assert allowed.preview.diffs[0].hunks[0].text == b"+one\n"
        assert get_state((await server.agent.preview(proposals.write(".env", b"1"))).action) == "PENDING"
        assert get_state((await server.reviewer.preview(proposals.write(".env", b"1"))).action) == "APPROVED"
        with pytest.raises(InterlockError):
            await server.agent.preview(proposals.delete("a"))
        assert (server.read_files(), await server.list_events()) == ({}, before)


def test_advance_state_allows_only_legal_transitions():
    def get_next_states(name):
        next_states = set()
        for target in ActionState.values():
            try:
                next_states.add(get_state(advance_state(Action(state=f"ACTION_STATE_{name}"), target)))
            except AssertionError:
                continue
        return next_states

    verdict_states = {"PENDING", "APPROVED", "DENIED"}
    unstarted = verdict_states | {"EXPIRED", "CANCELLED", "FAILED"}  # For a delegated action.
    assert get_next_states("UNSPECIFIED") == verdict_states
    assert get_next_states("PENDING") == verdict_states | {
        "REJECTED",
        "EXPIRED",
        "CANCELLED",
        "SUPERSEDED",
        "FAILED",
    }
    assert get_next_states("APPROVED") == unstarted | {"EXECUTING", "APPROVED_NOT_EXECUTING"}
    assert get_next_states("EXECUTING") == verdict_states | {"EXECUTED", "FAILED", "INTERRUPTED", "CANCELLED"}
    for final in set(ActionState.values()) - OPEN_STATES - {0}:
        assert get_next_states(state_name(final)) == set()


async def test_proposal_with_digest_fails_when_plan_changes(tmp_path):
    async with InProcessServer(tmp_path) as server:
        server.write_files({"f": b"1\n2\n"})
        edit = proposals.edit("f", "1", "one")
        action = await server.agent.propose(edit, digest=(await server.agent.preview(edit)).action.digest)
        assert get_state(await server.reviewer.get(action.id)) == "PENDING"
        server.write_files({"f": b"1\nmine\n"})
        action = await server.reviewer.get(action.id)
        assert (get_state(action), action.reason, server.read_files()) == (
            "FAILED",
            "FILE_CHANGED",
            {"f": b"1\nmine\n"},
        )
