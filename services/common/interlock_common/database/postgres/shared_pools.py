"""The PostgreSQL connections that all services of one process share."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from interlock.errors import Reason, RequestError
from interlock_common.database.base import DatabaseUnavailableError
from interlock_common.database.postgres.coordinator import Coordinator
from interlock_common.database.postgres.dialect import Connection
from interlock_common.database.postgres.pool import PostgresPool, compute_lock_key, raise_login_error

# With the coordinator's, that is 7 connections, so 12 processes fit in PostgreSQL's default of 100.
_MAX_WRITERS = _MAX_READERS = 3
_MIN_SERVER_VERSION = 14
_BEGIN_SQL = f"""BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5s';
    SELECT pg_advisory_xact_lock({compute_lock_key("team")})"""

_open_pools: dict[tuple[Path, str], "SharedPools"] = {}
_refcount_lock = threading.RLock()


class SharedPools:
    """The reference-counted pools and coordinator of `home` for the database at `url`."""

    def __init__(self, home: Path, url: str) -> None:
        self._key = home, url
        self._refcount = 0
        self.replica = f"{secrets.randbits(31):08x}"
        # Separate pools, so that readers that wait for a write can't hold the connection that it needs.
        self.writers, self.readers = PostgresPool(url, _MAX_WRITERS), PostgresPool(url, _MAX_READERS)
        try:
            with self.writers.acquire_connection(_BEGIN_SQL) as connection:
                _check_server(connection)
                self.team_id = _ensure_team_id(connection)
        except BaseException as error:
            self.writers.close()
            if isinstance(error, DatabaseUnavailableError):
                raise_login_error(url)
            raise
        self.coordinator = Coordinator(url, self.replica)

    @staticmethod
    @contextmanager
    def open_pools(home: Path, url: str) -> Iterator["SharedPools"]:
        """Yields the pools for `home` and `url`.

        To use them after the block, call `acquire` and `release`.
        """
        with _refcount_lock:
            pools = _open_pools[home, url] = _open_pools.get((home, url)) or SharedPools(home, url)
            pools.acquire()
        try:
            yield pools
        finally:
            pools.release()

    def acquire(self) -> None:
        """Adds a reference."""
        with _refcount_lock:
            self._refcount += 1

    def release(self) -> None:
        """Drops a reference. The last one closes the connections."""
        with _refcount_lock:
            self._refcount -= 1
            if self._refcount:
                return
            del _open_pools[self._key]
        self.coordinator.close()
        self.writers.close()
        self.readers.close()


def _check_server(connection: Connection) -> None:
    info = connection.info
    if (
        info.server_version < _MIN_SERVER_VERSION * 10_000
        or info.parameter_status("server_encoding") != "UTF8"
    ):
        message = (
            f"Interlock needs PostgreSQL {_MIN_SERVER_VERSION} or later, and a database encoded in UTF8."
        )
        raise RequestError(Reason.STORAGE_FAILED, message)


def _ensure_team_id(connection: Connection) -> str:
    """Returns the team's id. It is stored in the database, so it survives a restore or a new address."""
    connection.execute(
        """CREATE SCHEMA IF NOT EXISTS interlock_team;
        CREATE TABLE IF NOT EXISTS interlock_team.identity AS SELECT gen_random_uuid() AS id"""
    )
    ((team_id,),) = connection.execute("SELECT id FROM interlock_team.identity")
    connection.commit()
    return str(team_id)
