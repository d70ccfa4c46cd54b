"""Starts the server at login, with a systemd user unit, or a launchd agent on macOS.

The service runs `interlock serve` with this home and this PATH. It reads settings.toml, and guards the
workspaces that were added earlier.
"""

import os
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from interlock import Client
from interlock.errors import InterlockError, Reason, RequestError
from interlock.home import OPERATOR_TOKEN_FILE, SERVER_FILE, SETTINGS_FILE, find_home, read_address
from interlock_agents.setup.system_service import Service, find_service
from interlock_cli.checks.settings import check_settings
from interlock_cli.connection import require_reviewer
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.terminal import Style, err, out
from interlock_common.config.settings import Settings

_START_TIMEOUT_SECONDS = 20


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock service` to `parser`, and sets its handler."""
    subparsers = parser.add_subparsers(required=True, metavar="install|uninstall|status")
    install = subparsers.add_parser(
        "install", help="start the server now and at every login; repeat to restart"
    )
    install.add_argument("--dry-run", action="store_true", help="only print the unit or property list")
    install.set_defaults(run=_install_service)
    subparsers.add_parser("uninstall", help="stop the server and remove the service").set_defaults(
        run=_uninstall_service
    )
    subparsers.add_parser("status", help="say whether it runs; exits with 5 if not").set_defaults(
        run=_show_status
    )


def _install_service(args: Namespace) -> ExitCode:
    home = find_home()
    service = find_service(home)
    if args.dry_run:
        if args.json:
            out.write_json({"path": str(service.file), "definition": service.build_definition().decode()})
        else:
            out.write_bytes(service.build_definition())
        return ExitCode.SUCCESS
    require_reviewer(home)
    check_settings(home)  # Invalid settings would cause a restart loop.
    if _is_server_responding(home) and not service.is_running():
        raise RequestError(
            Reason.IN_USE, "A server that was started by hand runs in this home. Stop it first."
        )
    service.install()
    deadline = time.monotonic() + _START_TIMEOUT_SECONDS
    while not _is_server_responding(home):
        if time.monotonic() > deadline:
            message = "The service is installed, but its server doesn't answer."
            raise RequestError(Reason.UNAVAILABLE, message, hint=f"`{service.log_command}` shows why.")
        time.sleep(0.1)
    if (ignored := _list_environment_settings()) and not args.json:
        err.write_hint(f"The service doesn't get {ignored}. Use {SETTINGS_FILE}.")
    return _report_status(args, service, home)


def _uninstall_service(args: Namespace) -> ExitCode:
    home = find_home()
    require_reviewer(home)
    service = find_service(home)
    removed = service.uninstall()
    if args.json:
        out.write_json({"path": str(service.file), "removed": removed})
    elif removed:
        out.write_line(f"Stopped the server and removed {service.file}.")
        out.write_line("Connected agents are refused until `interlock serve` runs.")
    else:
        out.write_line("The service is not installed.")
    return ExitCode.SUCCESS


def _show_status(args: Namespace) -> ExitCode:
    home = find_home()
    return _report_status(args, find_service(home), home)


def _report_status(args: Namespace, service: Service, home: Path) -> ExitCode:
    installed = service.file.exists()
    running = installed and service.is_running()
    is_responding = running and _is_server_responding(home)
    if args.json:
        out.write_json(
            {"path": str(service.file), "installed": installed, "running": running, "answers": is_responding}
        )
    elif not installed:
        out.write_line("The service is not installed. `interlock service install` does that.")
    else:
        problem = f"running, but no server answers in {home}" if running else "not running"
        state = "running" if is_responding else f"{problem}; `interlock service install` restarts it"
        style: Style = "green" if is_responding else "red"
        out.write_fields(
            [("Service", (state, style)), ("File", str(service.file)), ("Log", service.log_command)]
        )
    return ExitCode.SUCCESS if is_responding else ExitCode.NO_SERVER


def _is_server_responding(home: Path) -> bool:
    """Returns whether the server of `home` responds. Ignores INTERLOCK_ADDRESS and INTERLOCK_TOKEN."""
    try:
        token = (home / OPERATOR_TOKEN_FILE).read_text(errors="replace")
        with Client(read_address(home / SERVER_FILE), token, patience=0) as client:
            client.status()
    except (InterlockError, FileNotFoundError):
        return False
    return True


def _list_environment_settings() -> str:
    settings = {f"INTERLOCK_{name.upper()}" for name in Settings.model_fields}
    return ", ".join(sorted(name for name in os.environ if name.upper().partition("__")[0] in settings))
