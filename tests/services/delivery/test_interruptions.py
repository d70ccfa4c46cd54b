"""Recovery of a delivery whose action step was interrupted."""

import pytest

from interlock.v1.delivery_pb2 import Goal
from support.checks import assert_raises_reason, wait_until
from support.deliveries import ASK, IMPLEMENT, make_command_step
from support.fake_agent import make_crash_step

pytestmark = pytest.mark.delivery


def start_blocked_step(server):
    """Starts a delivery whose command appends to `log`, and blocks unless the file `ready` exists."""
    line = "echo first >> log; test -e ready || sleep 600; echo second >> log"
    delivery = server.start_delivery(
        make_command_step(line), goals=[Goal(name="log", verify_command="grep first log")]
    )
    wait_until(lambda: server.read_files().get("log"))
    return delivery


def test_recover_after_kill_requires_resolution(scanning_server):
    server = scanning_server
    roots, deliveries = {}, {}
    for resolution in ("undo", "rerun", "skip"):
        deliveries[resolution], roots[resolution] = start_blocked_step(server.switch_workspace()), server.root
    server.kill()
    for root in roots.values():
        (root / "notes.txt").write_bytes(b"saved while the server was down\n")
    server.start()

    expected_logs = {"undo": b"first\nsecond\n", "rerun": b"first\nfirst\nsecond\n", "skip": b"first\n"}
    for resolution, root in roots.items():
        delivery = server.wait_for_state(deliveries[resolution], "STOPPED")
        with assert_raises_reason("DELIVERY_STATE") as refusal:
            server.reviewer.recover_delivery(delivery.id)
        assert refusal.value.metadata["action"] == delivery.interrupted_action
        assert "notes.txt" in delivery.guidance
        assert ((root / "log").read_bytes(), (root / "notes.txt").exists()) == (b"first\n", True)

        (root / "ready").touch()
        assert server.run_cli("delivery", "recover", delivery.id, f"--{resolution}").returncode == 0
        assert not server.wait_for_state(delivery, "SUCCEEDED").interrupted_action
        assert (root / "log").read_bytes() == expected_logs[resolution]
        assert (root / "notes.txt").exists() == (resolution != "undo")


def test_recover_undo_with_overlapping_edit_stays_stopped(server):
    delivery = start_blocked_step(server)
    (action,) = server.reviewer.actions(requester=delivery.agent)
    server.reviewer.evaluate_goals(delivery.id)  # A later action in the step's session.
    server.reviewer.cancel(action.id)
    assert server.wait_for_state(delivery, "STOPPED").interrupted_action == action.id
    server.write_files({"log": b"edited\n"})
    with assert_raises_reason("UNDO_CONFLICT"):
        server.reviewer.recover_delivery(delivery.id, resolution="undo")
    assert server.wait_for_state(delivery, "STOPPED").interrupted_action == action.id
    assert server.read_files()["log"] == b"edited\n"

    server.reviewer.recover_delivery(delivery.id, resolution="skip")
    assert server.wait_for_state(delivery, "FAILED").goals_met == 0


def test_recover_undo_with_uncovered_change_is_refused(scanning_server):
    server = scanning_server
    with (server.root / "large.bin").open("wb") as file:
        file.truncate(65 << 20)
    server.write_files({"step.sh": b"echo more >> large.bin; touch log; sleep 600\n"})
    delivery = server.start_delivery(make_command_step("sh step.sh"))
    wait_until(lambda: (server.root / "log").exists())
    (action,) = server.reviewer.actions(requester=delivery.agent)
    server.reviewer.cancel(action.id)
    with assert_raises_reason("DELIVERY_STATE"):
        server.reviewer.recover_delivery(server.wait_for_state(delivery, "STOPPED").id, resolution="undo")
    assert (server.root / "log").exists()


def test_recover_after_refused_abandon_requires_resolution(server):
    delivery = server.start_delivery(
        make_command_step("echo a > base", "first"), ASK, make_command_step("echo b >> log; sleep 600")
    )
    server.wait_for_state(delivery, "WAITING")
    server.write_files({"base": b"edited\n"})
    server.reviewer.finish_step(delivery.id)
    wait_until(lambda: server.read_files().get("log"))
    with assert_raises_reason("UNDO_CONFLICT"):
        server.reviewer.abandon_delivery(delivery.id, undo=True)
    with assert_raises_reason("DELIVERY_STATE"):
        server.reviewer.recover_delivery(delivery.id)
    assert server.wait_for_state(delivery, "STOPPED").interrupted_action


@pytest.mark.parametrize("resolution", ["undo", "skip"])
def test_recover_resolution_without_interrupted_command_is_refused(server, resolution):
    server.fake_agent.set_script([make_crash_step()])
    delivery = server.wait_for_state(server.start_delivery(IMPLEMENT), "STOPPED")
    with assert_raises_reason("DELIVERY_STATE"):
        server.reviewer.recover_delivery(delivery.id, resolution=resolution)
