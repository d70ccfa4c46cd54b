"""Makes directories and their missing parents, as one action."""

from argparse import ArgumentParser, Namespace

from interlock import proposals
from interlock.v1.proposal_pb2 import Proposal
from interlock.v1.workspace_pb2 import Workspace
from interlock_cli.options import parse_nonempty
from interlock_cli.paths import to_workspace_path
from interlock_cli.submit import configure_proposal_command


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock mkdir` to `parser`, and sets its handler."""
    parser.add_argument("paths", nargs="+", metavar="PATH", type=parse_nonempty)
    configure_proposal_command(parser, _build_proposal)


def _build_proposal(args: Namespace, workspace: Workspace) -> Proposal:
    return proposals.together(*(proposals.mkdir(to_workspace_path(workspace, path)) for path in args.paths))
