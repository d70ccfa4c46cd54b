"""Starting a server on a database: retries, password secrecy, and a home's binding to its database."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest

from interlock_common.config.settings import Settings
from interlock_common.database import open_database
from interlock_common.service.secret_paths import list_secret_paths
from support.checks import assert_raises_reason, get_state, wait_until
from support.in_process_server import InProcessServer
from support.postgres import PASSWORD
from support.service_harness import ServiceHarness
from support.subprocess_server import INTERLOCK, SubprocessServer


@contextmanager
def start_server(home, url):
    command = [INTERLOCK, "serve", "--listen", "127.0.0.1:0", "--web", "127.0.0.1:0"]
    env = os.environ | {"INTERLOCK_HOME": str(home), "INTERLOCK_DATABASE": url}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as server:
        try:
            yield server
        finally:
            server.kill()


def test_serve_without_postgres_waits_and_stops_on_signal(postgres, tmp_path):
    url = postgres.create_database()
    postgres.stop()
    with (
        start_server(tmp_path / "waiting", url) as waiting,
        start_server(tmp_path / "stopped", url) as stopped,
    ):
        try:
            for server in (waiting, stopped):
                assert b"PostgreSQL" in (line := server.stdout.readline())
                assert PASSWORD.encode() not in line
            stopped.send_signal(signal.SIGTERM)
            assert stopped.wait(30) == 0
        finally:
            postgres.start()
        wait_until((tmp_path / "waiting/server.json").exists)


@pytest.mark.parametrize(
    ("valid", "invalid"),
    [
        (PASSWORD, f"{PASSWORD}x"),
        (PASSWORD, f"{PASSWORD}%zz"),
        ("/postgres", "/absent"),
        ("/postgres", "/postgres?x=1"),
    ],
)
def test_open_invalid_url_error_omits_password(postgres, tmp_path, valid, invalid):
    head, _, tail = postgres.get_url("postgres").rpartition(valid)
    with assert_raises_reason("INVALID_REQUEST") as caught:
        open_database(tmp_path, head + invalid + tail, "test")
    assert PASSWORD not in str(caught.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgresql://ada:s3:cret@db/team", "postgresql://ada:***@db/team"),
        (
            "postgres://db:5432/team?user=ada&password=s3cret&sslpassword=cret",
            "postgres://db:5432/team?user=ada&password=***&sslpassword=***",
        ),
        ("postgresql://ada:s3@cret@db/team", None),
        ("postgresql://ada:s3/cret@db/team", None),
        ("mysql://ada:s3cret@db/team", None),
    ],
)
def test_config_show_masks_password(tmp_path, url, expected):
    (tmp_path / "settings.toml").write_text(f'database = "{url}"')
    env = os.environ | {"INTERLOCK_HOME": str(tmp_path)}
    process = subprocess.run([INTERLOCK, "config", "show"], env=env, capture_output=True, text=True)
    assert "cret" not in process.stdout + process.stderr
    assert f'database = "{expected}"' in process.stdout if expected else "database: " in process.stderr


def test_child_processes_inherit_no_database_credentials(postgres, tmp_path):
    url = postgres.create_database().replace(f"interlock:{PASSWORD}@", "")
    environment_file = tmp_path / "seen"
    notify = json.dumps(
        ["sh", "-c", f"env > {environment_file}.part; mv {environment_file}.part {environment_file}"]
    )
    server = SubprocessServer(
        tmp_path, database=url, terminal__pass_environment='["*"]', notify__command=notify
    )
    server.env |= {"PGUSER": "interlock", "PGPASSWORD": PASSWORD, "OTHER": "kept"}
    server.env["OTEL_EXPORTER_OTLP_HEADERS"] = "key=secret"
    with server:
        action = server.agent.run("env")
        wait_until(environment_file.exists)
        for environment in (
            environment_file.read_text(),
            server.agent.output(server.approve_action(action).id).decode(),
        ):
            names = {line.partition("=")[0] for line in environment.splitlines()}
            assert names & {"OTHER", "PGUSER", "PGPASSWORD", "INTERLOCK_DATABASE"} == {"OTHER"}
        assert "key=secret" not in environment_file.read_text()


def test_list_secret_paths_includes_credential_files(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PGSSLKEY", str(tmp_path / "client.key"))
    files = {tmp_path / name for name in (".pgpass", "passwords", "client.key")}
    for file in files:
        file.touch()
    assert (
        set(list_secret_paths(Settings(database=f"postgresql:///team?passfile={tmp_path}/passwords")))
        == files
    )
    assert list_secret_paths(Settings(database=None)) == []


def test_open_other_database_in_used_home_is_rejected(postgres, tmp_path):
    first, second = postgres.create_database(), postgres.create_database()
    for home, own_url, others in (("single", None, [first]), ("team", first, [None, second])):
        open_database(tmp_path / home, own_url, "test").close()
        for other in others:
            with assert_raises_reason("INVALID_REQUEST"):
                open_database(tmp_path / home, other, "test")
        open_database(tmp_path / home, own_url, "test").close()


async def test_start_copy_of_running_home_is_rejected(postgres, tmp_path):
    url = postgres.create_database()
    async with ServiceHarness(tmp_path / "home", database=url):
        shutil.copytree(tmp_path / "home", tmp_path / "copy")
        copy = ServiceHarness(tmp_path / "copy", database=url)
        with assert_raises_reason("UNAVAILABLE"):
            await copy.__aenter__()
        await copy.__aexit__()


async def test_start_on_other_database_keeps_backups(tmp_path):
    content = os.urandom(300_000)
    async with InProcessServer(tmp_path, "flow", database="sqlite:///first") as server:
        (server.root / "large").write_bytes(content)
        deleted = await server.agent.delete("large")
    async with InProcessServer(tmp_path, "flow", database="sqlite:///second") as server:
        assert get_state(await server.agent.write("other", "Orphans are collected by now.")) == "EXECUTED"
    async with InProcessServer(tmp_path, "flow", database="sqlite:///first") as server:
        await server.reviewer.undo(deleted.id)
    assert (server.root / "large").read_bytes() == content
