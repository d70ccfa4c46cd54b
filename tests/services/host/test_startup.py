"""Start-up errors, and the permissions of a server's home."""

import json
import stat
import subprocess

import pytest

from support.checks import get_state, read_tree
from support.postgres import sqlite_only
from support.subprocess_server import INTERLOCK, SubprocessServer

FREE_ADDRESS = "127.0.0.1:0"


@pytest.fixture(scope="module")
def first_server(tmp_path_factory):
    with SubprocessServer(tmp_path_factory.mktemp("first"), "flow") as server:
        yield server


def run_failing_server(first_server, home, *arguments, listen=FREE_ADDRESS, web=FREE_ADDRESS):
    """Returns the stderr of a second server that fails to start, and asserts that `first_server` is
    unaffected.
    """
    before = read_home_files(first_server.home), read_tree(first_server.root)
    second = subprocess.run(
        [INTERLOCK, "serve", "--listen", listen, "--web", web, *map(str, arguments)],
        env=first_server.env | {"INTERLOCK_HOME": str(home)},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert second.returncode > 0, second
    assert "Traceback" not in second.stderr
    assert (read_home_files(first_server.home), read_tree(first_server.root)) == before
    assert home == first_server.home or not (home / "server.json").exists()
    assert (
        get_state(first_server.agent.write(f"{len(first_server.read_files())}.txt", "still here"))
        == "EXECUTED"
    )
    return second.stderr


def read_home_files(home):
    paths = [home / "server.json", home / "operator.token", home / "signing.key", *home.glob("services/*")]
    return {path: path.read_bytes() for path in paths}


@pytest.mark.parametrize("only", [[], ["--only", "registry"]], ids=["all", "one-service"])
def test_serve_in_used_home_fails(first_server, only):
    assert "IN_USE" in run_failing_server(first_server, first_server.home, *only)


def test_serve_on_used_port_fails(first_server, tmp_path):
    assert first_server.address in run_failing_server(first_server, tmp_path, listen=first_server.address)


def test_serve_on_used_web_port_fails(first_server, tmp_path):
    web = json.loads((first_server.home / "server.json").read_text())["web"].removeprefix("http://")
    assert web in run_failing_server(first_server, tmp_path, web=web)


def test_serve_with_used_workspace_fails(first_server, tmp_path):
    assert "IN_USE" in run_failing_server(first_server, tmp_path, first_server.root)


@pytest.mark.parametrize("option", ["listen", "web"])
def test_serve_off_loopback_without_tls_fails(first_server, tmp_path, option):
    assert "loopback" in run_failing_server(first_server, tmp_path, **{option: "0.0.0.0:0"})


def test_serve_directories_without_file_mutation_fails(first_server, tmp_path):
    assert "file-mutation" in run_failing_server(
        first_server, tmp_path / "home", "--only", "registry", tmp_path
    )


def test_serve_uncreatable_home_error_names_path(first_server, tmp_path):
    (tmp_path / "a-file").touch()
    assert "a-file" in run_failing_server(first_server, tmp_path / "a-file" / "home")


@sqlite_only
def test_home_files_are_owner_only(first_server):
    first_server.write_files({"private.txt": b"before"})
    assert get_state(first_server.agent.edit("private.txt", "before", "after")) == "EXECUTED"
    modes = {path: path.lstat().st_mode for path in [first_server.home, *first_server.home.rglob("*")]}
    assert {"signing.key", "operator.token", "guarded-action.sqlite"} <= {path.name for path in modes}
    assert {path: stat.filemode(mode) for path, mode in modes.items() if mode & 0o077} == {}
