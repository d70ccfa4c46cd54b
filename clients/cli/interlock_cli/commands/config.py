"""Creates, checks and shows the server's settings. None of these needs a server."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from interlock.errors import Reason, RequestError
from interlock.home import SETTINGS_FILE, find_home
from interlock_cli.checks.settings import check_settings
from interlock_cli.options import parse_nonempty
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.terminal import out
from interlock_common.durable_io import write_private_file
from interlock_host.admin.config_loader import load_settings
from interlock_host.admin.config_template import as_toml, render_template


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock config` to `parser`, and sets its handler."""
    subparsers = parser.add_subparsers(required=True, metavar="init|validate|show")
    subparsers.add_parser("init", help=f"write a commented {SETTINGS_FILE} in the home").set_defaults(
        run=_init_settings
    )
    for name, handler, summary in (
        ("validate", _validate_settings, "check the file, the environment and the policy"),
        ("show", _show_settings, "print the settings that a server would start with"),
    ):
        subparser = subparsers.add_parser(name, help=summary)
        subparser.add_argument(
            "file",
            nargs="?",
            metavar="FILE",
            type=lambda argument: Path(parse_nonempty(argument)),
            help=f"instead of the home's {SETTINGS_FILE}",
        )
        subparser.set_defaults(run=handler)


def _init_settings(args: Namespace) -> ExitCode:
    path = find_home() / SETTINGS_FILE
    if path.exists():
        raise RequestError(Reason.ALREADY_EXISTS, f"{path} exists. Edit it, or rename it first.")
    write_private_file(path, render_template().encode(), replace=False)
    return _report_path(args, path, f"Wrote {path}")


def _validate_settings(args: Namespace) -> ExitCode:
    check_settings(find_home(), args.file)
    path = args.file or find_home() / SETTINGS_FILE
    return _report_path(
        args, path, f"{path} is valid." if path.exists() else f"There is no {path}, so defaults apply."
    )


def _show_settings(args: Namespace) -> ExitCode:
    settings = load_settings(find_home(), file=args.file)
    if args.json:
        out.write_json(settings.model_dump(mode="json"))
    else:
        out.write_bytes(as_toml(settings).encode(errors="surrogateescape"))
    return ExitCode.SUCCESS


def _report_path(args: Namespace, path: Path, message: str) -> ExitCode:
    if args.json:
        out.write_json({"path": str(path)})
    else:
        out.write_line(message)
    return ExitCode.SUCCESS
