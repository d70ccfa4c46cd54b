"""What `interlock home backup` copies, and what it refuses."""

import json
import sqlite3
import threading
from contextlib import closing

import pytest

from interlock_common.database import open_database
from interlock_common.database.restore_marker import is_restored
from interlock_host.admin.backup import back_up_home, declare_restored
from support.checks import assert_raises_reason, read_tree

NAMES = ("one", "two", "zero")


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


def open_test_database(home, name, url=None):
    database = open_database(home, url, name)
    database.apply_migrations(name, ["CREATE TABLE counted (one INTEGER)"])
    return closing(database)


def count_rows(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("SELECT COUNT(*) FROM counted").fetchone()[0]


def test_backup_of_busy_databases_is_consistent(home, tmp_path):
    def insert_round_robin():
        while not stop.wait(0.001):
            for database in databases:
                database.commit(lambda tx: tx.execute("INSERT INTO counted VALUES (1)"))

    stop = threading.Event()
    with (
        open_test_database(home, "one") as one,
        open_test_database(home, "two") as two,
        open_test_database(home, "zero") as zero,
    ):
        databases = one, two, zero
        (writer := threading.Thread(target=insert_round_robin)).start()
        try:
            for number in range(8):
                back_up_home(home, None, copy := tmp_path / str(number))
                first, second, third = (count_rows(copy / f"{name}.sqlite") for name in NAMES)
                assert first >= second >= third >= first - 1
        finally:
            stop.set()
            writer.join()
    assert third


@pytest.mark.parametrize(
    ("directory", "copied_to"), [("data/base", "data/base"), ("../outside", "databases")]
)
def test_backup_follows_database_setting(home, tmp_path, directory, copied_to):
    home.mkdir()
    (home / "server.json").touch()
    (home / "policy.toml").symlink_to("elsewhere")
    with open_test_database(home, "one", f"sqlite:///{directory}"):
        back_up_home(home, f"sqlite:///{directory}", tmp_path / "copy")
    files = {name: mode for name, (mode, _) in read_tree(tmp_path / "copy").items() if mode[0] != "d"}
    (marker,) = (name for name in files if name.startswith("created-databases/one-"))
    assert files == {
        f"{copied_to}/one.sqlite": "-rw-------",
        marker: "-rw-------",
        "policy.toml": "lrwxrwxrwx",
    }


def test_rejected_backup_leaves_no_files(home, tmp_path):
    for operation in (
        lambda: back_up_home(home, None, tmp_path / "copy"),
        lambda: declare_restored(home, None),
    ):
        with assert_raises_reason("NOT_FOUND"):
            operation()
    with open_test_database(home, "one"):
        (home / "workspaces.json").write_text(json.dumps({"roots": [str(tmp_path / "project")]}))
    (home / "damaged.sqlite").write_text("Not a database. " * 100)
    destinations = {
        "home": "ALREADY_EXISTS",
        "home/copy": "INVALID_REQUEST",
        "project/copy": "INVALID_REQUEST",
    }
    for destination, reason in (destinations | {"copy": "STORAGE_FAILED"}).items():
        with assert_raises_reason(reason):
            back_up_home(home, None, tmp_path / destination)
    assert list(tmp_path.iterdir()) == [home]


def test_declare_restored_marks_home(home):
    with open_test_database(home, "one") as database:
        assert not database.commit(is_restored)
        declare_restored(home, None)
        assert database.commit(is_restored)
