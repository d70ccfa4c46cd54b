"""Serves a guarded directory to an agent over MCP, on stdin and stdout. It never acts as the operator."""

from argparse import ArgumentParser, Namespace
from datetime import timedelta

from interlock_cli.options import parse_duration_argument, parse_nonempty
from interlock_cli.render.errors import ExitCode


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock mcp` to `parser`, and sets its handler."""
    parser.add_argument(
        "root",
        nargs="?",
        metavar="DIR",
        type=parse_nonempty,
        default=".",
        help="a workspace, or a directory in one",
    )
    parser.add_argument("--name", type=parse_nonempty, default="mcp", help="the agent's name (default: mcp)")
    parser.add_argument(
        "--wait",
        metavar="TIME",
        type=parse_duration_argument,
        default=timedelta(seconds=45),
        help="how long a call waits before it returns the action's id (default: 45s)",
    )
    parser.add_argument(
        "--hold",
        action="store_true",
        help="keep a call open until a reviewer decides, for clients that have no call timeout",
    )
    parser.set_defaults(run=_serve_mcp)


def _serve_mcp(args: Namespace) -> ExitCode:
    # Lazy: any command line that contains "mcp" imports this module, and the SDK is slow to load.
    import uvloop

    from interlock_agents.mcp.identity import get_token_source
    from interlock_agents.mcp.root import Root

    root, token = Root(args.root), get_token_source(args.name)

    from interlock_agents.mcp.server import serve_stdio
    from interlock_agents.mcp.session import Session

    uvloop.run(serve_stdio(Session(root, token, args.wait.total_seconds(), args.hold)))
    return ExitCode.SUCCESS
