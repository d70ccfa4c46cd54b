"""Several processes' databases on one PostgreSQL schema, with failures of a process or of PostgreSQL."""

import asyncio
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest

from interlock_common.database import open_database
from support.checks import assert_raises_reason, wait_until
from support.numbers_table import NUMBERS, make_insert, read_numbers
from support.postgres import run_query
from support.service_harness import wait_until_async

STOP_DURING_COMMIT_SCRIPT = """
import os, pathlib, signal, sys
from interlock_common.database import open_database
def work(tx):
    tx.execute("INSERT INTO numbers VALUES (1)")
    os.kill(os.getpid(), signal.SIGSTOP)
open_database(pathlib.Path(sys.argv[1]), sys.argv[2], "test").commit(work)
"""


@pytest.fixture
def url(postgres):
    return postgres.create_database()


@pytest.fixture
def open_replica(tmp_path, url):
    """A function that opens the shared tables from a new home."""
    with ExitStack() as exit_stack:

        def open_in_new_home(url=url, **options):
            database = open_database(tmp_path / os.urandom(4).hex(), url, "test", **options)
            exit_stack.callback(database.close)
            database.apply_migrations("test", [NUMBERS])
            return database

        yield open_in_new_home


@contextmanager
def start_commit_dropping_proxy(postgres, url, *, delivered, on_drop):
    """Yields a proxy's URL and an event. Once the event is set, the next COMMIT breaks its connection."""
    armed = threading.Event()

    def relay_connection(client):
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", postgres.port)) as server:
            while data := (source := select.select([client, server], [], [])[0][0]).recv(65536):
                if source is client and armed.is_set() and b"COMMIT\0" in data:
                    armed.clear()
                    if delivered:
                        server.sendall(data)
                        server.recv(65536)
                    on_drop()
                    return
                (server if source is client else client).sendall(data)

    def accept_connections():
        with suppress(OSError):
            while True:
                threading.Thread(target=relay_connection, args=listener.accept()[:1], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept_connections, daemon=True).start()
        yield url.replace(f":{postgres.port}/", f":{listener.getsockname()[1]}/"), armed
        listener.shutdown(socket.SHUT_RDWR)


def test_commit_from_concurrent_replicas_is_serialized(open_replica):
    def insert_numbers(_):
        database = open_replica()
        for _ in range(20):
            database.commit(lambda tx: make_insert(tx.fetch_value("SELECT count(*) FROM numbers"))(tx))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(insert_numbers, range(4)))
    assert read_numbers(open_replica()) == list(range(80))
    assert read_numbers(open_replica(shared=False)) == []


def test_commit_overrides_weaker_server_defaults(open_replica, url):
    name = url.rpartition("/")[2]
    run_query(url, f"ALTER DATABASE {name} SET synchronous_commit = off")
    run_query(url, f"ALTER DATABASE {name} SET default_transaction_isolation = 'repeatable read'")
    settings = "SELECT current_setting('synchronous_commit'), current_setting('transaction_isolation')"
    assert open_replica().commit(lambda tx: tx.fetch_all(settings)) == [("on", "read committed")]


def test_pools_under_load_use_at_most_seven_connections(tmp_path, url):
    count = """SELECT count(*) FROM pg_sleep(0.01), pg_stat_activity
        WHERE datname = current_database() AND application_name = 'interlock'"""
    with ExitStack() as exit_stack, ThreadPoolExecutor(30) as threads:
        databases = [
            exit_stack.enter_context(closing(open_database(tmp_path, url, name))) for name in "abcdef"
        ]

        def count_connections(database):
            with database.open_snapshot() as tx:
                connection_count = tx.fetch_value(count)
            return max(connection_count, database.commit(lambda tx: tx.fetch_value(count)))

        assert 3 < max(threads.map(count_connections, databases * 10)) <= 7


async def test_notify_replicas_reaches_only_other_replicas(open_replica):
    first, second = open_replica(), open_replica()
    own_received, received = [], []
    first.add_listener("topic", own_received.append)
    second.add_listener("topic", received.append)
    keys = {"", "a\0'é", *map(str, range(50))}
    first.notify_replicas("another", "unheard")
    for key in keys:
        first.notify_replicas("topic", key)
    await wait_until_async(lambda: asyncio.sleep(0, set(received) - {None} == keys))
    assert not any(own_received)

    received.clear()
    first.notify_replicas("topic", "too long for PostgreSQL" * 1000)
    assert await wait_until_async(lambda: asyncio.sleep(0, received)) == [None]


async def test_exclusive_lock_has_one_holder_at_a_time(open_replica):
    holders = []

    async def run_locked(database):
        async with database.acquire_exclusive_lock("job"):
            holders.append(database)
            await asyncio.sleep(0.1)
            assert holders.pop() is database
            assert not holders

    first, second = open_replica(), open_replica()
    await asyncio.gather(run_locked(first), run_locked(first), run_locked(second))
    assert await first.read(first.list_live_replicas) == {first.replica, second.replica}
    second.close()
    await wait_until_async(lambda: first.read(lambda tx: first.list_live_replicas(tx) == {first.replica}))


async def test_postgres_restart_fails_calls_and_locks_then_recovers(open_replica, postgres):
    first, second = open_replica(), open_replica()
    received = []
    second.add_listener("topic", received.append)
    await first.write(make_insert(1))

    async def stop_postgres_under_lock():
        async with first.acquire_exclusive_lock("job"):
            postgres.stop("immediate")
            await asyncio.sleep(60)

    try:
        for call in (
            stop_postgres_under_lock,
            lambda: first.write(make_insert(2)),
            lambda: first.read(first.list_live_replicas),
        ):
            with assert_raises_reason("UNAVAILABLE"):
                await call()
        received.clear()
    finally:
        postgres.start()
    await second.write(make_insert(3))  # Its idle connections are all from before.
    assert read_numbers(first) == [1, 3]
    await wait_until_async(lambda: asyncio.sleep(0, None in received))
    await wait_until_async(lambda: second.read(lambda tx: first.replica in second.list_live_replicas(tx)))


@pytest.mark.parametrize("crash", [False, True], ids=["network", "crash"])
@pytest.mark.parametrize("delivered", [True, False], ids=["committed", "not-committed"])
def test_commit_with_lost_response_reports_actual_outcome(open_replica, postgres, url, delivered, crash):
    def on_drop():
        if crash:
            postgres.restart("immediate")
            for _ in range(5):  # These commit under the ids that the crash freed.
                run_query(url, "SELECT pg_current_xact_id()")

    committed = []
    with start_commit_dropping_proxy(postgres, url, delivered=delivered, on_drop=on_drop) as (
        proxy_url,
        armed,
    ):
        database = open_replica(proxy_url)
        armed.set()
        with ExitStack() if delivered else assert_raises_reason("UNAVAILABLE"):
            database.commit(make_insert(1, committed=committed))
        assert not armed.is_set()
        database.commit(make_insert(2, committed=committed))
        assert committed == read_numbers(database) == ([1, 2] if delivered else [2])


def test_commit_evicts_stalled_write_lock_holder(open_replica, tmp_path, url, monkeypatch):
    monkeypatch.setattr("interlock_common.database.postgres.database._STALLED_SECONDS", 0.5)
    database = open_replica()
    command = [sys.executable, "-c", STOP_DURING_COMMIT_SCRIPT, tmp_path / "stopped", url]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as stopped:
        try:
            assert os.WIFSTOPPED(os.waitpid(stopped.pid, os.WUNTRACED)[1])
            database.commit(make_insert(2))
        finally:
            stopped.send_signal(signal.SIGCONT)
        assert b"UNAVAILABLE" in stopped.communicate(timeout=30)[1]
    assert read_numbers(database) == [2]
    wait_until(lambda: database.commit(database.list_live_replicas) == {database.replica})
