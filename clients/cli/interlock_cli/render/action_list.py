"""Prints actions as a table, one to a row."""

from collections.abc import Iterable

from interlock.v1.action_pb2 import Action
from interlock_cli.render import labels
from interlock_cli.render.terminal import Screen, Span, out

_HEADINGS = ("ID", "WHEN", "STATE", "WORKSPACE", "ASKED BY", "DECIDED BY", "FLAGS", "ACTION", "TITLE", "NOTE")


def print_actions(actions: Iterable[Action], workspaces: list[str], *, as_json: bool) -> None:
    """Prints `actions` on stdout, as a table or as JSON lines. `workspaces` is the requested scope."""
    if as_json:
        for action in actions:
            out.write_json(action)
        return
    print_action_table(out, actions, workspaces)


def print_action_table(
    screen: Screen, actions: Iterable[Action], workspaces: list[str], indent: str = ""
) -> None:
    """Prints `actions` as a table. Omits the workspace of a row if it is the only one in `workspaces`."""
    screen.write_table([_format_row(action, workspaces) for action in actions], indent, _HEADINGS)


def _format_row(action: Action, workspaces: list[str]) -> list[Span]:
    return [
        (labels.shorten_id(action.id), "bold"),
        (labels.format_age(action.created_at), "dim"),
        labels.format_state(action.state),
        ("" if workspaces == [action.workspace] else action.workspace, "cyan"),
        labels.format_requester(action),
        labels.format_decider(action),
        labels.format_flags(action),
        labels.format_subject(action),
        labels.format_title(action),
        labels.format_remarks(action),
    ]
