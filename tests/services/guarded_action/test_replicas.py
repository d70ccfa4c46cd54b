"""Two replicas with separate homes. Each test starts an operation on one and continues it on the other."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import takewhile
from types import SimpleNamespace

import grpc
import pytest

from interlock import InterlockError, proposals
from interlock.v1 import guarded_action_pb2 as pb
from interlock.v1.action_pb2 import DECISION_DENY
from interlock.v1.guarded_action_pb2_grpc import GuardedActionServiceStub
from interlock_common.database import open_database
from interlock_guarded_action.store.migrations import MIGRATIONS
from interlock_guarded_action.store.policy_state import StalePolicyError
from interlock_guarded_action.store.replicated import ReplicatedPolicyStateCache
from support.checks import assert_raises_reason, get_state, wait_until
from support.team import Team

POLICY = """extends = "record"
[[rule]]
name = "asks"
decision = "ask"
paths = "asked/"
"""


def format_deny_rule(path):
    return f'[[rule]]\nname = "never"\ndecision = "deny"\npaths = "{path}"\n'


@pytest.fixture(scope="module")
def team(tmp_path_factory, postgres):
    """Only the replica "one" is given a policy."""
    directory, url = tmp_path_factory.mktemp("replicas"), postgres.create_database()
    with Team(directory, url, policy=None) as team:
        team.root, team.policy = directory / "shop", directory / "rules.toml"
        team.policy.write_text(POLICY)
        command = ["sh", "-c", f'echo "$INTERLOCK_WAITING_ID" >> {directory}/notified']
        notify = {"notify__command": json.dumps(command), "notify__interval": "50ms"}
        team.add("hub", "observation", "registry", "file-mutation", "executors", directories=[team.root])
        team.add("one", "guarded-action", policy=team.policy, **notify)
        team.add("two", "guarded-action", **notify)
        team.start()
        monitor = team.create_client("mo", "monitor", "hub")
        wait_until(lambda: any(entry.version for entry in monitor.entries("terminal")))
        yield team


def create_clients(team, name):
    agent, reviewer = (
        team.create_client(*identity, name, workspace="shop")
        for identity in [("ada", "agent"), ("rex", "reviewer")]
    )
    return SimpleNamespace(agent=agent, reviewer=reviewer)


@pytest.fixture
def one(team):
    return create_clients(team, "one")


@pytest.fixture
def two(team):
    return create_clients(team, "two")


def run_concurrently(*calls):
    """Returns each call's result, or the reason of its error."""

    def get_outcome(call):
        try:
            return call()
        except InterlockError as error:
            return error.reason

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(get_outcome, calls))


def start_blocking_command(team, agent, name):
    """Starts a command that appends a line to the file `name`, and ends once `name.go` exists."""
    line = f"echo ran >> {name}; echo before; until [ -e {name}.go ]; do sleep 0.05; done; echo after"
    action = agent.propose(proposals.run(line), detach=True)
    wait_until(lambda: agent.output(action.id) == b"before\n")
    return action, (team.root / f"{name}.go").touch


def list_events(team, reviewer):
    """Returns every event so far."""
    last = reviewer.write(f"mark{time.time_ns()}", "")
    return list(
        takewhile(
            lambda event: event.action_id != last.id, team.create_client("mo", "monitor", "hub").watch()
        )
    )


def call_rpc(team, name, method, request):
    with grpc.insecure_channel(team[name].address) as channel:
        metadata = [("authorization", f"Bearer {team.issue_token('ada', 'agent')}")]
        return getattr(GuardedActionServiceStub(channel), method)(request, metadata=metadata, timeout=20)


def test_propose_on_both_replicas_executes_once(team, one, two):
    first, second = run_concurrently(
        *(lambda r=r: r.agent.run("echo ran >> once", request_id="once") for r in (one, two))
    )
    assert (first, get_state(first), (team.root / "once").read_text()) == (second, "EXECUTED", "ran\n")


def test_concurrent_decisions_have_one_winner_and_one_notification(team, one, two):
    action, notified = one.agent.write("asked/first", "1"), team.directory / "notified"
    wait_until(lambda: notified.exists() and action.id in notified.read_text())
    later = two.agent.write("asked/later", "1")
    wait_until(lambda: later.id in notified.read_text())
    *decisions, ended = run_concurrently(
        lambda: one.reviewer.approve(action.id, action.digest),
        lambda: two.reviewer.reject(action.id),
        lambda: two.agent.wait(action.id),
    )
    assert decisions in ([ended, "ALREADY_DECIDED"], ["ALREADY_DECIDED", ended])
    assert (team.root / "asked/first").exists() == (get_state(ended) == "EXECUTED")
    assert notified.read_text().split() == [action.id, later.id]


def test_run_can_be_read_and_cancelled_on_other_replica(team, one, two):
    action, _ = start_blocking_command(team, one.agent, "cancelled")
    output = two.agent.stream_output(action.id)
    assert next(output).data == b"before\n"
    cancelled = two.reviewer.cancel(action.id)
    assert (get_state(cancelled), cancelled.cancelled_by, list(output)) == ("CANCELLED", "rex", [])
    assert one.agent.wait(action.id) == cancelled


def test_delegated_action_can_be_retried_and_ended_on_other_replica(team, one):
    proposal = proposals.run("echo mine")
    proposal.delegated = True
    start = pb.StartActionRequest(id=one.agent.propose(proposal).id, call={"id": "c"}, request_id="start")
    started = call_rpc(team, "one", "StartAction", start).action
    assert (get_state(started), call_rpc(team, "two", "StartAction", start).action) == ("EXECUTING", started)
    start.request_id = "another"
    with pytest.raises(grpc.RpcError):
        call_rpc(team, "two", "StartAction", start)
    report = pb.EndActionRequest(call_id="c", report={"exit_code": 0, "output": b"mine\n"})
    (ended,) = call_rpc(team, "two", "EndAction", report).actions
    assert (get_state(ended), one.agent.output(ended.id)) == ("EXECUTED", b"mine\n")


def test_freeze_applies_immediately_and_concurrent_thaws_execute_once(team, one, two):
    freeze = one.reviewer.freeze()
    held = two.agent.run("echo ran >> held")
    assert (get_state(held), two.reviewer.freeze()) == ("PENDING", freeze)
    run_concurrently(one.reviewer.thaw, two.reviewer.thaw)
    assert (get_state(one.agent.wait(held.id)), (team.root / "held").read_text()) == ("EXECUTED", "ran\n")


async def test_version_check_fails_after_change_by_other_replica(tmp_path, postgres):
    url = postgres.create_database()
    local_database, other_database = (
        open_database(tmp_path / name, url, "guarded-action") for name in ("here", "there")
    )
    with closing(local_database), closing(other_database):
        local_database.apply_migrations("guarded-action", MIGRATIONS)
        policy_state = ReplicatedPolicyStateCache(local_database)
        await policy_state.refresh_parts()
        check_version = policy_state.make_version_check()
        await other_database.write(ReplicatedPolicyStateCache(other_database).invalidate_version)
        with pytest.raises(StalePolicyError):
            await local_database.write(check_version)
        await policy_state.refresh_parts()
        await local_database.write(policy_state.make_version_check())


def test_grant_uses_and_revocation_are_shared_by_replicas(one, two):
    asked = one.agent.write("asked/grant", "1")
    shown = one.reviewer.draft_grant(asked.id, 3)
    one.reviewer.grant(asked.id, shown, 3)
    writes = [lambda n=n: (one, two)[n % 2].agent.write(f"asked/{n}", "1") for n in range(8)]
    assert sorted(map(get_state, run_concurrently(*writes))) == ["EXECUTED"] * 3 + ["PENDING"] * 5
    grant = one.reviewer.grant(asked.id, shown, 3)
    assert get_state(two.agent.write("asked/granted", "1")) == "EXECUTED"
    assert [listed.uses for listed in one.reviewer.grants()] == [1]
    one.reviewer.revoke_grant(grant.id)
    assert get_state(two.agent.write("asked/revoked", "1")) == "PENDING"


def test_token_revocation_applies_immediately_on_other_replica(team, one):
    agent = team.create_client("bo", "agent", "two", workspace="shop")
    assert get_state(agent.write("bo", "1")) == "EXECUTED"
    one.reviewer.revoke_tokens("bo")
    with assert_raises_reason("UNAUTHENTICATED"):
        agent.write("bo-again", "1")


def test_last_good_workspace_policy_applies_on_other_replica(team, one, two):
    policy_path = team.root / ".interlock/policy.toml"
    policy_path.parent.mkdir()
    policy_path.write_text(format_deny_rule("ours"))
    assert get_state(one.agent.write("ours", "1")) == "DENIED"
    policy_path.write_text("curly = 1")
    assert [get_state(two.agent.write(name, "1")) for name in ("ours", "other")] == ["DENIED", "PENDING"]
    assert len(one.reviewer.status().policy_problems) == 1
    policy_path.unlink()
    assert [get_state(replica.agent.run("true")) for replica in (one, two)] == ["EXECUTED"] * 2
    assert not two.reviewer.status().policy_problems
    updates = [
        event.policy for event in list_events(team, one.reviewer) if event.workspace and event.policy.name
    ]
    assert [update.broken for update in updates] == [False, True, False]


def test_failover_from_dead_replica_completes_run_and_keeps_policy(team, one, two):
    team.policy.write_text(POLICY + format_deny_rule("secret"))
    wait_until(lambda: two.reviewer.explain_path("secret").ruling.decision == DECISION_DENY)
    action, release_command = start_blocking_command(team, one.agent, "orphan")
    team.kill("one")
    release_command()
    assert (get_state(two.agent.wait(action.id)), two.agent.output(action.id)) == (
        "EXECUTED",
        b"before\nafter\n",
    )
    assert (team.root / "orphan").read_text() == "ran\n"

    team.kill("two")
    team.start("two", "one")
    assert get_state(two.agent.write("secret", "1")) == "DENIED"
    changes = [event for event in list_events(team, two.reviewer) if event.policy.name == "rules.toml"]
    assert len(changes) == 1


def test_failover_from_stalled_replica_is_unaffected_by_its_resumption(team, one, two):
    action, release_command = start_blocking_command(team, one.agent, "stalled")
    team.suspend_processes("one")
    try:
        release_command()
        ended = two.agent.wait(action.id, timeout=90)
    finally:
        team.resume_processes("one")
    assert (get_state(ended), one.agent.get(action.id)) == ("EXECUTED", ended)
    assert (one.agent.output(action.id), (team.root / "stalled").read_text()) == (b"before\nafter\n", "ran\n")


def test_run_that_ends_during_database_outage_is_recorded_afterwards(team, postgres, one, two):
    action, release_command = start_blocking_command(team, one.agent, "outage")
    postgres.stop("immediate")
    try:
        release_command()
        with assert_raises_reason("UNAVAILABLE"):
            team.create_client("ada", "agent", "two", workspace="shop", patience=0.5).write("meanwhile", "1")
    finally:
        postgres.start()
    assert (get_state(two.agent.wait(action.id)), two.agent.output(action.id)) == (
        "EXECUTED",
        b"before\nafter\n",
    )
    assert (team.root / "outage").read_text() == "ran\n"
