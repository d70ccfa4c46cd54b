"""Ends intents. An agent can end its own, and a reviewer anyone's."""

from argparse import ArgumentParser, Namespace
from functools import partial

from interlock import Client
from interlock.errors import Reason, RequestError
from interlock_cli.connection import create_client
from interlock_cli.id_arguments import run_for_each_id
from interlock_cli.options import add_session_option, parse_nonempty
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.intents import report_intents
from interlock_cli.render.terminal import err


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock release` to `parser`, and sets its handler."""
    parser.add_argument("ids", nargs="*", metavar="ID", type=parse_nonempty, help="from `interlock intents`")
    parser.add_argument("--mine", action="store_true", help="close your agent session: end all its intents")
    add_session_option(parser)
    parser.set_defaults(run=partial(_release_intents, parser))


def _release_intents(parser: ArgumentParser, args: Namespace) -> ExitCode:
    if bool(args.ids) == args.mine:
        parser.error("give either IDs or --mine")
    if args.ids:
        return run_for_each_id(_release_intent, args)
    with create_client(session=args.session) as client:
        released = client.close_session()
    report_intents("released", released, as_json=args.json, show_expiry=False)
    if not (released or args.json):
        err.write_line("Your session holds no intents.")
    return ExitCode.SUCCESS


def _release_intent(client: Client, args: Namespace, intent_id: str) -> ExitCode:
    intent = client.release(intent_id)
    if not intent:  # A mistyped id, or a path, must not appear to succeed.
        message = f"No active intent has the id {intent_id}."
        raise RequestError(Reason.NOT_FOUND, message, hint="`interlock intents` lists them.")
    report_intents("released", [intent], as_json=args.json, show_expiry=False)
    return ExitCode.SUCCESS
