"""Extends your intents. The new lifetime starts now."""

from argparse import ArgumentParser, Namespace
from functools import partial

from interlock import Client
from interlock_cli.id_arguments import run_for_each_id
from interlock_cli.options import add_ttl_option, parse_nonempty
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.intents import report_intents


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock renew` to `parser`, and sets its handler."""
    parser.add_argument("ids", nargs="+", metavar="ID", type=parse_nonempty, help="from `interlock intents`")
    add_ttl_option(parser)
    parser.set_defaults(run=partial(run_for_each_id, _renew_intent))


def _renew_intent(client: Client, args: Namespace, intent_id: str) -> ExitCode:
    report_intents("renewed", [client.renew(intent_id, args.ttl)], as_json=args.json)
    return ExitCode.SUCCESS
