"""Lists the active intents and their holders, earliest expiry first."""

from argparse import ArgumentParser, Namespace

from interlock.v1.intent_pb2 import Intent
from interlock.worktrees import matches_workspace
from interlock_cli.connection import create_client
from interlock_cli.queries import add_scope_options, resolve_scope
from interlock_cli.render import labels
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.intents import format_delivery_slot, format_holder
from interlock_cli.render.terminal import Span, err, out


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock intents` to `parser`, and sets its handler."""
    add_scope_options(parser)
    parser.set_defaults(run=_list_intents)


def _list_intents(args: Namespace) -> ExitCode:
    with create_client() as client:
        workspaces = resolve_scope(client, args)
        intents = [
            intent
            for intent in client.intents()
            if not workspaces or matches_workspace(workspaces, intent.workspace)
        ]
    intents.sort(key=lambda intent: (bool(intent.delivery_id), intent.expires_at.seconds))
    if args.json:
        for intent in intents:
            out.write_json(intent)
    elif intents:
        rows = [_format_row(intent, workspaces) for intent in intents]
        out.write_table(rows, headings=("ID", "UNTIL", "WORKSPACE", "HELD BY", "PATHS"))
    else:
        err.write_line("Nothing is claimed.")
    return ExitCode.SUCCESS


def _format_row(intent: Intent, workspaces: list[str]) -> list[Span]:
    return [
        (labels.shorten_id(intent.id), "bold"),
        ("it closes" if intent.delivery_id else labels.format_time(intent.expires_at), "dim"),
        ("" if workspaces == [intent.workspace] else intent.workspace, "cyan"),
        format_holder(intent),
        format_delivery_slot(intent) or ", ".join(intent.paths),
    ]
