"""A service's tables in a SQLite file that one process uses."""

import os
import sqlite3
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import (
    AbstractContextManager,
    closing,
    contextmanager,
)
from pathlib import Path

from interlock.errors import Reason, RequestError
from interlock_common.database.base import Database, Row, Sql, Transaction
from interlock_common.durable_io import write_private_file
from interlock_common.free_space import has_free_space


def _get_text(sql: Sql) -> str:
    return sql if isinstance(sql, str) else sql.sqlite


class _SqliteTransaction(Transaction):
    """Runs statements in the open transaction of `connection`."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__()
        self._connection = connection

    def execute(self, sql: Sql, *parameters: object) -> int:
        return self._connection.execute(_get_text(sql), parameters).rowcount

    def execute_many(self, sql: Sql, rows: Iterable[Sequence[object]]) -> None:
        self._connection.executemany(_get_text(sql), rows)

    def fetch_all(self, sql: Sql, *parameters: object) -> list[Row]:
        return self._connection.execute(_get_text(sql), parameters).fetchall()

    def iter_rows(self, sql: str, *parameters: object) -> AbstractContextManager[Iterator[Row]]:
        return closing(self._connection.execute(sql, parameters))


class SqliteDatabase(Database):
    """A database in WAL mode, with one write connection and a pool of read connections."""

    def __init__(self, path: Path) -> None:
        super().__init__(path.name, os.urandom(4).hex(), shared=False)
        self._path = path
        self._readers: deque[sqlite3.Connection] = deque()
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _translate_storage_errors():
            if not path.exists():
                _create_file(path)
            self._writer = self._open_connection()
            self._writer.execute("PRAGMA journal_mode = WAL")

    @contextmanager
    def open_snapshot(self) -> Iterator[Transaction]:
        with _translate_storage_errors():
            try:
                connection = self._readers.pop()
            except IndexError:
                connection = self._open_connection()
            connection.execute("BEGIN")
            try:
                yield _SqliteTransaction(connection)
            finally:
                connection.rollback()
                self._readers.append(connection)

    def has_space_for(self, size: int) -> bool:
        # The write-ahead log holds a second copy, and a checkpoint copies its content into the database.
        log_bytes = os.path.getsize(f"{self._path}-wal")
        return has_free_space(self._path.parent, 2 * size + log_bytes)

    def close(self) -> None:
        with self._commit_lock:
            while self._readers:
                self._readers.pop().close()
            self._writer.close()

    def _run_transaction(self, work: Callable[[Transaction], None]) -> Transaction:
        tx = _SqliteTransaction(self._writer)
        with _translate_storage_errors():
            try:
                tx.execute("BEGIN IMMEDIATE")
                work(tx)
                tx.execute("COMMIT")
            except BaseException:
                self._writer.rollback()
                raise
        return tx

    def _open_connection(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False, timeout=30)
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA fullfsync = ON")
        connection.execute("PRAGMA journal_size_limit = 16777216")
        return connection


def _create_file(path: Path) -> None:
    """Creates an empty database atomically, so that a kill never leaves a zero-length file at `path`."""
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("PRAGMA user_version = 0")  # Allocates the header page.
        write_private_file(path, connection.serialize(), replace=False)


@contextmanager
def _translate_storage_errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        if type(error) not in (sqlite3.DatabaseError, sqlite3.OperationalError):
            raise  # A bug in a query, not a storage failure.
        raise RequestError(Reason.STORAGE_FAILED, f"Interlock's database failed: {error}.") from error
