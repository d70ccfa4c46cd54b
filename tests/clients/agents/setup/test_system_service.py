"""`interlock service`, against fake service managers on the PATH that log their calls."""

import json
import os
import plistlib
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from interlock_agents.setup.system_service import Launchd
from support.checks import assert_raises_reason, require_available, wait_until

_ANALYZE = shutil.which("systemd-analyze")
_UNIT = ".config/systemd/user/interlock.service"
_SPECIAL_CHARACTER_DIRECTORY = "tools 100% $HOME é"

# Starts the unit's own command, with nothing but the unit's own environment.
_SYSTEMCTL = """
import os, pathlib, shlex, subprocess, sys
verb, pid = sys.argv[2], pathlib.Path.home() / "pid"
if verb == "is-active":
    sys.exit(0 if pid.exists() else 3)
if verb == "disable":
    os.kill(int(pid.read_text()), 15)
    pid.unlink()
if verb == "restart":
    unit = (pathlib.Path.home() / ".config/systemd/user/interlock.service").read_text().replace("%%", "%")
    lines = [line.partition("=") for line in unit.splitlines()]
    (command,) = [shlex.split(value.removeprefix(":")) for key, _, value in lines if key == "ExecStart"]
    env = dict(shlex.split(value)[0].split("=", 1) for key, _, value in lines if key == "Environment")
    server = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    pid.write_text(str(server.pid))
"""
_LAUNCHCTL = """
import pathlib, sys
verb, loaded = sys.argv[1], pathlib.Path.home() / "loaded"
if verb == "print":
    print("state = running") if loaded.exists() else sys.exit(113)
if verb == "bootstrap":
    loaded.touch(exist_ok=False)
if verb == "bootout":
    loaded.unlink()
"""


def install_fake_program(account, name, code):
    """Installs `code` as the program `name`, and returns a function that lists its calls."""
    calls = account.write_file("calls", "")
    log_statement = f"import sys; print(*sys.argv[1:], file=open({str(calls)!r}, 'a'), flush=True)"
    account.write_file(f"bin/{name}", f"#!{sys.executable} -S\n{log_statement}\n{code}").chmod(0o755)
    return lambda: calls.read_text().splitlines()


@pytest.fixture
def systemctl(account):
    if sys.platform != "linux":
        pytest.skip("systemd is Linux's")
    yield install_fake_program(account, "systemctl", _SYSTEMCTL)
    with suppress(FileNotFoundError, ProcessLookupError):
        os.kill(int((account.directory / "pid").read_text()), signal.SIGKILL)


def test_install_starts_server_and_uninstall_stops_it(account, systemctl):
    account.home.mkdir()
    (account.home / "settings.toml").write_text('listen = "127.0.0.1:0"\nweb = "127.0.0.1:0"')
    assert not account.run_cli_json("service", "status", code=5)["installed"]

    assert account.run_cli_json(
        "service", "install", program=account.install_programs(_SPECIAL_CHARACTER_DIRECTORY)
    )["answers"]
    assert "--user enable interlock.service" in systemctl()
    server = json.loads((account.home / "server.json").read_text())
    assert server["pid"] == int((account.directory / "pid").read_text())

    assert account.run_cli_json("service", "uninstall")["removed"]
    assert not (account.directory / _UNIT).exists()
    wait_until(lambda: not (account.home / "server.json").exists())


def test_systemd_accepts_the_unit(account, systemctl):
    require_available(_ANALYZE, "systemd-analyze")
    home, path = f'{account.directory}/a "home" \\ 5%d', f".:/opt/my tools::{account.bin}"
    program = account.install_programs(_SPECIAL_CHARACTER_DIRECTORY)
    text = account.run_cli(
        "service", "install", "--dry-run", program=program, INTERLOCK_HOME=home, PATH=path
    ).stdout
    assert (systemctl(), (account.directory / _UNIT).exists()) == ([], False)

    env = account.env | {"XDG_RUNTIME_DIR": str(account.directory), "SYSTEMD_LOG_LEVEL": "debug"}
    env["SYSTEMD_ENVIRONMENT_GENERATOR_PATH"] = str(account.cwd)  # An empty directory, so that none runs.
    command = [_ANALYZE, "--user", "--man=no", "verify", account.write_file("interlock.service", text)]
    verified = subprocess.run(command, env=env, capture_output=True, text=True)
    assert verified.returncode == 0, verified.stderr
    parsed_lines = [line.strip() for line in verified.stdout.splitlines()]
    assert f"Environment: INTERLOCK_HOME={home}" in parsed_lines
    assert f"Environment: PATH=/opt/my tools:{account.bin}:/usr/local/bin:/usr/bin:/bin" in parsed_lines


def test_failed_install_leaves_no_unit(account, systemctl):
    install_fake_program(account, "systemctl", "sys.exit('Failed to connect to bus')")
    error = account.run_cli_json("service", "install", code=1)
    assert (error["reason"], "connect to bus" in error["message"]) == ("EXIT_CODE", True)
    assert not (account.directory / _UNIT).exists()


def test_install_with_invalid_settings_writes_no_unit(account, systemctl):
    account.home.mkdir()
    (account.home / "settings.toml").write_text('[tls]\ncertificate = "without-its-key.pem"')
    assert account.run_cli_json("service", "install", code=1)["reason"] == "INVALID_REQUEST"
    assert (systemctl(), (account.directory / _UNIT).exists()) == ([], False)


def test_foreign_unit_is_not_overwritten_or_removed(account, systemctl):
    unit = account.write_file(_UNIT, "[Service]\n")
    for verb in ("install", "uninstall"):
        assert account.run_cli_json("service", verb, code=1)["reason"] == "ALREADY_EXISTS"
    assert (unit.read_text(), systemctl()) == ("[Service]\n", [])


def test_install_with_manually_started_server_fails(account_with_server):
    for manager in ("systemctl", "launchctl"):
        install_fake_program(account_with_server, manager, "sys.exit(3)")
    assert account_with_server.run_cli_json("service", "install", code=1)["reason"] == "IN_USE"


def test_launchd_install_writes_plist_and_reloads(account, monkeypatch):
    calls = install_fake_program(account, "launchctl", _LAUNCHCTL)
    program = account.install_programs("a <b> & c")
    monkeypatch.setattr(sys, "argv", [program])
    service = Launchd(account.home)
    service.install()
    service.install()
    job = plistlib.loads((account.directory / "Library/LaunchAgents/local.interlock.plist").read_bytes())
    assert job["ProgramArguments"] == [program, "serve"]
    assert job["EnvironmentVariables"]["INTERLOCK_HOME"] == str(account.home)
    assert service.is_running()
    assert calls().count(f"bootstrap gui/{os.getuid()} {service.file}") == 2

    assert service.uninstall()
    assert (service.is_running(), service.file.exists(), service.uninstall()) == (False, False, False)


def test_home_path_with_newline_is_rejected(account):
    with assert_raises_reason("INVALID_PATH"):
        Launchd(account.directory / "a\nb").build_definition()
