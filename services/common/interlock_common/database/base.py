"""The database interface of a service, with durable group commit, for both engines."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, TypeVar

from interlock.errors import Reason, RequestError
from interlock.rpc.server import to_public_error
from interlock_common.concurrency import run_in_thread

T = TypeVar("T")
Row = tuple[Any, ...]
Listener = Callable[[str | None], object]
_BATCH_SIZE = 32  # Each distinct list length is another prepared statement.


@dataclass(frozen=True, kw_only=True)
class DialectSql:
    """One statement whose text differs between the engines. Both texts take the same parameters."""

    sqlite: str
    postgres: str


Sql = str | DialectSql
Migration = Sql | Sequence[Sql]  # A plain string may hold several statements, separated by ";\n".


class DatabaseUnavailableError(RequestError):
    """The database can't be reached."""

    def __init__(self, message: str) -> None:
        super().__init__(Reason.UNAVAILABLE, message)


class Transaction(ABC):
    """One consistent view of the tables."""

    def __init__(self) -> None:
        self.after_commit: list[Callable[[], object]] = []

    @abstractmethod
    def execute(self, sql: Sql, *parameters: object) -> int:
        """Runs `sql`, and returns the number of changed rows."""

    @abstractmethod
    def execute_many(self, sql: Sql, rows: Iterable[Sequence[object]]) -> None:
        """Runs `sql` once with each of `rows` as its parameters."""

    @abstractmethod
    def fetch_all(self, sql: Sql, *parameters: object) -> list[Row]:
        """Runs `sql`, and returns all result rows."""

    @abstractmethod
    def iter_rows(self, sql: str, *parameters: object) -> AbstractContextManager[Iterator[Row]]:
        """Like `fetch_all`, but lazy.

        Exit the context, or the open cursor keeps later reads on this snapshot.
        """

    def fetch_value(self, sql: Sql, *parameters: object) -> Any:
        """Returns the first column of the first result row, or None."""
        rows = self.fetch_all(sql, *parameters)
        return rows[0][0] if rows else None

    def fetch_all_in_batches(self, sql: str, values: Iterable[object], *parameters: object) -> list[Row]:
        """Runs `sql`, whose last parameters are `IN ({})`, for any number of `values`."""
        remaining, rows = iter(values), []
        while batch := list(islice(remaining, _BATCH_SIZE)):
            rows += self.fetch_all(sql.format(format_placeholders(batch)), *parameters, *batch)
        return rows


class _PendingWrite(Generic[T]):
    """A write in the group commit queue, and later its outcome."""

    result: T

    def __init__(self, work: Callable[[Transaction], T]) -> None:
        self.work = work
        self.done = False
        self.error: Exception | None = None


class Database(ABC):
    """One service's tables. `write` and `read` are asynchronous; `commit` and `open_snapshot` block.

    The replica methods default to the behaviour of a single process.
    """

    def __init__(self, name: str, replica: str, *, shared: bool) -> None:
        self.name = name
        self.replica = replica  # This process's id. Each start has a new one.
        self.shared = shared  # Whether other replicas write these tables.
        self._pending_writes: deque[_PendingWrite[Any]] = deque()
        self._commit_lock = threading.Lock()

    def apply_migrations(self, part: str, migrations: Sequence[Migration]) -> None:
        """Applies the new `migrations` of the schema's `part`.

        Never edit a released migration: append one.
        """

        def upgrade_schema(tx: Transaction) -> None:
            tx.execute(
                "CREATE TABLE IF NOT EXISTS schema_versions (part TEXT PRIMARY KEY, version INTEGER NOT NULL)"
            )
            version = tx.fetch_value("SELECT version FROM schema_versions WHERE part = ?", part) or 0
            if version > len(migrations):
                raise RequestError(
                    Reason.STORAGE_FAILED, f"A newer Interlock wrote {self.name}. Upgrade to open it."
                )
            for migration in migrations[version:]:
                for statement in _iter_statements(migration):
                    tx.execute(statement)
            tx.execute(
                "INSERT INTO schema_versions VALUES (?, ?) "
                "ON CONFLICT (part) DO UPDATE SET version = excluded.version",
                part,
                len(migrations),
            )

        self.commit(upgrade_schema)

    async def write(self, work: Callable[[Transaction], T]) -> T:
        """Runs `commit(work)` in a thread."""
        return await run_in_thread(self.commit, work)

    async def read(self, work: Callable[[Transaction], T]) -> T:
        """Runs `work` on a snapshot in a thread, and returns its result."""

        def read_snapshot() -> T:
            with self.open_snapshot() as tx:
                return work(tx)

        return await run_in_thread(read_snapshot)

    def commit(self, work: Callable[[Transaction], T]) -> T:
        """Runs `work` atomically, and returns its result once the commit is durable.

        Writes to these tables are serialized across all replicas. `work` may run twice, so it must put any
        side effect outside the tables in `after_commit`.
        """
        write = _PendingWrite(work)
        self._pending_writes.append(write)
        with self._commit_lock:
            if not write.done:  # The previous lock holder may have committed this write in its group.
                self._commit_group([self._pending_writes.popleft() for _ in range(len(self._pending_writes))])
        if write.error:
            raise write.error
        return write.result

    def has_space_for(self, size: int) -> bool:
        """False if `size` more bytes of bulk data are known to leave too little space for other writes."""
        return True

    @abstractmethod
    def open_snapshot(self) -> AbstractContextManager[Transaction]:
        """Opens a read transaction that sees the tables as of its first read."""

    def notify_replicas(self, topic: str, key: str = "") -> None:  # noqa: B027
        """Sends `key` to the other replicas' listeners of `topic`. Thread-safe. Call it after the commit."""

    def add_listener(self, topic: str, callback: Listener) -> None:  # noqa: B027
        """Calls `callback` in the running loop with each key of `topic`, or None after a possible loss."""

    def list_live_replicas(self, tx: Transaction) -> set[str]:
        """Returns the ids of connected replicas.

        A reconnecting one is absent, which a takeover must tolerate.
        """
        return {self.replica}

    def acquire_exclusive_lock(self, name: str) -> AbstractAsyncContextManager[None]:
        """Holds the cross-replica lock `name` in the block. Losing it cancels the block with UNAVAILABLE."""
        return nullcontext()

    @abstractmethod
    def close(self) -> None:
        """Waits for a running commit, and releases the connections."""

    @abstractmethod
    def _run_transaction(self, work: Callable[[Transaction], None]) -> Transaction:
        """Runs `work` under the write lock, and returns the transaction that committed."""

    def _commit_group(self, group: list[_PendingWrite[Any]]) -> None:
        def run_writes(tx: Transaction) -> None:
            for write in group:
                write.result = write.work(tx)

        try:
            tx = self._run_transaction(run_writes)
        except Exception as error:
            if len(group) == 1 or isinstance(error, DatabaseUnavailableError):
                for write in group:
                    write.error = error
            else:  # Retry separately, so that one failing write doesn't fail the others.
                for write in group:
                    self._commit_group([write])
        else:
            for callback in tx.after_commit:
                try:
                    callback()
                except Exception as error:  # The group is committed, so its writers must still succeed.
                    to_public_error(error)
        for write in group:
            write.done = True


def _iter_statements(migration: Migration) -> Iterator[Sql]:
    for part in [migration] if isinstance(migration, str | DialectSql) else migration:
        yield from filter(str.strip, part.split(";\n")) if isinstance(part, str) else [part]


def format_placeholders(values: Sequence[object]) -> str:
    """Returns the placeholders of `IN (...)` for `values`, or NULL, as PostgreSQL rejects an empty list."""
    return ", ".join("?" * len(values)) or "NULL"
