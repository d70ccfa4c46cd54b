"""Guards directories until Ctrl-C or SIGTERM. Without DIR, it guards the workspaces added earlier."""

import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from functools import partial
from pathlib import Path

from interlock.home import OPERATOR_TOKEN_FILE, find_home
from interlock.version import VERSION
from interlock_cli.options import parse_nonempty
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.terminal import Span, out
from interlock_host.admin.config_loader import load_settings
from interlock_host.admin.login_codes import CODE_LIFETIME_MINUTES, create_login_link
from interlock_host.server import ServerInfo, run_server
from interlock_host.service_table import SERVICES

_PER_PROCESS_SETTINGS = ("listen", "web", "advertise")


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock serve` to `parser`, and sets its handler."""
    parser.add_argument(
        "directories", nargs="*", metavar="DIR", type=parse_nonempty, help="a directory to guard from now on"
    )
    parser.add_argument("--listen", metavar="HOST:PORT", help="for gRPC; port 0 picks a free one")
    parser.add_argument("--web", metavar="HOST:PORT", help="for HTTP")
    parser.add_argument(
        "--policy", metavar="review|flow|record|FILE", help="what is allowed, asked or denied"
    )
    parser.add_argument("--database", metavar="URL", help="sqlite:///DIR or postgresql://USER@HOST/NAME")
    parser.add_argument(
        "--only",
        metavar="SERVICE,...",
        type=_parse_services,
        action="extend",
        default=[],
        help=f"run only these of {', '.join(SERVICES)}",
    )
    parser.set_defaults(run=_run_server)


def _parse_services(argument: str) -> list[str]:
    names = argument.lower().replace(",", " ").split()
    if not names or not set(names) <= set(SERVICES):
        raise ArgumentTypeError(f"choose from {', '.join(SERVICES)}, with commas between")
    return names


def _run_server(args: Namespace) -> ExitCode:
    home = find_home()
    settings = load_settings(
        home, {name: getattr(args, name) for name in ("listen", "web", "policy", "database")}
    )
    directories = [Path(directory) for directory in args.directories]
    overridden_settings = [
        name
        for name in _PER_PROCESS_SETTINGS
        if getattr(args, name, None) or os.getenv(f"INTERLOCK_{name.upper()}")
    ]
    run_server(
        home,
        settings,
        directories,
        args.only,
        overridden_settings,
        partial(_print_startup, args, settings.log.format),
    )
    return ExitCode.SUCCESS


def _print_startup(args: Namespace, log_format: str, ready: ServerInfo) -> None:
    if args.json:
        workspaces = [{"name": workspace.name, "root": workspace.root} for workspace in ready.workspaces]
        out.write_json({"address": ready.address, "web": ready.web, "workspaces": workspaces})
    elif log_format == "text" or out.is_terminal:  # A container's log merges stdout and stderr.
        out.write_line(
            (f"Interlock {', '.join(args.only) or VERSION}", "bold"), f" is listening on {ready.address}"
        )
        out.write_table(
            [("Guarding", (workspace.name, "cyan"), workspace.root) for workspace in ready.workspaces]
        )
        if ready.web:
            out.write_line(*_format_console_line(ready.web))
        if not args.only:
            out.write_line()
            out.write_line("Next, in another terminal:")
            out.write_table(_list_next_steps(ready), indent="  ")
    out.flush()


def _format_console_line(web_url: str) -> list[Span]:
    if not out.is_terminal:  # A login code in a log would let any reader of the log sign in.
        return ["Console   ", web_url, ("  sign in with `interlock open`", "dim")]
    home = find_home()
    link = create_login_link(home, web_url, (home / OPERATOR_TOKEN_FILE).read_text())
    return ["Console   ", (link, "cyan"), (f"  works once, for {CODE_LIFETIME_MINUTES} minutes", "dim")]


def _list_next_steps(ready: ServerInfo) -> list[tuple[Span, Span]]:
    steps = [
        ("interlock connect claude|codex|gemini", "guard a coding agent"),
        ("interlock token create NAME --role agent", "make a token for any other"),
        ("interlock open", "decide what it proposes, in the browser"),
        ("interlock review", "or in the terminal"),
        ("interlock log", "see what was done, to undo any of it"),
    ]
    if not ready.workspaces:
        steps.insert(0, ("interlock workspace add DIR", "guard a directory; none is guarded yet"))
    return [(command, (purpose, "dim")) for command, purpose in steps]
