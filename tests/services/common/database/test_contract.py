"""What services may expect of a Database, on each engine."""

import enum
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from interlock_common.database import format_placeholders, open_database
from support.checks import assert_raises_reason, wait_until
from support.numbers_table import NUMBERS, make_insert, read_numbers

DUPLICATE_KEY_ERRORS = (sqlite3.IntegrityError, psycopg.IntegrityError)
TEXTS = [
    "",
    "\0",
    "\0\1",
    "\1",
    "\1\1",
    "\1\2",
    "\2",
    "%s ? $1 '",
    "B",
    "a",
    "a\0b",
    "a-b",
    "a/b",
    "a0",
    "é",
    "😀",
]


@pytest.fixture
def database(tmp_path, url):
    with closing(open_database(tmp_path, url, "test", shared=False)) as database:
        database.apply_migrations("test", [NUMBERS])
        yield database


def commit_as_group(database, works):
    """Queues the works behind a slow commit, so that they form one group. Returns their futures."""
    entered, released = threading.Event(), threading.Event()
    with ThreadPoolExecutor(len(works) + 1) as threads:
        threads.submit(database.commit, lambda tx: (entered.set(), released.wait()))
        try:
            entered.wait()
            futures = [threads.submit(database.commit, work) for work in works]
            wait_until(lambda: len(database._pending_writes) == len(works))
        finally:
            released.set()
    return futures


def test_commit_queued_writes_share_one_transaction(database):
    def make_write(number):
        return lambda tx: (make_insert(number)(tx), number, tx)

    results = [future.result() for future in commit_as_group(database, [make_write(n) for n in range(8)])]
    assert [number for _, number, _ in results] == read_numbers(database) == list(range(8))
    assert len({tx for _, _, tx in results}) == 1


def test_commit_failing_write_rolls_back_and_rest_of_group_commits(database):
    committed = []
    works = [make_insert(*values, committed=committed) for values in ([1], [2, 2], [3])]
    first, failing, last = commit_as_group(database, works)
    assert isinstance(failing.exception(), DUPLICATE_KEY_ERRORS)
    assert (first.exception(), last.exception()) == (None, None)
    assert read_numbers(database) == sorted(committed) == [1, 3]


def test_commit_failing_callback_keeps_results_of_group(database):
    def insert_with_failing_callback(tx):
        tx.after_commit.append(lambda: 1 / 0)
        return tx.execute("INSERT INTO numbers SELECT COUNT(*) FROM numbers")

    assert [
        future.result()
        for future in commit_as_group(database, [insert_with_failing_callback, insert_with_failing_callback])
    ] == [1, 1]
    assert read_numbers(database) == [0, 1]


def test_snapshot_ignores_later_commits(database):
    with database.open_snapshot() as tx:
        assert tx.fetch_value("SELECT COUNT(*) FROM numbers") == 0
        database.commit(lambda other: other.execute("INSERT INTO numbers VALUES (1)"))
        assert tx.fetch_value("SELECT COUNT(*) FROM numbers") == 0
    assert read_numbers(database) == [1]


def test_iter_rows_closed_early_leaves_later_reads_current(database):
    database.commit(lambda tx: tx.execute("INSERT INTO numbers VALUES (1), (2), (3)"))
    with database.open_snapshot() as tx, tx.iter_rows("SELECT number FROM numbers") as rows:
        next(rows)
    database.commit(lambda tx: tx.execute("INSERT INTO numbers VALUES (4)"))
    assert read_numbers(database) == [1, 2, 3, 4]


def test_apply_migrations_repeated_runs_each_once(database):
    for _ in range(2):
        database.apply_migrations(
            "test", [NUMBERS, "INSERT INTO numbers VALUES (1);\nINSERT INTO numbers VALUES (2)"]
        )
    assert read_numbers(database) == [1, 2]


def test_apply_migrations_failure_rolls_back(database):
    with pytest.raises(DUPLICATE_KEY_ERRORS):
        database.apply_migrations(
            "test", [NUMBERS, "INSERT INTO numbers VALUES (1)", "INSERT INTO numbers VALUES (1)"]
        )
    database.apply_migrations("test", [NUMBERS, "INSERT INTO numbers VALUES (2)"])
    assert read_numbers(database) == [2]


def test_apply_migrations_newer_schema_is_rejected(database):
    database.apply_migrations("test", [NUMBERS, "INSERT INTO numbers VALUES (1)"])
    with assert_raises_reason("STORAGE_FAILED"):
        database.apply_migrations("test", [NUMBERS])


def test_values_of_each_type_round_trip(database):
    database.apply_migrations(
        "values", ["CREATE TABLE kinds (whole INTEGER, real REAL, data BLOB, text TEXT)"]
    )
    rows = [(-(2**63), 0.1, b"", ""), (2**63 - 1, 1e300, bytes(range(256)), "x"), (True, None, None, None)]
    rows.append((enum.IntEnum("Phase", "A B").B, 0.5, b"\0", "\\0"))
    database.commit(lambda tx: tx.execute_many("INSERT INTO kinds VALUES (?, ?, ?, ?)", rows))
    with database.open_snapshot() as tx:
        assert tx.fetch_all("SELECT * FROM kinds ORDER BY whole") == sorted(rows)
        total = tx.fetch_value("SELECT sum(whole) FROM kinds WHERE whole BETWEEN ? AND ?", 1, 2)
        assert (total, type(total)) == (3, int)
        assert tx.fetch_all("SELECT '?', text FROM kinds WHERE text = ?", "x") == [("?", "x")]
        assert tx.fetch_all(f"SELECT 1 FROM kinds WHERE whole IN ({format_placeholders([])})") == []


def test_text_round_trips_and_sorts_bytewise(database):
    database.apply_migrations("texts", ["CREATE TABLE texts (text TEXT PRIMARY KEY)"])
    database.commit(lambda tx: tx.execute_many("INSERT INTO texts VALUES (?)", zip(reversed(TEXTS))))
    with database.open_snapshot() as tx:
        for index, text in enumerate(TEXTS):
            remaining = tx.fetch_all("SELECT text FROM texts WHERE text >= ? ORDER BY text", text)
            assert remaining == list(zip(TEXTS[index:]))


def test_primary_keys_follow_commit_order(database):
    database.apply_migrations(
        "log", ["CREATE TABLE log (position INTEGER PRIMARY KEY, seen INTEGER NOT NULL)"]
    )
    append = "INSERT INTO log (seen) SELECT count(*) FROM log"
    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(database.commit, [lambda tx: tx.execute(append)] * 50)) == {1}
    with database.open_snapshot() as tx:
        assert tx.fetch_all("SELECT seen FROM log ORDER BY position") == list(zip(range(50)))


def test_iter_rows_allows_interleaved_queries(database):
    database.commit(make_insert(*range(300)))
    with (
        database.open_snapshot() as tx,
        tx.iter_rows("SELECT number FROM numbers WHERE number >= ? ORDER BY 1", 0) as rows,
    ):
        reread = [tx.fetch_value("SELECT number FROM numbers WHERE number = ?", *row) for row in rows]
    assert reread == list(range(300))


def test_commit_inside_concurrent_snapshots_does_not_deadlock(database):
    def write_in_snapshot(number):
        with database.open_snapshot():
            database.commit(lambda tx: (read_numbers(database), make_insert(number)(tx)))
            return number in read_numbers(database)

    with ThreadPoolExecutor(12) as threads:
        assert all(threads.map(write_in_snapshot, range(24)))


async def test_single_process_acquires_lock_and_is_only_live_replica(database):
    async with database.acquire_exclusive_lock("job"):
        assert await database.read(database.list_live_replicas) == {database.replica}
