"""Kills, shutdowns and tampering. Each test leaves the shared server running."""

import json
import re
import signal
import subprocess
import sys

import pytest

from interlock.v1.delivery_pb2 import Delivery, Goal, Manifest
from interlock_common.rpc.idempotency import hash_message
from interlock_common.workflows.archive import pack
from support import crashing_delivery_server
from support.checks import assert_raises_reason, get_state, wait_until
from support.deliveries import (
    ASK,
    CHECK,
    FIX,
    IMPLEMENT,
    PROJECT,
    DeliveryServer,
    get_delivery_state,
    make_command_step,
    write_workflow,
)
from support.fake_agent import make_blocking_step, make_tool_step
from support.tables import run_sql

pytestmark = pytest.mark.delivery


@pytest.fixture
def crash_log(server, tmp_path):
    """Runs a server that crashes at every step boundary, and yields the path of its crash log."""
    original_command, log_path = server.command, tmp_path / "kills"
    server.command = sys.executable, crashing_delivery_server.__file__, str(log_path)
    server.restart()
    yield log_path
    last_pid = json.loads((server.home / "server.json").read_text())["pid"]
    server.kill()
    wait_until(lambda: has_ended(last_pid))
    server.command = original_command
    server.start()


def has_ended(pid):
    status = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return status.strip()[:1] in (b"", b"Z")


def test_kill_at_each_step_boundary_repeats_no_effect(server, crash_log):
    counting = Goal(name="counts", verify_command="echo goal >> src/log; test $(grep -c goal src/log) = 2")
    server.reviewer = server.create_client("rex", "reviewer", patience=60)
    delivery = server.start_delivery(
        make_command_step("echo step >> src/log"), IMPLEMENT, CHECK, goals=[counting]
    )
    delivery = server.wait_for_state(delivery, "SUCCEEDED")

    steps = ["command.1", "implement.1", "check.1", "implement.2", "check.2"]
    boundaries = [*(f"OPEN {step}" for step in steps), "FREEING_SLOT", "CLOSED"]
    moments = [f"{side} {boundary}" for boundary in boundaries for side in ("before", "after")]
    wait_until(
        lambda: crash_log.read_text().endswith("after CLOSED\nkilled\n")
    )  # A read may come just before.
    assert crash_log.read_text().splitlines() == [line for moment in moments for line in (moment, "killed")]
    assert server.read_files()["src/log"] == b"step\ngoal\ngoal\n"
    assert [prompt["session"] for prompt in server.fake_agent.prompts] == ["implement.1", "implement.2"]
    assert list(server.reviewer.deliveries(delivery.workspace)) == [delivery]
    assert not server.reviewer.intents()
    assert [entry.kind for entry in server.reviewer.transcript(delivery.id)] == ["brief", "failure", "brief"]


def test_split_services_restarts_do_not_fail_delivery(tmp_path):
    with DeliveryServer(tmp_path, split=True) as server:
        server.fake_agent.set_script([make_blocking_step()], [FIX])
        delivery = server.start_delivery(IMPLEMENT, CHECK, ASK, make_command_step("touch shipped"))
        wait_until(lambda: server.fake_agent.blocked_count)
        server.restart("delivery")
        server.wait_for_state(delivery, "WAITING")
        server.kill("registry")
        server.reviewer.finish_step(delivery.id)
        server.start("registry")
        assert server.wait_for_state(delivery, "SUCCEEDED").steps[0].attempt == 1
        server.reviewer.abandon_delivery(delivery.id, undo=True)
        assert server.read_files().keys() - PROJECT.keys() == {".interlock/roles.toml"}
        assert server.read_files()["src/answer.txt"] == PROJECT["src/answer.txt"]


def test_resumed_turn_deduplicates_only_unanswered_call(server):
    read_step, append = (
        make_tool_step("run", command="cat src/log"),
        make_tool_step("run", command="echo x >> src/log"),
    )
    server.write_files({"src/log": b"start\n"})
    server.fake_agent.set_script(
        [read_step, append, make_blocking_step()], [append, read_step, append, read_step]
    )
    delivery = server.start_delivery(IMPLEMENT)
    wait_until(lambda: server.fake_agent.blocked_count)
    assert server.kill() == [-signal.SIGKILL]
    server.start()

    assert server.wait_for_state(delivery, "SUCCEEDED").steps[0].attempt == 1
    assert server.read_files()["src/log"] == b"start\nx\nx\n"
    assert [result.count("\nx") for result in server.fake_agent.results[3::2]] == [1, 2]
    first, second = server.fake_agent.prompts
    assert second["resumed"]
    assert second["conversation"] == first["conversation"]
    assert "`echo x >> src/log` exited with 0" in second["brief"]
    with assert_raises_reason("UNAUTHENTICATED"):
        server.create_client("fake", "agent", token=first["tools"]["INTERLOCK_TOKEN"]).write("src/late", "x")


def test_kill_during_command_reruns_goal_but_stops_action_step(scanning_server):
    server = scanning_server
    line = "echo ran >> src/log; test $(wc -l < src/log) = 2 || sleep 600"
    step_delivery, step_log = server.start_delivery(make_command_step(line)), server.root / "src/log"
    server.switch_workspace()
    goal_delivery = server.start_delivery(IMPLEMENT, CHECK, goals=[Goal(name="slow", verify_command=line)])
    wait_until(lambda: all(log.exists() and log.read_bytes() for log in (step_log, server.root / "src/log")))
    assert server.kill() == [-signal.SIGKILL]
    server.start()

    assert server.wait_for_state(goal_delivery, "SUCCEEDED").steps[1].attempt == 1
    assert (server.wait_for_state(step_delivery, "STOPPED").reason, step_log.read_bytes()) == (
        "CUT_OFF",
        b"ran\n",
    )
    assert [get_state(action) for action in server.reviewer.actions(requester=step_delivery.agent)] == [
        "INTERRUPTED"
    ]
    server.reviewer.recover_delivery(step_delivery.id, resolution="rerun")
    server.wait_for_state(step_delivery, "SUCCEEDED")
    assert step_log.read_bytes() == b"ran\nran\n"

    with assert_raises_reason(
        "UNDO_CONFLICT"
    ) as refusal:  # The interrupted command's paths may contain a person's edits.
        server.reviewer.abandon_delivery(step_delivery.id, undo=True)
    advised = re.search("`interlock (undo .*?)`", refusal.value.message)[1].split()
    root = step_log.parent.parent
    assert b"add . " in server.run_cli(*advised[:-1], "-y", cwd=root).stderr
    assert server.run_cli(*advised, "-y", cwd=root).returncode == 0
    server.reviewer.abandon_delivery(step_delivery.id, undo=True)
    assert not step_log.exists()


def test_shutdown_stops_agent_and_resumes_pending_approval(server):
    server.block_sessions("implement.1")
    delivery = server.start_delivery(IMPLEMENT, ASK)
    with server.open_session_client("implement.1") as agent:
        pending = agent.write("src/.env", "A=1")
        assert server.kill(signal_number=signal.SIGTERM) == [0]
        assert not server.fake_agent.is_running
        server.start()
        wait_until(lambda: len(server.fake_agent.prompts) == 2)
        assert f"{pending.id[:8]} file.write src/.env is PENDING" in server.fake_agent.prompt_texts[1]
        server.approve_action(pending)
    server.wait_for_state(delivery, "WAITING")


def test_tampering_stops_only_affected_delivery(server, tmp_path):
    def start_waiting_delivery(*steps):
        return server.wait_for_state(
            server.switch_workspace().start_delivery(*steps, goals=[Goal(name="g", verify_command=":")]),
            "WAITING",
        )

    edited, corrupted, repacked, replaced, intact = (start_waiting_delivery(ASK) for _ in range(5))
    drifted = start_waiting_delivery(ASK, IMPLEMENT)
    server.kill()

    # Update the stored hash too, so that only the seal detects the edit.
    ((manifest, summary),) = run_sql(
        server.home, "delivery", "SELECT manifest, delivery FROM deliveries WHERE id = ?", edited.id
    )
    manifest, summary = Manifest.FromString(manifest), Delivery.FromString(summary)
    manifest.goals[0].verify_command = "true"
    summary.manifest_sha256 = hash_message(manifest).hex()
    query = "UPDATE deliveries SET manifest = ?, delivery = ? WHERE id = ?"
    run_sql(
        server.home, "delivery", query, manifest.SerializeToString(), summary.SerializeToString(), edited.id
    )
    run_sql(server.home, "delivery", query, b"\xff", b"\xff", corrupted.id)
    run_sql(
        server.home,
        "registry",
        "UPDATE workflow_archives SET archive = ? WHERE sha256 = ?",
        b"x",
        repacked.package.sha256,
    )
    run_sql(server.home, "registry", "DELETE FROM workflow_versions WHERE name = ?", replaced.package.name)
    server.fake_agent.set_capabilities(version="1.0.1")
    try:
        server.start()
        wait_until(
            lambda: (
                [get_delivery_state(d) for d in server.reviewer.deliveries(open=True)].count("STOPPED") == 5
            )
        )
        server.reviewer.publish_workflow(
            pack(write_workflow(tmp_path, [make_command_step("true")], replaced.package.name))
        )
        for delivery in (edited, corrupted, repacked, replaced, drifted):
            reason = "PROVIDER_MISMATCH" if delivery is drifted else "TAMPERED"
            with assert_raises_reason(reason):
                server.reviewer.recover_delivery(delivery.id)
            assert server.wait_for_state(delivery, "STOPPED").reason == reason
    finally:
        server.fake_agent.set_capabilities(version="1.0.0")

    server.reviewer.recover_delivery(drifted.id)
    for delivery in (intact, drifted):
        server.reviewer.finish_step(server.wait_for_state(delivery, "WAITING").id)
        server.wait_for_state(delivery, "SUCCEEDED")
    for delivery in (edited, corrupted, repacked, replaced):
        assert (
            get_delivery_state(server.reviewer.abandon_delivery(delivery.id, undo=True).delivery)
            == "ABANDONED"
        )
    assert not server.reviewer.intents()
