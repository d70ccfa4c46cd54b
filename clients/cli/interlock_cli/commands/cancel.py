"""Withdraws pending actions, or stops running ones."""

from argparse import ArgumentParser, Namespace
from functools import partial

from interlock import Client
from interlock.v1.action_pb2 import ACTION_STATE_CANCELLED
from interlock_cli.id_arguments import add_action_ids_argument, run_for_each_id
from interlock_cli.render.action_detail import report_decision
from interlock_cli.render.errors import ExitCode


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock cancel` to `parser`, and sets its handler."""
    add_action_ids_argument(parser)
    parser.add_argument("--force", action="store_true", help="cancel even if the executor doesn't respond")
    parser.set_defaults(run=partial(run_for_each_id, _cancel_action))


def _cancel_action(client: Client, args: Namespace, action_id: str) -> ExitCode:
    action = client.cancel(action_id, force=args.force)
    report_decision(action, as_json=args.json)
    return ExitCode.SUCCESS if action.state == ACTION_STATE_CANCELLED else ExitCode.UNSUCCESSFUL
