"""A bounded pool of PostgreSQL connections, and the translation of their errors."""

import hashlib
import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import Conninfo, PGconn, Ping, TransactionStatus

from interlock.errors import Reason, RequestError
from interlock.home import expand_user
from interlock_common.database.base import DatabaseUnavailableError
from interlock_common.database.postgres.dialect import ADAPTERS, Connection

_ACQUIRE_TIMEOUT_SECONDS = 10
# Without these, either end waits many minutes for a vanished peer. Options in the URL take precedence.
_default_options: dict[str, str | int] = {
    "application_name": "interlock",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}
_SESSION_SETUP_SQL = """
    SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3;
    SET client_encoding = 'UTF8'; SET jit = off;
    SET enable_seqscan = off;  -- A plan that was prepared for a small table outlasts its growth.
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') <> 'remote_apply'
"""


def extract_login_variables() -> None:
    """Moves libpq's variables, such as PGPASSWORD, from `os.environ` to the default connection options."""
    for option in Conninfo.get_defaults():
        if option.envvar and (value := os.environ.pop(option.envvar.decode(), None)):
            _default_options[option.keyword.decode()] = value


def list_login_files(url: str) -> list[Path]:
    """Returns the existing files that may hold credentials for `url`."""
    options: dict[str, object] = dict(_default_options)
    with suppress(psycopg.ProgrammingError, UnicodeError):  # `open_connection` reports it.
        options |= conninfo_to_dict(url)
    configured_paths = [options.get("passfile"), options.get("sslkey")]
    configured_paths += [os.environ.get(name) for name in ("PGPASSFILE", "PGSSLKEY", "PGSERVICEFILE")]
    default_paths = ["~/.pgpass", "~/.pg_service.conf", "~/.postgresql/postgresql.key"]
    paths = [expand_user(str(name)) for name in (*configured_paths, *default_paths) if name]
    return [path.resolve() for path in paths if os.path.isfile(path)]


def raise_login_error(url: str) -> None:
    """Raises INVALID_REQUEST if the server at `url` is up but rejects the login, so retrying is useless."""
    if PGconn.ping(make_conninfo("", **_default_options | conninfo_to_dict(url)).encode()) == Ping.OK:
        try:
            open_connection(url).close()  # It may have come up since.
        except DatabaseUnavailableError as error:
            raise RequestError(
                Reason.INVALID_REQUEST, f"{error.message} Check the `database` setting."
            ) from None


def open_connection(url: str) -> Connection:
    """Opens an autocommit connection. Raises DatabaseUnavailableError, or INVALID_REQUEST for a bad `url`."""
    try:
        options = _default_options | conninfo_to_dict(url)
        connection = psycopg.connect(
            autocommit=True,
            prepare_threshold=1,
            context=ADAPTERS,
            **options,  # type: ignore[arg-type]
        )
    except psycopg.OperationalError as error:
        cause = str(error).partition("\n")[0].rpartition("failed: ")[2].removeprefix("FATAL:").strip()
        raise DatabaseUnavailableError(f"Can't connect to PostgreSQL: {cause}.") from None
    except (psycopg.ProgrammingError, UnicodeError):  # Its text quotes the URL with the password.
        message = "`database` is not a URL that PostgreSQL's client reads. Check its options and % escapes."
        raise RequestError(Reason.INVALID_REQUEST, message) from None
    with translate_storage_errors(connection):
        connection.execute(_SESSION_SETUP_SQL)
    return connection


@contextmanager
def translate_storage_errors(connection: Connection) -> Iterator[None]:
    """Converts psycopg's operational errors to UNAVAILABLE or STORAGE_FAILED."""
    try:
        yield
    except psycopg.Error as error:
        if connection.closed or isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
            connection.close()  # After a failover, the next one may reach the new primary.
            raise DatabaseUnavailableError(
                "The connection to PostgreSQL was lost, or is read-only. Try again."
            ) from None
        if isinstance(error, psycopg.errors.ProgramLimitExceeded):
            message = "A name is too long for PostgreSQL, which indexes about 2,600 bytes."
            raise RequestError(Reason.STORAGE_FAILED, message) from None
        if isinstance(error, psycopg.OperationalError | psycopg.errors.InsufficientPrivilege):
            message = f"Interlock's database failed: {error.diag.message_primary}."
            raise RequestError(Reason.STORAGE_FAILED, message) from error
        raise  # A bug in a query.


def compute_lock_key(name: str, size: int = 8) -> int:
    """Returns the non-negative advisory lock key of `size` bytes for `name`."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:size]) >> 1


class PostgresPool:
    """Unlike psycopg_pool, fails fast while PostgreSQL is unavailable, and is reentrant within a thread."""

    def __init__(self, url: str, size: int) -> None:
        self._url = url
        self._size = size
        self._idle = deque[Connection]()
        self._semaphore = threading.Semaphore(size)
        self._holder_threads: set[int] = set()

    @contextmanager
    def acquire_connection(self, setup_sql: str) -> Iterator[Connection]:
        """Yields a connection on which `setup_sql` has run. Rolls back a transaction that is left open."""
        with self._acquire_permit():
            connection = self._get_connection(setup_sql)
            try:
                with translate_storage_errors(connection):
                    yield connection
            finally:
                self._release_connection(connection)

    def close(self) -> None:
        """Closes the idle connections now, and the others when they are released."""
        self._size = 0
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    @contextmanager
    def _acquire_permit(self) -> Iterator[None]:
        thread = threading.get_ident()
        if thread in self._holder_threads:  # Waiting while holding a permit could deadlock.
            yield
            return
        if not self._semaphore.acquire(timeout=_ACQUIRE_TIMEOUT_SECONDS):
            raise DatabaseUnavailableError("PostgreSQL is not answering. Try again.")
        self._holder_threads.add(thread)
        try:
            yield
        finally:
            self._holder_threads.remove(thread)
            self._semaphore.release()

    def _get_connection(self, setup_sql: str) -> Connection:
        while True:
            try:
                connection, is_new = self._idle.pop(), False
            except IndexError:
                connection, is_new = open_connection(self._url), True
            try:
                with translate_storage_errors(connection):
                    connection.execute(setup_sql, prepare=False)
                return connection
            except BaseException as error:
                self._release_connection(connection)
                # An idle connection may predate a restart of PostgreSQL, so try the next.
                if is_new or not isinstance(error, DatabaseUnavailableError):
                    raise

    def _release_connection(self, connection: Connection) -> None:
        with suppress(psycopg.Error):
            if connection.pgconn.transaction_status != TransactionStatus.IDLE:
                connection.pgconn.exec_(b"ROLLBACK")  # psycopg's own would drop every prepared statement.
        if connection.pgconn.transaction_status == TransactionStatus.IDLE and len(self._idle) < self._size:
            self._idle.append(connection)
        else:
            connection.close()
