"""Every home that a released version wrote opens without loss."""

import time
from datetime import timedelta

import pytest

from interlock.v1.intent_pb2 import INTENT_STEP_EXPIRED
from support.checks import assert_raises_reason, get_state, read_tree
from support.deliveries import get_delivery_state
from support.released_home import DELIVERY_WORKSPACE, LARGE_CONTENT, read_responses, restore_home

HOMES_WITH_DELIVERY = ["0.2.0-sqlite", "0.2.0-postgres"]


@pytest.fixture
def released_server(request, tmp_path, home_name):
    database_url = request.getfixturevalue("postgres").create_database() if "postgres" in home_name else ""
    server = restore_home(home_name, tmp_path, database_url)
    (delivery_root := server.home.parent / DELIVERY_WORKSPACE).mkdir()
    (delivery_root / "built").write_text("built\n")
    with server:
        yield server


@pytest.mark.parametrize("home_name", ["0.1.0-sqlite", *HOMES_WITH_DELIVERY])
def test_upgrade_keeps_actions_events_intents_grants_and_backups(released_server, home_name, monkeypatch):
    server = released_server
    actions, events, _ = read_responses(home_name)
    pending, deleted, *_ = actions
    assert list(server.reviewer.actions()) == actions
    assert list(server.monitor.watch(events[2].cursor, until_now=True))[: len(events) - 3] == events[3:]

    claimed = [event.intent.intent for event in events if event.HasField("intent")][-1]
    assert claimed in server.agent.intents() or any(
        (event.intent.intent, event.intent.step) == (claimed, INTENT_STEP_EXPIRED)
        for event in server.monitor.watch()
    )

    with monkeypatch.context() as earlier:
        earlier.setattr(time, "time", pending.created_at.ToSeconds)
        revoked = server.issue_token("bo", "agent", timedelta(days=36500))
    with assert_raises_reason("UNAUTHENTICATED") as caught:
        server.create_client("bo", "agent", token=revoked).get(pending.id)
    assert "revoked" in caught.value.message

    server.approve_action(pending)
    assert get_state(server.agent.write("src/granted", "")) == "EXECUTED"
    server.undo_action(deleted)
    assert server.read_files() == {"large": LARGE_CONTENT, "src/new": b"text", "src/granted": b""}


@pytest.mark.parametrize("home_name", HOMES_WITH_DELIVERY)
def test_upgrade_keeps_captured_command_undoable(released_server, home_name):
    (_, _, removal, _), _, _ = read_responses(home_name)
    released_server.undo_action(removal)
    assert released_server.read_files() == {"captured": b"before\n"}


@pytest.mark.parametrize("home_name", HOMES_WITH_DELIVERY)
def test_upgrade_waiting_delivery_finishes_and_is_undone(released_server, home_name):
    reviewer = released_server.reviewer
    _, _, (delivery,) = read_responses(home_name)
    assert list(reviewer.deliveries()) == [delivery]

    reviewer.finish_step(delivery.id)
    assert get_delivery_state(reviewer.wait_for_delivery(delivery.id)) == "SUCCEEDED"
    reviewer.abandon_delivery(delivery.id, undo=True)
    assert read_tree(released_server.home.parent / DELIVERY_WORKSPACE) == {}
