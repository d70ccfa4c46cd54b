"""Runs an agent, or any program, in this terminal, and exits as it does.

Each file that its processes change is backed up first. The changes become
actions of one session, which `interlock undo --session ID` reverses.
"""

from argparse import REMAINDER, ArgumentParser, Namespace
from functools import partial

from interlock_cli.options import parse_nonempty
from interlock_cli.render.terminal import err


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock exec` to `parser`, and sets its handler."""
    parser.usage = "interlock exec [--name NAME] [--session ID] -- COMMAND..."
    parser.add_argument("--name", type=parse_nonempty, help="the agent's name (default: the program's name)")
    parser.add_argument(
        "--session", metavar="ID", type=parse_nonempty, help="the session (default: a new one)"
    )
    parser.add_argument("command", nargs=REMAINDER, metavar="COMMAND", help="the program and its arguments")
    parser.set_defaults(run=partial(_run_command, parser))


def _run_command(parser: ArgumentParser, args: Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not (command and command[0]):
        parser.error("give the command to run, as in `interlock exec -- claude`")
    if args.workspace_override:
        parser.error("the command runs in a directory, so use -C in place of -W")
    # Lazy: any command line that contains "exec" imports this module.
    from interlock_agents.exec.launcher import run_agent

    return run_agent(command, args.name or "", args.session or "", _print_notice)


def _print_notice(notice: str) -> None:
    err.write_line(("interlock: ", "dim"), notice)
    err.flush()
