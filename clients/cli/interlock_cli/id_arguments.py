"""Runs a command once for each id on its command line."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from interlock import Client
from interlock.errors import InterlockError
from interlock_cli.connection import create_client
from interlock_cli.options import parse_nonempty
from interlock_cli.render.errors import ExitCode, is_fatal_error, report_error
from interlock_cli.render.terminal import out

IdHandler = Callable[[Client, Namespace, str], ExitCode]


def add_action_ids_argument(parser: ArgumentParser) -> None:
    """Adds one or more positional action ids to `parser`."""
    parser.add_argument(
        "ids", nargs="+", metavar="ID", type=parse_nonempty, help="an action's id, or the start of it"
    )


def run_for_each_id(handler: IdHandler, args: Namespace) -> ExitCode:
    """Calls `handler` for each of `args.ids`, and returns the first non-zero exit code.

    An error for one id is printed and doesn't stop the others, unless it is fatal.
    """
    exit_codes = []
    with create_client() as client:
        for target_id in args.ids:
            try:
                exit_codes.append(handler(client, args, target_id))
            except InterlockError as error:
                if is_fatal_error(error):
                    raise
                out.flush()
                exit_codes.append(report_error(error, as_json=args.json))
    return next(filter(None, exit_codes), ExitCode.SUCCESS)
