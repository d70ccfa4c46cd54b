"""Runs one command, and converts its result or exception to a message and an exit code."""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence

from interlock.errors import InterlockError
from interlock.home import find_home
from interlock_cli.connection import workspace_override
from interlock_cli.parser import parse_arguments
from interlock_cli.render.errors import ExitCode, report_error, to_interlock_error
from interlock_cli.render.terminal import out


def run_command(argv: Sequence[str]) -> int:
    """Parses `argv`, runs the command, and returns its exit code."""
    as_json = False
    try:
        args = parse_arguments(argv)
        as_json = args.json
        exit_code = _call_handler(args)
        out.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit.
        return ExitCode.BROKEN_PIPE
    except (OSError, UnicodeEncodeError) as error:
        return report_error(to_interlock_error(error), as_json=as_json)
    return exit_code


def _call_handler(args: Namespace) -> int:
    if args.working_directory:
        os.environ["INTERLOCK_HOME"] = str(find_home())  # Resolve a relative home before the chdir.
        os.chdir(args.working_directory)
    workspace_override.set(args.workspace_override)
    try:
        exit_code: int = args.run(args)
    except InterlockError as error:
        return report_error(error, as_json=args.json)
    return exit_code
