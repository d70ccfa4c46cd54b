"""Claims files and directories, so that other agent sessions can't change them until the intent ends."""

from argparse import ArgumentParser, Namespace

from interlock_cli.connection import create_client
from interlock_cli.options import add_session_option, add_ttl_option, parse_nonempty
from interlock_cli.paths import to_workspace_path
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.intents import report_intents


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock claim` to `parser`, and sets its handler."""
    parser.add_argument("paths", nargs="+", metavar="PATH", type=parse_nonempty, help="they need not exist")
    add_ttl_option(parser)
    parser.add_argument("--override", action="store_true", help="for reviewers: end conflicting intents")
    add_session_option(parser)
    parser.set_defaults(run=_claim_paths)


def _claim_paths(args: Namespace) -> ExitCode:
    with create_client() as client:
        workspace = client.locate().workspace
    with create_client(workspace.name, session=args.session) as client:
        paths = [to_workspace_path(workspace, path) for path in args.paths]
        intent = client.claim(paths, args.ttl, override=args.override)
    report_intents("claimed", [intent], as_json=args.json)
    return ExitCode.SUCCESS
