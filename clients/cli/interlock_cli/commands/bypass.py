"""Lets agents' hooks pass every call for a limited time: unreviewed, unrecorded and without undo.

To stop agents, use `interlock freeze` instead. A bypass needs no server, so it unblocks agents while
one is down. Its start and an early end are recorded as events. MCP, gRPC and the CLI stay guarded.
"""

from argparse import ArgumentParser, Namespace

from interlock.home import find_home
from interlock.units import format_duration
from interlock_cli.connection import require_reviewer
from interlock_cli.options import parse_duration_argument
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.labels import describe_bypass
from interlock_cli.render.terminal import out
from interlock_host.admin.bypass import MAX_DURATION, end_bypass, start_bypass


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock bypass` to `parser`, and sets its handler."""
    mode = parser.add_mutually_exclusive_group(required=True)
    duration_help = f"such as 30m; at most {format_duration(MAX_DURATION)}"
    mode.add_argument("duration", nargs="?", metavar="TIME", type=parse_duration_argument, help=duration_help)
    mode.add_argument("--end", action="store_true", help="end the bypass now")
    parser.set_defaults(run=_set_bypass)


def _set_bypass(args: Namespace) -> ExitCode:
    """Starts a bypass of `args.duration`, or with `args.end` ends the active one."""
    home = find_home()
    actor = require_reviewer(home)
    if args.end:
        ended = end_bypass(home, actor)
        if args.json:
            out.write_json({"ended": ended})
        else:
            out.write_line("Hooks ask Interlock again." if ended else "No bypass was active.")
        return ExitCode.SUCCESS
    until = start_bypass(home, args.duration, actor)
    if args.json:
        out.write_json({"until": until})
    else:
        out.write_line(describe_bypass(until))
        out.write_line(
            ("What agents do with their own tools meanwhile is not reviewed, and has no undo.", "yellow")
        )
    return ExitCode.SUCCESS
