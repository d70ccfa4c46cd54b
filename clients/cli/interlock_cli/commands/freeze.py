"""Freezes every agent in every workspace: all their proposals wait until `interlock thaw`.

Active runs continue, and you can still approve, reject and undo. A freeze persists across restarts.
"""

from argparse import ArgumentParser, Namespace

from interlock_cli.connection import create_client
from interlock_cli.render import labels
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.terminal import err, out


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock freeze` to `parser`, and sets its handler."""
    parser.set_defaults(run=_freeze_agents)


def _freeze_agents(args: Namespace) -> ExitCode:
    with create_client() as client:
        freeze = client.freeze()
        if args.json:
            out.write_json(freeze)
            return ExitCode.SUCCESS
        out.write_line("Agents are frozen: whatever they propose waits until `interlock thaw`.")
        out.flush()
        if running_count := client.status().executing:
            hint = "`interlock log --all --state executing` lists what runs, and `interlock cancel` stops it."
            err.write_hint(f"Still running: {labels.format_count(running_count, 'action')}. {hint}")
    return ExitCode.SUCCESS
