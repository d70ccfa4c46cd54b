"""Creates or overwrites a file with standard input, or with another file's bytes."""

from argparse import ArgumentParser, Namespace

from interlock import proposals
from interlock.errors import Reason, RequestError
from interlock.v1.proposal_pb2 import Proposal
from interlock.v1.workspace_pb2 import Workspace
from interlock_cli.options import parse_nonempty, parse_sha256
from interlock_cli.paths import compute_local_sha256, to_workspace_path
from interlock_cli.stdin import read_input
from interlock_cli.submit import configure_proposal_command


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock write` to `parser`, and sets its handler."""
    parser.add_argument("path", metavar="PATH", type=parse_nonempty)
    parser.add_argument("--from", dest="source", metavar="FILE", default="-", help="default: standard input")
    overwrite = parser.add_mutually_exclusive_group()
    overwrite.add_argument(
        "--expect", metavar="SHA", type=parse_sha256, help="overwrite the file if it has this SHA-256"
    )
    overwrite.add_argument("-f", "--force", action="store_true", help="overwrite the file as it is now")
    configure_proposal_command(parser, _build_proposal)


def _build_proposal(args: Namespace, workspace: Workspace) -> Proposal:
    if args.path.endswith("/"):
        raise RequestError(Reason.INVALID_PATH, f"{args.path} names a directory. Give a file's path.")
    path = to_workspace_path(workspace, args.path)
    # Hash before reading the input, which may be slow.
    expected_sha256 = compute_local_sha256(workspace, args.path) if args.force else args.expect
    return proposals.write(path, read_input(args.source), expected_sha256)
