"""Undo of a session whose SQLite connection stays open across bursts."""

import shlex
import sqlite3
import sys
from contextlib import closing

import pytest

from support.checks import read_tree, wait_until
from support.exec_sessions import SESSION, list_changes, start_script, undo_session

# Runs each line of its input on one connection. `exit` leaves the sidecar files behind.
SQL_PROGRAM = """
import os, sqlite3, sys
connection = sqlite3.connect("dev.db", isolation_level=None)
for line in sys.stdin:
    if line == "exit":
        os._exit(0)
    connection.execute(line)
connection.close()
"""
SQL_SCRIPT = shlex.join([sys.executable, "-c", SQL_PROGRAM])


def create_database(server, journal_mode):
    with closing(sqlite3.connect(server.root / "dev.db")) as connection:
        connection.executescript(f"pragma journal_mode={journal_mode}; create table t(x)")


@pytest.mark.parametrize(("journal_mode", "sidecar"), [("wal", "dev.db-wal"), ("delete", "dev.db-journal")])
def test_undo_session_restores_database_written_across_bursts(server, journal_mode, sidecar):
    create_database(server, journal_mode)
    expected = read_tree(server.root)
    with start_script(server, SQL_SCRIPT) as process:
        process.stdin.write("begin\ninsert into t values (1)\n")
        process.stdin.flush()
        wait_until(lambda: any(sidecar in changed_paths for changed_paths in list_changes(server)))
        process.communicate("commit\n")
    assert "dev.db" not in list_changes(server)[0]
    assert read_tree(server.root) != expected
    undo_session(server)
    assert read_tree(server.root) == expected


def test_undo_session_after_untraced_commit_between_bursts_is_rejected(server):
    create_database(server, "wal")
    with start_script(server, SQL_SCRIPT) as process:
        process.communicate("insert into t values (1)\nexit")
    with closing(sqlite3.connect(server.root / "dev.db")) as connection:
        connection.executescript("insert into t values (2)")
    with start_script(server, SQL_SCRIPT) as process:
        process.communicate("insert into t values (3)\n")
    expected = read_tree(server.root)
    result = server.run_cli("undo", "--session", SESSION, "--yes")
    assert b"UNDO_CONFLICT" in result.stderr
    assert read_tree(server.root) == expected
