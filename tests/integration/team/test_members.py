"""Team membership, and failover between replicas."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from interlock.v1.registry_pb2 import CAPABILITY_EXECUTOR_READY
from interlock_common.durable_io import write_private_file
from support.checks import get_state, wait_until
from support.team import Team


def test_each_machine_registers_own_built_in_executors(team):
    def list_ready_machines(monitor):
        return {
            entry.machine
            for entry in monitor.entries("terminal")
            if entry.capability == CAPABILITY_EXECUTOR_READY
        }

    monitors = [team.create_client("mo", "monitor", name) for name in ("hub", "twin", "b")]
    wait_until(lambda: all(list_ready_machines(monitor) == {"a", "b"} for monitor in monitors))


def test_call_fails_over_from_suspended_and_killed_replicas(postgres, tmp_path):
    with Team(tmp_path, postgres.create_database(), "record") as team:
        others = "observation", "file-mutation", "executors", "guarded-action"
        team.add("machine", *others, directories=[tmp_path / "shop"])
        team.add("first", "registry")
        team.start()
        client = team.create_client("ada", "agent", "machine")
        assert get_state(client.write("1", "x")) == "EXECUTED"
        team.suspend_processes("first")
        with ThreadPoolExecutor() as threads:
            blocked_call = threads.submit(client.write, "2", "x")  # Sent to the only replica that there is.
            team.add("second", "registry")
            team.start()
            assert get_state(blocked_call.result()) == "EXECUTED"
        team.resume_processes("first")
        team.kill("second")
        assert get_state(client.write("3", "x")) == "EXECUTED"


def test_second_replica_in_home_takes_over_server_file(team):
    def read_announced_address():
        return json.loads((team["hub"].home / "server.json").read_text())["address"]

    first, second = sorted(["hub", "twin"], key=lambda name: team[name].address != read_announced_address())
    team.kill(first)
    try:
        wait_until(lambda: read_announced_address() == team[second].address)
    finally:
        team.start(first)


def test_join_with_different_signing_key_is_rejected(team):
    write_private_file(team.add("stranger", "registry").home / "signing.key", b"0" * 64)
    try:
        with pytest.raises(RuntimeError, match="UNAUTHENTICATED"):
            team.start("stranger")
    finally:
        team.processes.pop("stranger")
