"""A service's tables in a PostgreSQL schema."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, ExitStack, contextmanager, suppress

from psycopg.errors import LockNotAvailable

from interlock.errors import RequestError
from interlock.rpc.retry import RETRY_INTERVAL_SECONDS
from interlock_common.database.base import Database, DatabaseUnavailableError, Listener, T, Transaction
from interlock_common.database.postgres.commit_marker import CommitMarker
from interlock_common.database.postgres.dialect import PATH_KEY_FUNCTION_SQL, Connection, PostgresTransaction
from interlock_common.database.postgres.pool import compute_lock_key
from interlock_common.database.postgres.shared_pools import SharedPools

_LOCK_TIMEOUT_SECONDS = 30
_STALLED_SECONDS = 5
_GRANTED_LOCKS_CONDITION = """locktype = 'advisory' AND granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
# PostgreSQL's own idle timeout would miss a process that was stopped halfway through sending or receiving.
_EVICT_STALLED_SQL = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE {_GRANTED_LOCKS_CONDITION} AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = %s
    AND wait_event_type = 'Client' AND state_change < now() - %s * interval '1 s'
"""
_LIVE_REPLICAS_SQL = f"""
    SELECT objid::bigint FROM pg_locks
    WHERE {_GRANTED_LOCKS_CONDITION} AND objsubid = 2 AND classid::bigint = ?
"""


class PostgresDatabase(Database):
    """A schema whose writes are serialized by an advisory lock. Used directly for per-machine tables."""

    def __init__(
        self,
        pools: SharedPools,
        schema: str,
        *,
        shared: bool = False,
        commit_marker: CommitMarker | None = None,
    ) -> None:
        super().__init__(schema, pools.replica, shared=shared)
        self._pools = pools
        self._commit_marker = commit_marker
        self._closed = threading.Event()
        self._writer = os.urandom(8).hex()
        self._commit_count = 0
        self._in_doubt = False
        self._write_lock_key = compute_lock_key(schema)
        self._search_path_sql = f'SET LOCAL search_path = "{schema}"'
        self._create_schema()
        pools.acquire()

    def commit(self, work: Callable[[Transaction], T]) -> T:
        if self._in_doubt:  # Otherwise every thread would queue behind that commit.
            raise DatabaseUnavailableError("The connection to PostgreSQL was lost. Try again.")
        return super().commit(work)

    @contextmanager
    def open_snapshot(self) -> Iterator[Transaction]:
        begin = f"BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY; {self._search_path_sql}"
        with self._pools.readers.acquire_connection(begin) as connection:
            yield PostgresTransaction(connection)

    def close(self) -> None:
        if not self._closed.is_set():
            self._closed.set()
            with self._commit_lock:
                self._release_pools()

    def _release_pools(self) -> None:
        self._pools.release()

    def _create_schema(self) -> None:
        with self._begin_write() as connection:
            connection.execute(
                f"""CREATE SCHEMA IF NOT EXISTS "{self.name}";
                {PATH_KEY_FUNCTION_SQL};
                CREATE TABLE IF NOT EXISTS last_commits (
                    writer TEXT PRIMARY KEY, number BIGINT NOT NULL, made_at TIMESTAMPTZ NOT NULL
                )"""
            )
            tx = PostgresTransaction(connection)
            marked_writer = self._commit_marker.verify_last_commit(tx) if self._commit_marker else ""
            tx.execute(
                "DELETE FROM last_commits WHERE made_at < now() - interval '30 days' AND writer <> ?",
                marked_writer,
            )
            connection.commit()

    def _run_transaction(self, work: Callable[[Transaction], None]) -> Transaction:
        if self._closed.is_set():
            raise DatabaseUnavailableError("The service is stopping. Try again.")
        self._commit_count += 1
        # A transaction that changed nothing writes no `last_commits` row, and so needs no fsync.
        commit = f"""
            INSERT INTO last_commits SELECT '{self._writer}', {self._commit_count}, now()
            WHERE pg_current_xact_id_if_assigned() IS NOT NULL
            ON CONFLICT (writer) DO UPDATE SET number = excluded.number, made_at = excluded.made_at;
            COMMIT"""
        sent = False
        try:
            with self._begin_write() as connection:
                tx = PostgresTransaction(connection)
                work(tx)
                sent = True
                is_recorded = bool(connection.execute(commit, prepare=False).rowcount)
        except DatabaseUnavailableError:
            if not (is_recorded := sent and self._has_committed()):
                raise
        if is_recorded and self._commit_marker:
            self._commit_marker.record_commit(self._writer, self._commit_count)
        return tx

    def _has_committed(self) -> bool:
        """Blocks until PostgreSQL shows whether the last COMMIT, whose response was lost, took effect.

        pg_xact_status can't tell: after a crash, the id of a transaction that was not flushed is reused.
        """
        while True:
            # Once the write lock is acquired, that transaction has ended.
            with suppress(RequestError), self._begin_write() as connection:
                query = "SELECT 1 FROM last_commits WHERE writer = %s AND number = %s"
                row_count = connection.execute(query, (self._writer, self._commit_count)).rowcount
                self._in_doubt = False
                return bool(row_count)
            self._in_doubt = True
            if self._closed.wait(RETRY_INTERVAL_SECONDS):  # The next start recovers, as after a crash.
                raise DatabaseUnavailableError(
                    "The service stopped while PostgreSQL was unavailable. Repeat the request."
                )

    @contextmanager
    def _begin_write(self) -> Iterator[Connection]:
        """Begins a transaction that holds the schema's write lock and sees all earlier commits."""
        # Set search_path after the lock, or a schema that another replica is creating is cached as absent.
        begin = f"""BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '1s';
            SELECT pg_advisory_xact_lock({self._write_lock_key});
            SET LOCAL lock_timeout = '{_LOCK_TIMEOUT_SECONDS}s'; {self._search_path_sql}"""
        deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
        with ExitStack() as exit_stack:
            while True:
                try:
                    connection = exit_stack.enter_context(self._pools.writers.acquire_connection(begin))
                    break
                except RequestError as error:
                    if not isinstance(error.__cause__, LockNotAvailable):
                        raise
                if time.monotonic() > deadline:
                    raise DatabaseUnavailableError(
                        "Another process holds the database's write lock. Try again."
                    )
                with self._pools.writers.acquire_connection("") as other:
                    other.execute(_EVICT_STALLED_SQL, (self._write_lock_key, _STALLED_SECONDS))
            yield connection


class ReplicatedPostgresDatabase(PostgresDatabase):
    """A schema that all replicas of a service write. They coordinate by advisory locks and NOTIFY."""

    def __init__(self, pools: SharedPools, schema: str) -> None:
        super().__init__(pools, schema, shared=True)
        self._coordinator = pools.coordinator
        self._group = compute_lock_key(schema, 4)
        self._coordinator.join_group(self._group)

    def notify_replicas(self, topic: str, key: str = "") -> None:
        self._coordinator.notify_replicas(self._group, topic, key)

    def add_listener(self, topic: str, callback: Listener) -> None:
        self._coordinator.add_listener(self._group, topic, callback)

    def list_live_replicas(self, tx: Transaction) -> set[str]:
        return {
            self.replica,
            *(f"{replica:08x}" for (replica,) in tx.fetch_all(_LIVE_REPLICAS_SQL, self._group)),
        }

    def acquire_exclusive_lock(self, name: str) -> AbstractAsyncContextManager[None]:
        return self._coordinator.acquire_exclusive_lock(compute_lock_key(f"{self.name}/{name}"))

    def _release_pools(self) -> None:
        self._coordinator.leave_group(self._group)
        super()._release_pools()
