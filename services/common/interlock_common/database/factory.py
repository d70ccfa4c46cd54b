"""Opens a service's database from the `database` setting, and binds a home to its first database."""

import hashlib
import os
from pathlib import Path

from interlock.errors import Reason, RequestError
from interlock.home import WORKSPACES_FILE
from interlock_common.config.types import is_postgres
from interlock_common.database.base import Database
from interlock_common.database.sqlite import SqliteDatabase
from interlock_common.durable_io import write_private_file

_MACHINE_FILE = "machine.id"
_MARKER_DIRECTORY = "created-databases"
TEAM_FILE = "team.id"


def get_sqlite_directory(home: Path, url: str | None) -> Path:
    """Returns the directory of the SQLite files for the `database` setting `url`."""
    return home if url is None or is_postgres(url) else home / url.removeprefix("sqlite:///")


def ensure_machine_id(home: Path) -> str:
    """Returns the id of `home`, which is generated on first use."""
    return _ensure_file_text(home / _MACHINE_FILE, os.urandom(8).hex())


def open_database(home: Path, url: str | None, name: str, *, shared: bool = True) -> Database:
    """Opens the database `name`.

    On PostgreSQL the team shares it if `shared`; otherwise it is per machine.
    """
    if url is None or not is_postgres(url):
        if (home / TEAM_FILE).exists():
            raise _make_wrong_database_error("PostgreSQL. Set `database` to its URL")
        return _open_sqlite(home, get_sqlite_directory(home, url) / f"{name}.sqlite")
    if not (home / TEAM_FILE).exists() and (any(home.glob("*.sqlite")) or (home / "backups").exists()):
        raise _make_wrong_database_error("SQLite. Start it as before")

    from interlock_common.database.postgres.commit_marker import CommitMarker
    from interlock_common.database.postgres.database import PostgresDatabase, ReplicatedPostgresDatabase
    from interlock_common.database.postgres.shared_pools import SharedPools

    with SharedPools.open_pools(home, url) as pools:
        if _ensure_file_text(home / TEAM_FILE, pools.team_id) != pools.team_id:
            raise _make_wrong_database_error(
                "another PostgreSQL database. Set `database` to that one, or restore it"
            )
        schema = f"interlock_{name.replace('-', '_')}"
        if shared:
            return ReplicatedPostgresDatabase(pools, schema)
        schema += f"_{ensure_machine_id(home)}"
        return PostgresDatabase(pools, schema, commit_marker=CommitMarker(home / "last-commits" / schema))


def hide_database_login(url: str | None) -> None:
    """Removes the database credentials from `os.environ`, so that no child process inherits them."""
    if is_postgres(url):
        from interlock_common.database.postgres.pool import extract_login_variables

        extract_login_variables()
    for name in [name for name in os.environ if name.upper() == "INTERLOCK_DATABASE"]:
        del os.environ[name]


def _open_sqlite(home: Path, path: Path) -> Database:
    """Refuses a database that `home` once had and that is now missing or zero-length.

    SQLite would take either for a new database, and discard its write-ahead log.
    """
    location = path.relative_to(home) if path.is_relative_to(home) else path
    marker = home / _MARKER_DIRECTORY / f"{path.stem}-{hashlib.sha256(bytes(location)).hexdigest()[:8]}"
    if not _get_size(path):
        wal_path = Path(f"{path}-wal")
        # Releases up to 0.2.0 wrote no marker. A home that lists workspaces is past its first start.
        if marker.exists() or _get_size(wal_path) or (path.exists() and (home / WORKSPACES_FILE).exists()):
            leftovers = ", ".join(str(file) for file in (path, wal_path, marker) if file.exists())
            raise RequestError(
                Reason.STORAGE_FAILED,
                f"The database {path} is {'zero-length' if path.exists() else 'missing'}, but this home has "
                "used it. Restore the home from a backup, or set INTERLOCK_HOME to a new directory. To start "
                f"without that database's records instead, delete {leftovers}.",
            )
    database = SqliteDatabase(path)
    if not marker.exists():
        write_private_file(marker, b"")
    return database


def _get_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _make_wrong_database_error(database_and_hint: str) -> RequestError:
    """With another database, pending actions, undo history and revocations would silently be lost."""
    message = f"This home's history is in {database_and_hint}, or set INTERLOCK_HOME to a new directory."
    return RequestError(Reason.INVALID_REQUEST, message)


def _ensure_file_text(path: Path, text: str) -> str:
    """Writes `text` unless `path` exists, and returns the file's text."""
    if not path.exists():
        write_private_file(path, f"{text}\n".encode(), replace=False)
    return path.read_text().strip()
