"""Moves or renames, as one action. Sources go into DESTINATION if it is a directory or ends in `/`."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import PurePath

from interlock import proposals
from interlock.errors import Reason, RequestError
from interlock.v1.proposal_pb2 import Proposal
from interlock.v1.workspace_pb2 import Workspace
from interlock_cli.options import parse_nonempty, parse_sha256
from interlock_cli.paths import compute_local_sha256, to_local_path, to_workspace_path
from interlock_cli.submit import configure_proposal_command


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock mv` to `parser`, and sets its handler."""
    parser.add_argument("sources", nargs="+", metavar="SOURCE", type=parse_nonempty)
    parser.add_argument("destination", metavar="DESTINATION", type=parse_nonempty)
    parser.add_argument(
        "--expect", metavar="SHA", type=parse_sha256, help="only if the source has this SHA-256"
    )
    overwrite = parser.add_mutually_exclusive_group()
    overwrite.add_argument(
        "--replace", metavar="SHA", type=parse_sha256, help="replace a file that has this SHA-256"
    )
    overwrite.add_argument("-f", "--force", action="store_true", help="replace a file as it is now")
    configure_proposal_command(parser, _build_proposal)


def _build_proposal(args: Namespace, workspace: Workspace) -> Proposal:
    is_directory = args.destination.endswith("/") or os.path.isdir(to_local_path(workspace, args.destination))
    if len(args.sources) > 1 and not is_directory:
        message = f"Several sources need a directory. To make one, write {args.destination}/."
        raise RequestError(Reason.INVALID_PATH, message)
    moves = []
    for argument in args.sources:
        source = to_workspace_path(workspace, argument)
        target = os.path.join(args.destination, PurePath(source).name) if is_directory else args.destination
        replaced = compute_local_sha256(workspace, target) if args.force else args.replace
        moves.append(proposals.move(source, to_workspace_path(workspace, target), args.expect, replaced))
    return proposals.together(*moves)
