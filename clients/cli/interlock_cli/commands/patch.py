"""Applies a unified diff, a git diff or a `*** Begin Patch` text, entirely or not at all.

Its paths start at the workspace's root, as those from `git diff` do.
"""

from argparse import ArgumentParser, Namespace

from interlock import proposals
from interlock.v1.proposal_pb2 import Proposal
from interlock.v1.workspace_pb2 import Workspace
from interlock_cli.options import parse_nonempty
from interlock_cli.stdin import read_input
from interlock_cli.submit import configure_proposal_command


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock patch` to `parser`, and sets its handler."""
    parser.add_argument(
        "file", nargs="?", metavar="FILE", type=parse_nonempty, default="-", help="default: standard input"
    )
    configure_proposal_command(parser, _build_proposal)


def _build_proposal(args: Namespace, _workspace: Workspace) -> Proposal:
    return proposals.patch(read_input(args.file))
