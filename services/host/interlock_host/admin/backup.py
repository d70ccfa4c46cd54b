"""Backs up a home while its server runs, and marks tables that another tool restored."""

import json
import os
import shutil
import sqlite3
import stat
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from interlock.errors import Reason, RequestError
from interlock.home import BYPASS_FILE, SERVER_FILE, WORKSPACES_FILE
from interlock_common.database import is_postgres, open_database
from interlock_common.database.factory import TEAM_FILE, get_sqlite_directory
from interlock_common.database.restore_marker import mark_restored
from interlock_common.database.sqlite import SqliteDatabase
from interlock_common.durable_io import sync_descriptor, sync_directory, try_lock_file

# Transient files, and files that describe processes and runs that a restore won't have.
_TRANSIENT_PATHS = (
    SERVER_FILE,
    BYPASS_FILE,
    "services",
    "console-codes",
    "probes",
    "temporary",
    "backups/incoming",
    "outside-executors",
)
_LIST_SCHEMAS_SQL = """SELECT table_schema::text FROM information_schema.tables
    WHERE table_name = 'schema_versions' AND starts_with(table_schema, 'interlock_')"""


def back_up_home(home: Path, url: str | None, destination: Path) -> bool:
    """Copies `home` to `destination` atomically. Returns whether the copy has the databases (SQLite only)."""
    directory = get_sqlite_directory(home, url).resolve()
    databases = sorted(directory.glob("*.sqlite"))
    if not (databases or (home / TEAM_FILE).exists()):
        raise _make_no_tables_error(home)
    _check_destination(home, destination)
    skipped = {home / name for name in _TRANSIENT_PATHS}
    skipped |= {Path(f"{path}{suffix}") for path in databases for suffix in ("", "-wal", "-shm")}
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        dir=destination.parent, prefix=f".{destination.name}."
    ) as temporary_directory:
        copy = Path(temporary_directory, "home")
        copy.mkdir(mode=0o700)
        # Databases first, so that every blob that they reference exists when the files are copied.
        if databases:
            relative_directory = (
                directory.relative_to(home) if directory.is_relative_to(home) else "databases"
            )
            _copy_databases(databases, copy / relative_directory)
        _copy_files(home, copy, skipped)
        copy.rename(destination)
    sync_directory(destination.parent)
    return bool(databases)


def declare_restored(home: Path, url: str | None) -> None:
    """Sets the restore marker of every service, on all machines of a team. Raises IN_USE if a server runs."""
    in_use_error = RequestError(Reason.IN_USE, "A server is running on these tables. Stop every one first.")
    with ExitStack() as exit_stack:
        for lock in (home / "services").glob("*.lock"):
            if (descriptor := try_lock_file(lock)) is None:
                raise in_use_error
            exit_stack.callback(os.close, descriptor)
        if is_postgres(url):
            database = exit_stack.enter_context(closing(open_database(home, url, "guarded-action")))
            with database.open_snapshot() as tx:
                if database.list_live_replicas(tx) != {database.replica}:
                    raise in_use_error
                schemas = [schema for (schema,) in tx.fetch_all(_LIST_SCHEMAS_SQL)]
            if not schemas:
                raise RequestError(
                    Reason.NOT_FOUND, "This database has none of Interlock's tables. Restore it first."
                )
            for schema in schemas:
                with closing(open_database(home, url, schema.removeprefix("interlock_"))) as tables:
                    tables.commit(mark_restored)
        elif paths := list(get_sqlite_directory(home, url).glob("*.sqlite")):
            for path in paths:
                _mark_file_restored(path)
        else:
            raise _make_no_tables_error(home)


def _make_no_tables_error(home: Path) -> RequestError:
    return RequestError(
        Reason.NOT_FOUND, f"{home} has no tables. Check INTERLOCK_HOME, and give --database if needed."
    )


def _check_destination(home: Path, destination: Path) -> None:
    if os.path.lexists(destination):
        raise RequestError(Reason.ALREADY_EXISTS, f"{destination} exists. Name a new directory.")
    workspaces_file = home / WORKSPACES_FILE
    for root in (
        home,
        *(json.loads(workspaces_file.read_bytes())["roots"] if workspaces_file.exists() else ()),
    ):
        if destination.resolve().is_relative_to(root):
            message = (
                f"Choose a path outside {root}. A backup holds the signing key, which agents must not read."
            )
            raise RequestError(Reason.INVALID_REQUEST, message)


def _copy_databases(paths: Collection[Path], directory: Path) -> None:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with _open_consistent_snapshots(paths) as readers:
            for path, reader in zip(paths, readers, strict=True):
                (directory / path.name).touch(mode=0o600)
                with closing(sqlite3.connect(directory / path.name)) as copy:
                    reader.backup(copy)
    except sqlite3.DatabaseError as error:
        raise RequestError(Reason.STORAGE_FAILED, f"A database could not be copied: {error}.") from error
    for path in paths:
        _mark_file_restored(directory / path.name)


@contextmanager
def _open_consistent_snapshots(paths: Collection[Path]) -> Iterator[list[sqlite3.Connection]]:
    """Yields a snapshot of each database in `paths`, all taken while no database can be written."""

    def begin_transaction(exit_stack: ExitStack, path: Path, begin: str) -> sqlite3.Connection:
        connection = exit_stack.enter_context(
            closing(sqlite3.connect(path, isolation_level=None, timeout=30))
        )
        connection.execute(begin)
        # A snapshot starts at its first read.
        connection.execute("SELECT COUNT(*) FROM sqlite_master").fetchall()
        return connection

    with ExitStack() as snapshots:
        with ExitStack() as locks:  # Writers are blocked only here, not during the copy.
            for path in paths:
                begin_transaction(locks, path, "BEGIN IMMEDIATE")
            readers = [begin_transaction(snapshots, path, "BEGIN") for path in paths]
        yield readers


def _mark_file_restored(path: Path) -> None:
    with closing(SqliteDatabase(path)) as database:
        database.commit(mark_restored)


def _copy_files(source: Path, copy: Path, skipped: Collection[Path]) -> None:
    copy.mkdir(mode=0o700, exist_ok=True)
    for path in source.iterdir():
        if path in skipped:
            continue
        with suppress(FileNotFoundError):  # The server removed it meanwhile.
            mode = path.lstat().st_mode
            if stat.S_ISDIR(mode):
                _copy_files(path, copy / path.name, skipped)
            elif stat.S_ISLNK(mode):
                (copy / path.name).symlink_to(path.readlink())
            elif stat.S_ISREG(mode):
                with open(shutil.copy2(path, copy), "rb") as file:
                    sync_descriptor(file.fileno())
    sync_directory(copy)
