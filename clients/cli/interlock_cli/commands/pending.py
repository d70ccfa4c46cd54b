"""Lists the actions that wait for a decision, oldest first."""

from argparse import ArgumentParser, Namespace

from interlock_cli.connection import create_client
from interlock_cli.queries import (
    add_scope_options,
    describe_other_pending,
    list_pending_actions,
    resolve_scope,
)
from interlock_cli.render.action_list import print_actions
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.terminal import err, out


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock pending` to `parser`, and sets its handler."""
    add_scope_options(parser)
    parser.set_defaults(run=_list_pending)


def _list_pending(args: Namespace) -> ExitCode:
    with create_client() as client:
        workspaces = resolve_scope(client, args)
        actions = list_pending_actions(client, workspaces)
        print_actions(actions, workspaces, as_json=args.json)
        if args.json:
            return ExitCode.SUCCESS
        out.flush()
        if not actions:
            err.write_line("Nothing is pending.")
        if hint := describe_other_pending(client, workspaces, len(actions)):
            err.write_hint(hint)
    return ExitCode.SUCCESS
