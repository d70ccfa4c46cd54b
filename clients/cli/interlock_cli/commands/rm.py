"""Deletes files, symlinks, and directories with their contents, as one action."""

from argparse import ArgumentParser, Namespace

from interlock import proposals
from interlock.v1.proposal_pb2 import Proposal
from interlock.v1.workspace_pb2 import Workspace
from interlock_cli.options import parse_nonempty, parse_sha256
from interlock_cli.paths import to_workspace_path
from interlock_cli.submit import configure_proposal_command


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock rm` to `parser`, and sets its handler."""
    parser.add_argument("paths", nargs="+", metavar="PATH", type=parse_nonempty)
    parser.add_argument(
        "--expect", metavar="SHA", type=parse_sha256, help="only if the file has this SHA-256"
    )
    configure_proposal_command(parser, _build_proposal)


def _build_proposal(args: Namespace, workspace: Workspace) -> Proposal:
    paths = dict.fromkeys(to_workspace_path(workspace, path) for path in args.paths)
    return proposals.together(*(proposals.delete(path, args.expect) for path in paths))
