"""Every service's queries, on each engine."""

import ast
import os
import re
import sqlite3
from contextlib import closing

import pytest

from interlock_common.database import is_postgres, open_database
from interlock_common.service.context import REPLICATED_SERVICES
from interlock_host.service_table import SERVICES
from support.checks import assert_raises_reason, get_state, wait_until
from support.deliveries import ASK, DeliveryServer, make_command_step
from support.locations import REPOSITORY_ROOT

SOURCES = REPOSITORY_ROOT / "services"


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory, url):
    with DeliveryServer(tmp_path_factory.mktemp("services"), "review", database=url) as server:
        yield server


@pytest.fixture
def server(shared_server):
    return shared_server.switch_workspace()


def test_actions_are_decided_listed_and_undone(server):
    names = ["a/b", "a-b", "a0", "A/c", "a/é"]
    actions = [server.approve_action(server.agent.write(name, name, request_id=name)) for name in names]
    assert server.agent.write("a/b", "a/b", request_id="a/b").id == actions[0].id
    assert server.reviewer.get(actions[1].id[:8]).id == actions[1].id
    assert [action.id for action in server.reviewer.actions(path="a")] == [actions[4].id, actions[0].id]
    assert not list(server.reviewer.actions(requester="ada\0"))
    assert get_state(server.reviewer.reject(server.agent.delete("a0").id, "No.")) == "REJECTED"
    assert server.reviewer.storage().used_bytes > 0

    server.reviewer.undo([action.id for action in actions])
    assert not server.read_files().keys() & names
    seen = set()
    for event in server.monitor.watch():
        if (seen := seen | {event.action_id}) >= {action.id for action in actions}:
            break


def test_undo_captured_command_restores_files(server):
    server.write_files(
        {"large": os.urandom(300_000), **{f"small/{number}": b"%d" % number for number in range(40)}}
    )
    before = server.read_files()
    action = server.approve_action(server.agent.run("rm -r large small && seq 20000"))
    assert server.reviewer.output(action.id).split()[-1] == b"20000"
    server.undo_action(action)
    assert server.read_files() == before


def test_longest_paths_are_listed_and_captured(server):
    directory = "/".join(os.urandom(100).hex() for _ in range(18))
    written = server.approve_action(server.agent.write(f"{directory}/é", "kept"))
    assert [action.id for action in server.reviewer.actions(path=directory)] == [written.id]
    before = server.read_files()
    server.undo_action(server.approve_action(server.agent.run(f"cd {directory} && mv é moved")))
    assert server.read_files() == before


def test_restart_keeps_claims_grants_freeze_and_revocations(server):
    server.agent.claim("claimed")
    pending = server.agent.write("src/first.txt", "1")
    grant = server.reviewer.grant(pending.id, server.reviewer.draft_grant(pending.id, "always"), "always")
    revoked = server.create_client("eve", "agent")
    server.reviewer.revoke_tokens("eve")
    server.reviewer.freeze()
    server.restart()

    assert server.reviewer.status().freeze.frozen
    server.reviewer.thaw()
    assert get_state(server.agent.write("src/second.txt", "2")) == "EXECUTED"
    assert server.reviewer.revoke_grant(grant.id[:8]).id == grant.id
    with assert_raises_reason("INTENT_CONFLICT"):
        server.create_client("bob", "agent").write("claimed", "mine")
    with assert_raises_reason("UNAUTHENTICATED"):
        revoked.status()


def test_delivery_succeeds_and_is_archived(server):
    delivery = server.start_delivery(make_command_step("touch made"), ASK)
    server.approve_action(
        wait_until(
            lambda: next(server.reviewer.actions(states=["ACTION_STATE_PENDING"], family="terminal"), None)
        )
    )
    wait_until(lambda: server.reviewer.delivery_detail(delivery.id).question)
    server.reviewer.finish_step(delivery.id[:6], "An okapi.")
    server.wait_for_state(delivery, "SUCCEEDED")
    assert [entry.text for entry in server.reviewer.transcript(search="OKAPI")] == ["An okapi."]
    assert delivery.package.name in [package.name for package in server.reviewer.workflows()]


def find_source_strings(service, start, url):
    """The strings in the source of `service` that match `start`, for the engine of `url`."""
    other_engine = "sqlite" if is_postgres(url) else "postgres"
    nodes = [
        node for path in (SOURCES / service).rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))
    ]
    excluded = {node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == other_engine}
    values = (node.value for node in nodes if isinstance(node, ast.Constant) and node not in excluded)
    parts = (part.strip() for value in values if isinstance(value, str) for part in value.split(";\n"))
    return {part for part in parts if re.match(start, part, re.S)}


def is_complete_statement(query):
    with (
        closing(sqlite3.connect(":memory:")) as connection,
        pytest.raises(sqlite3.OperationalError) as caught,
    ):
        connection.execute(query)
    return "no such table" in str(caught.value)


@pytest.mark.parametrize("service", SERVICES)
def test_explain_succeeds_for_every_query_in_source(shared_server, url, service):
    """Covers the queries of rare code paths too, except those that are built at run time."""
    statements = find_source_strings(
        service, r"(SELECT .* FROM|INSERT INTO .* (VALUES|FROM)|UPDATE|DELETE FROM) ", url
    )
    statements.discard("INSERT INTO blob_total VALUES (0)")  # A migration that runs before a column is added.
    queries = list(filter(is_complete_statement, statements))
    assert queries

    def explain_queries(tx):
        for table in find_source_strings(service, "CREATE TABLE", url):  # Some come with a setting.
            tx.execute(table.replace("CREATE TABLE", "CREATE TABLE IF NOT EXISTS"))
        for query in queries:
            tx.fetch_all(f"EXPLAIN {query}", *[None] * query.count("?"))

    with closing(
        open_database(shared_server.home, url, service, shared=service in REPLICATED_SERVICES)
    ) as database:
        database.commit(explain_queries)
