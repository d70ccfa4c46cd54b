"""A private PostgreSQL server on loopback.

With TEST_DATABASE=postgres, tests that name no database use it instead of SQLite.
"""

import atexit
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest

from support.checks import require_available, skip_in_fast_run

USE_POSTGRES = os.environ.get("TEST_DATABASE") == "postgres"
sqlite_only = pytest.mark.skipif(USE_POSTGRES, reason="The test needs SQLite or a single server.")

PASSWORD = "pg-Hunter2-planted"
# A collation that, like most servers', does not order text by its bytes.
_LOCALE = ("--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en-US")
# Popen's own `user` would make it fork, and gRPC's threads can crash the child before its exec.
_AS_NOBODY = ("setpriv", "--reuid=nobody", "--clear-groups")


def find_postgres_bin():
    """Returns the directory of the newest PostgreSQL's programs.

    Without one, skips the test, or fails it in CI.
    """
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = debian[-1] if debian else shutil.which("initdb")
    require_available(initdb, "PostgreSQL (Debian's package `postgresql`)")
    return Path(initdb).resolve().parent


class PostgresServer:
    """A context manager that runs PostgreSQL. `settings` are PostgreSQL's, as in `max_connections=200`."""

    def __init__(self, **settings):
        skip_in_fast_run("it starts PostgreSQL")
        self.bin_directory = find_postgres_bin()
        # Not under tmp_path, which other users can't access.
        self.directory = Path(tempfile.mkdtemp(prefix="postgres-"))
        self._data_directory = self.directory / "data"
        self._user = _AS_NOBODY if os.geteuid() == 0 else ()  # PostgreSQL refuses to run as root.
        self._numbers = itertools.count(1)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._settings = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        self._settings |= settings

    def __enter__(self):
        if self._user:
            shutil.chown(self.directory, "nobody")
        (self.directory / "password").write_text(PASSWORD)
        (self.directory / "password").chmod(0o644)
        login = "--username=interlock", "--auth=scram-sha-256", "--pwfile=password"
        self._run_program("initdb", "--no-sync", *login, *_LOCALE, self._data_directory)
        with (self._data_directory / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in self._settings.items())
        self.start()
        return self

    def __exit__(self, *_error):
        if (self._data_directory / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.directory)

    def start(self):
        self._run_program(
            "pg_ctl", "start", "--wait", "-D", self._data_directory, "--log", self.directory / "log"
        )

    def stop(self, mode="fast"):
        """Stops the server.

        The mode `immediate` simulates a crash, so the next start replays the write-ahead log.
        """
        self._run_program("pg_ctl", "stop", "--wait", "-D", self._data_directory, "--mode", mode)

    def restart(self, mode="fast"):
        self.stop(mode)
        self.start()

    def get_url(self, name):
        return f"postgresql://interlock:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def create_database(self):
        """Creates an empty database and returns its URL."""
        name = f"test_{next(self._numbers)}"
        run_query(self.get_url("postgres"), f"CREATE DATABASE {name}")
        return self.get_url(name)

    def _run_program(self, program, *arguments):
        command = [*self._user, self.bin_directory / program, *arguments]
        result = subprocess.run(command, cwd=self.directory, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr


@cache
def get_default_database(home):
    """Returns the `database` setting for `home` that TEST_DATABASE selects."""
    return _get_default_server().create_database() if USE_POSTGRES else None


@cache
def _get_default_server():
    server = PostgresServer(max_connections=300, fsync="off").__enter__()
    atexit.register(server.__exit__)
    return server


def run_query(url, sql, *parameters):
    """Runs one statement, with `%s` for parameters, and returns its rows."""
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql, parameters or None)
        return cursor.fetchall() if cursor.description else []
