"""Ends an `interlock freeze`. Held actions are evaluated again, and run if the policy allows them."""

from argparse import ArgumentParser, Namespace

from interlock_cli.connection import create_client
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.terminal import out


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock thaw` to `parser`, and sets its handler."""
    parser.set_defaults(run=_thaw_agents)


def _thaw_agents(args: Namespace) -> ExitCode:
    with create_client() as client:
        freeze = client.thaw()
    if args.json:
        out.write_json(freeze)
    else:
        out.write_line("The freeze has ended. Held actions run if the policy allows them.")
    return ExitCode.SUCCESS
