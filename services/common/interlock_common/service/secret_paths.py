"""The paths of the keys, TLS files and database credentials, which agents must not read."""

import sys
from collections.abc import Iterable
from pathlib import Path

from interlock.errors import Reason, RequestError
from interlock.home import expand_user
from interlock.rpc.tls import SYSTEM_CA
from interlock_common.config.settings import Settings
from interlock_common.config.types import is_postgres
from interlock_common.database.factory import get_sqlite_directory


def list_private_paths(home: Path, settings: Settings) -> list[Path]:
    """Returns the directories and files to hide from a confined program: `home`, databases and secrets."""
    databases = get_sqlite_directory(home, settings.database)
    return filter_outermost([home.resolve(), databases.resolve(), *list_secret_paths(settings)])


def list_secret_paths(settings: Settings) -> list[Path]:
    """Returns the secret paths in `settings`, with the whole directory of each key.

    A mount over a single file is lost when that file is replaced. Raises INVALID_REQUEST if commands need a
    key's directory.
    """
    tls = settings.tls
    keys = [expand_user(key) for key in (settings.signing_key, tls.key) if key]
    directories = [directory for key in keys for directory in (key.parent.resolve(), key.resolve().parent)]
    required_paths = [
        Path(path).resolve() for path in (Path.home(), sys.prefix, "/etc/ssl", "/tmp", "/usr/bin")
    ]
    for directory in directories:
        if any(path.is_relative_to(directory) for path in required_paths):
            message = (
                f"A key's directory is hidden from commands, which need {directory}. Move the key to a "
                "dedicated directory."
            )
            raise RequestError(Reason.INVALID_REQUEST, message)
    files = [expand_user(file).resolve() for file in (tls.certificate, tls.ca) if file and file != SYSTEM_CA]
    if settings.database and is_postgres(settings.database):
        # Deferred: only a team needs it.
        from interlock_common.database.postgres.pool import list_login_files

        files += list_login_files(settings.database)
    return filter_outermost([*directories, *files])


def filter_outermost(paths: Iterable[Path]) -> list[Path]:
    """Returns the distinct `paths` that are not inside another of them."""
    unique_paths = dict.fromkeys(paths)
    return [path for path in unique_paths if unique_paths.keys().isdisjoint(path.parents)]


def check_secrets_outside(root: str, secrets: Iterable[Path]) -> None:
    """Raises INVALID_PATH if the workspace `root` contains one of `secrets`, or is inside one."""
    for path in secrets:
        if path.is_relative_to(root) or Path(root).is_relative_to(path):
            raise RequestError(
                Reason.INVALID_PATH,
                f"The workspace {Path(root).name} can't contain the signing key, a TLS file or the "
                "database's login, or be in a key's directory. Move those to a dedicated directory.",
            )
