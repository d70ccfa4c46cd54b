"""Storage failures and file permissions of a SQLite database."""

import stat
from contextlib import closing

import pytest

from interlock_common.database.sqlite import SqliteDatabase
from support.checks import assert_raises_reason
from support.numbers_table import NUMBERS, read_numbers


@pytest.fixture
def database(tmp_path):
    with closing(SqliteDatabase(tmp_path / "test.sqlite")) as database:
        database.apply_migrations("test", [NUMBERS])
        yield database


def test_commit_to_full_database_fails_and_recovers(database):
    database.commit(lambda tx: tx.fetch_all("PRAGMA max_page_count = 10"))
    with assert_raises_reason("STORAGE_FAILED"):
        database.commit(lambda tx: tx.execute_many("INSERT INTO numbers VALUES (?)", zip(range(50_000))))
    database.commit(lambda tx: tx.execute("INSERT INTO numbers VALUES (7)"))
    assert read_numbers(database) == [7]


def test_open_non_database_file_fails_and_keeps_file(tmp_path):
    (tmp_path / "notes").write_text("a day's work\n" * 100)
    with assert_raises_reason("STORAGE_FAILED"):
        SqliteDatabase(tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "a day's work\n" * 100


def test_database_files_are_owner_only(database, tmp_path):
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("test.sqlite*")} == {0o600}
