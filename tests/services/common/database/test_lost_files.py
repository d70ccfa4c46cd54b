"""A SQLite database that was emptied or deleted is never taken for a new one."""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import closing

import pytest

from interlock_common.database import open_database
from support.checks import assert_raises_reason
from support.numbers_table import NUMBERS, read_numbers

KILL_AT_SYNC = """
import itertools, os, pathlib, signal, sys
from interlock_common.database import open_database
sync_count = itertools.count()
os.fsync = lambda _: next(sync_count) == int(sys.argv[2]) and os.kill(os.getpid(), signal.SIGKILL)
open_database(pathlib.Path(sys.argv[1]), None, "test")
"""


def create_database(home, url=None):
    with closing(open_database(home, url, "test")) as database:
        database.apply_migrations("test", [NUMBERS])
        return read_numbers(database)


@pytest.mark.parametrize("directory", [".", "../elsewhere"])
@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 0)], ids=["missing", "empty"])
def test_open_lost_database_is_rejected_until_hint_is_followed(tmp_path, directory, damage):
    home, url = tmp_path / "home", f"sqlite:///{directory}"
    create_database(home, url)
    damage(path := home / directory / "test.sqlite")
    for _ in range(2):
        with assert_raises_reason("STORAGE_FAILED") as caught:
            create_database(home, url)
    assert str(path) in caught.value.message
    for name in shlex.split(caught.value.message.rpartition("delete ")[2].removesuffix(".")):
        assert name.startswith(str(tmp_path))
        os.unlink(name.removesuffix(","))
    assert create_database(home, url) == []


@pytest.mark.parametrize("evidence", ["test.sqlite-wal", "workspaces.json"])
def test_open_empty_database_of_earlier_release_is_rejected(tmp_path, evidence):
    (tmp_path / "test.sqlite").touch()
    (tmp_path / evidence).write_bytes(b"kept")
    with assert_raises_reason("STORAGE_FAILED"):
        create_database(tmp_path)
    assert (tmp_path / evidence).read_bytes() == b"kept"


def test_open_empty_database_in_unused_home_succeeds(tmp_path):
    (tmp_path / "test.sqlite").touch()
    assert create_database(tmp_path) == []


@pytest.mark.parametrize("sync_index", range(4))
def test_open_after_killed_first_start_succeeds(tmp_path, sync_index):
    (tmp_path / "workspaces.json").touch()
    killed = subprocess.run([sys.executable, "-c", KILL_AT_SYNC, tmp_path, str(sync_index)])
    assert killed.returncode == -signal.SIGKILL
    assert create_database(tmp_path) == []
