"""Replaces literal text that occurs exactly once. Put `--` before text that starts with a dash."""

from argparse import ArgumentParser, Namespace

from interlock import proposals
from interlock.v1.proposal_pb2 import Proposal
from interlock.v1.workspace_pb2 import Workspace
from interlock_cli.options import parse_count, parse_nonempty, parse_sha256, parse_text
from interlock_cli.paths import to_workspace_path
from interlock_cli.submit import configure_proposal_command


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock edit` to `parser`, and sets its handler."""
    parser.add_argument("path", metavar="PATH", type=parse_nonempty)
    parser.add_argument("old", metavar="OLD", type=parse_text)
    parser.add_argument("new", metavar="NEW", type=parse_text)
    matches = parser.add_mutually_exclusive_group()
    matches.add_argument(
        "--count", metavar="N", type=parse_count, help="expect and replace exactly N matches"
    )
    matches.add_argument("--all", action="store_true", help="replace every match")
    parser.add_argument(
        "--encoding", type=parse_nonempty, help="the file's encoding (default: its BOM's, else UTF-8)"
    )
    parser.add_argument(
        "--expect", metavar="SHA", type=parse_sha256, help="only if the file has this SHA-256"
    )
    configure_proposal_command(parser, _build_proposal)


def _build_proposal(args: Namespace, workspace: Workspace) -> Proposal:
    return proposals.edit(
        to_workspace_path(workspace, args.path),
        args.old,
        args.new,
        args.encoding,
        count=args.count,
        replace_all=args.all,
        expected_sha256=args.expect,
    )
