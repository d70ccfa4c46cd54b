"""Reads a file under the policy. A pipe gets the exact bytes; a terminal gets escaped text."""

from argparse import ArgumentParser, Namespace

from interlock import Client, proposals
from interlock.v1.action_pb2 import ACTION_STATE_EXECUTED, Action
from interlock.v1.proposal_pb2 import Proposal
from interlock.v1.workspace_pb2 import Workspace
from interlock_cli.options import parse_byte_count, parse_nonempty
from interlock_cli.paths import to_workspace_path
from interlock_cli.render.action_detail import report_action
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.output import print_output
from interlock_cli.render.terminal import err, out
from interlock_cli.submit import configure_proposal_command


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock cat` to `parser`, and sets its handler."""
    parser.add_argument("path", metavar="PATH", type=parse_nonempty)
    parser.add_argument("--offset", metavar="N", type=parse_byte_count, default=0, help="skip N bytes")
    parser.add_argument(
        "--length", metavar="N", type=parse_byte_count, default=0, help="read at most N bytes"
    )
    configure_proposal_command(parser, _build_proposal, _report_result)


def _build_proposal(args: Namespace, workspace: Workspace) -> Proposal:
    return proposals.read(to_workspace_path(workspace, args.path), args.offset, args.length)


def _report_result(client: Client, args: Namespace, action: Action) -> ExitCode:
    if action.state != ACTION_STATE_EXECUTED:
        return report_action(action, as_json=args.json, screen=out if args.json else err)
    if args.json:
        out.write_json(action)
    print_output(client, action.id, as_json=args.json)
    return ExitCode.SUCCESS
