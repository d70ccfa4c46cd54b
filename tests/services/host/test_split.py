"""Each service in its own process, while one of them is unavailable."""

from itertools import takewhile

import pytest

from interlock.v1.registry_pb2 import CAPABILITY_EXECUTOR_READY
from interlock_common.auth.tokens import TokenAuthority
from interlock_common.config.settings import Settings
from interlock_host.server import start_services
from support.checks import assert_raises_reason, get_state, wait_until
from support.subprocess_server import SubprocessServer


@pytest.fixture(scope="module")
def split_server(tmp_path_factory):
    with SubprocessServer(tmp_path_factory.mktemp("split"), split=True, registry__heartbeat="1s") as server:
        yield server


def test_action_without_observation_executes_and_publishes_later(split_server):
    split_server.kill("observation")
    action = split_server.approve_action(split_server.agent.write("unobserved.txt", "x"))
    assert split_server.read_files()["unobserved.txt"] == b"x"

    split_server.start("observation")
    states = (get_state(event.action) for event in split_server.monitor.watch(action_id=action.id))
    earlier_states = list(takewhile(lambda name: name != "EXECUTED", states))
    assert earlier_states == ["PENDING", "APPROVED", "EXECUTING"]


def test_propose_without_file_mutation_is_unavailable(split_server):
    split_server.kill("file-mutation")
    with assert_raises_reason("UNAVAILABLE") as caught:
        split_server.create_client("ada", "agent", patience=0).write("refused.txt", "x")
    assert "file-mutation" in caught.value.message
    split_server.start("file-mutation")
    assert "refused.txt" not in split_server.read_files()
    split_server.approve_action(split_server.agent.write("refused.txt", "x"))


@pytest.mark.parametrize("service", ["registry", "file-mutation", "guarded-action"])
def test_pending_action_survives_crash_of_one_service(split_server, service):
    action = split_server.agent.write(f"{service}.txt", "kept")
    split_server.restart(service)
    split_server.approve_action(action)
    assert split_server.read_files()[f"{service}.txt"] == b"kept"
    split_server.undo_action(action)
    assert f"{service}.txt" not in split_server.read_files()


def test_executor_restarted_on_new_port_is_ready_after_first_heartbeat(tmp_path):
    with SubprocessServer(tmp_path, split=True, registry__heartbeat="1h") as server:
        server.restart("file-mutation")
        wait_until(
            lambda: {e.capability for e in server.monitor.entries("file")} == {CAPABILITY_EXECUTOR_READY}
        )


async def test_start_services_loads_revocations_before_ready(split_server, monkeypatch):
    split_server.reviewer.revoke_tokens("gone")
    split_server.kill("observation")
    loaded = []
    monkeypatch.setattr(
        TokenAuthority, "add_revocations", lambda _self, revocations: loaded.extend(revocations)
    )
    try:
        async with start_services(split_server.home, Settings(), [], only=["observation"]):
            assert [revocation.name for revocation in loaded] == ["gone"]
    finally:
        split_server.start("observation")
