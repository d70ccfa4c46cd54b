"""Waits until an action is final, across server restarts. The exit code gives the outcome."""

from argparse import ArgumentParser, Namespace

from interlock_cli.connection import create_client
from interlock_cli.options import parse_duration_argument, parse_nonempty
from interlock_cli.render.action_detail import report_action
from interlock_cli.render.errors import ExitCode


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock wait` to `parser`, and sets its handler."""
    parser.add_argument("id", metavar="ID", type=parse_nonempty, help="an action's id, or the start of it")
    parser.add_argument(
        "--timeout",
        metavar="TIME",
        type=parse_duration_argument,
        help="stop waiting after TIME, such as 90s or 10m",
    )
    parser.set_defaults(run=_wait_for_action)


def _wait_for_action(args: Namespace) -> ExitCode:
    with create_client() as client:
        timeout_seconds = None if args.timeout is None else args.timeout.total_seconds()
        return report_action(client.wait(args.id, timeout_seconds), as_json=args.json)
