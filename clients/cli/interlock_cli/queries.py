"""The workspace scope of list commands, and the pending actions in that scope."""

from argparse import ArgumentParser, Namespace

from interlock import Client
from interlock.errors import InterlockError, Reason
from interlock.v1.action_pb2 import ACTION_STATE_PENDING, Action
from interlock_cli.connection import resolve_workspace_name, workspace_override
from interlock_cli.options import parse_nonempty


def add_scope_options(parser: ArgumentParser) -> None:
    """Adds the mutually exclusive --all and --workspace to `parser`."""
    group = parser.add_mutually_exclusive_group()
    group.add_argument("-a", "--all", action="store_true", help="every workspace, not only this directory's")
    group.add_argument(
        "--workspace",
        metavar="W",
        type=parse_nonempty,
        action="append",
        help="this workspace, by name or as ./DIR; repeatable",
    )


def resolve_scope(client: Client, args: Namespace) -> list[str]:
    """Returns the workspace names that `args` selects. Empty means all, the default outside any workspace."""
    if args.workspace:
        return [resolve_workspace_name(workspace) for workspace in args.workspace]
    if args.all:
        return []
    if name := workspace_override.get():
        return [name]
    try:
        return [client.locate().workspace.name]
    except InterlockError as error:
        if error.has_reason(Reason.UNKNOWN_WORKSPACE, Reason.PERMISSION_DENIED):  # Monitors can't locate.
            return []
        raise


def list_pending_actions(client: Client, workspaces: list[str]) -> list[Action]:
    """Returns the pending actions of `workspaces`, oldest first."""
    return list(client.actions(states=[ACTION_STATE_PENDING], workspaces=workspaces))[::-1]


def describe_other_pending(client: Client, workspaces: list[str], listed_count: int) -> str:
    """Returns a hint with the number of pending actions outside `workspaces`, or "" if there are none."""
    other_count = client.status().pending - listed_count if workspaces else 0
    return f"{other_count:,} pending in other workspaces: use --all." if other_count > 0 else ""
