"""Rejects pending actions. The agent gets the comment."""

from argparse import ArgumentParser, Namespace
from functools import partial

from interlock import Client
from interlock_cli.id_arguments import add_action_ids_argument, run_for_each_id
from interlock_cli.options import parse_text
from interlock_cli.render.action_detail import report_decision
from interlock_cli.render.errors import ExitCode


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock reject` to `parser`, and sets its handler."""
    add_action_ids_argument(parser)
    parser.add_argument(
        "-m", "--comment", metavar="TEXT", type=parse_text, default="", help="why, or what to do instead"
    )
    parser.set_defaults(run=partial(run_for_each_id, _reject_action))


def _reject_action(client: Client, args: Namespace, action_id: str) -> ExitCode:
    report_decision(client.reject(action_id, args.comment), as_json=args.json)
    return ExitCode.SUCCESS
