"""Undo restores a SQLite database with its sidecar files, or is rejected."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from interlock import InterlockError
from support.checks import assert_raises_reason, read_tree

CREATE_TABLE = "pragma journal_mode=wal; create table t(x); insert into t values (1)"


def execute_sql(harness, sql, *, crash=False):
    """Runs `sql` on dev.db in another process. With `crash`, the process leaves the sidecar files behind."""
    last_line = "os._exit(0)" if crash else "d.close()"
    code = (
        f"import os, sqlite3, sys; d = sqlite3.connect('dev.db'); d.executescript(sys.argv[1]); {last_line}"
    )
    subprocess.run([sys.executable, "-c", code, sql], cwd=harness.root, check=True)


def capture_sql(harness, sql, *, crash=False):
    action_id = harness.begin_capture()
    execute_sql(harness, sql, crash=crash)
    harness.run_shell("echo 1 > other")
    harness.end_capture(action_id)
    return action_id


@pytest.mark.parametrize("crash_before", [False, True])
@pytest.mark.parametrize("crash_during", [False, True])
def test_undo_restores_database_and_sidecars(harness, crash_before, crash_during):
    execute_sql(harness, CREATE_TABLE, crash=crash_before)
    expected = read_tree(harness.root)
    harness.undo_actions(capture_sql(harness, "insert into t values (2)", crash=crash_during))
    assert read_tree(harness.root) == expected


@pytest.mark.parametrize("crash_during", [False, True])
@pytest.mark.parametrize("crash_later", [False, True])
def test_undo_after_later_commit_is_rejected(harness, crash_during, crash_later):
    execute_sql(harness, CREATE_TABLE)
    action_id = capture_sql(harness, "create table u(y)", crash=crash_during)
    execute_sql(harness, "insert into t values (3)", crash=crash_later)
    expected = read_tree(harness.root)
    with assert_raises_reason("UNDO_CONFLICT"):
        harness.undo_actions(action_id)
    assert read_tree(harness.root) == expected


@pytest.mark.parametrize("path", ["dev.db", "dev.db-wal"])
def test_undo_path_selection_takes_whole_unit(harness, path):
    execute_sql(harness, CREATE_TABLE, crash=True)
    before = read_tree(harness.root)
    action_id = capture_sql(harness, "insert into t values (2)")
    harness.undo_actions(action_id, except_paths=[path])
    assert os.listdir(harness.root) == ["dev.db"]
    harness.undo_actions(action_id, paths=[path])
    assert read_tree(harness.root) == before


def test_undo_of_sidecars_of_open_database_names_process(harness):
    execute_sql(harness, CREATE_TABLE, crash=True)
    action_id, _ = harness.run_captured("rm dev.db-wal dev.db-shm")
    with (
        closing(sqlite3.connect(harness.root / "dev.db")),
        pytest.raises(InterlockError) as caught,
    ):
        harness.undo_actions(action_id)
    assert (caught.value.reason, caught.value.metadata["pids"]) == ("UNDO_CONFLICT", str(os.getpid()))


def test_undo_of_sidecars_of_uncovered_database_is_rejected(harness):
    execute_sql(harness, f"{CREATE_TABLE}; insert into t values (zeroblob(3000000))")
    execute_sql(harness, "insert into t values (2)", crash=True)
    action_id = capture_sql(harness, "insert into t values (3)")
    with assert_raises_reason("UNDO_CONFLICT"):
        harness.undo_actions(action_id)


def test_undo_of_text_file_with_sidecar_suffix_is_independent(harness):
    harness.run_shell("echo 1 > travel; echo 1 > travel-journal")
    harness.undo_actions(harness.run_captured("echo 2 | tee travel travel-journal")[0], paths=["travel"])
    assert harness.server.read_files() == {"travel": b"1\n", "travel-journal": b"2\n"}
