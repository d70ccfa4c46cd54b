"""Backs up Interlock's home, with its history and every undo, and prepares a restored one to start."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from interlock.home import find_home
from interlock_cli.options import parse_nonempty
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.terminal import err, out
from interlock_host.admin.backup import back_up_home, declare_restored
from interlock_host.admin.config_loader import load_settings


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock home` to `parser`, and sets its handler."""
    subparsers = parser.add_subparsers(required=True, metavar="backup|restored")
    backup = subparsers.add_parser(
        "backup", help="copy a consistent snapshot of the home, even while a server runs"
    )
    backup.add_argument("destination", metavar="DIR", type=parse_nonempty, help="a new directory")
    backup.set_defaults(run=_back_up_home)
    restored = subparsers.add_parser("restored", help="prevent a backup's open actions from running again")
    restored.set_defaults(run=_mark_restored)
    for subparser in (backup, restored):
        subparser.add_argument(
            "--database", metavar="URL", type=parse_nonempty, help="as given to `interlock serve`"
        )


def _back_up_home(args: Namespace) -> ExitCode:
    destination = Path(args.destination).absolute()
    has_tables = back_up_home(find_home(), _resolve_database(args), destination)
    if args.json:
        out.write_json({"path": str(destination), "tables": has_tables})
    else:
        out.write_line(f"Copied the home to {destination}")
        out.flush()
        if not has_tables:
            err.write_hint("Its tables are in PostgreSQL. Keep a pg_dump from just before with it.")
    return ExitCode.SUCCESS


def _mark_restored(args: Namespace) -> ExitCode:
    declare_restored(find_home(), _resolve_database(args))
    if args.json:
        out.write_json({"restored": True})
    else:
        out.write_line("At the next start, what was open in the backup is closed and not run.")
    return ExitCode.SUCCESS


def _resolve_database(args: Namespace) -> str | None:
    return load_settings(find_home(), {"database": args.database}).database
