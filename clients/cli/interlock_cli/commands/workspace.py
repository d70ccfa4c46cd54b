"""Adds, removes and lists the directories that the server guards."""

from argparse import ArgumentParser, Namespace

from interlock.v1.workspace_pb2 import Workspace
from interlock_cli.connection import create_client
from interlock_cli.options import parse_nonempty, parse_text
from interlock_cli.render import labels
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.terminal import Span, err, out


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock workspace` to `parser`, and sets its handler."""
    parser.set_defaults(run=_list_workspaces)
    subparsers = parser.add_subparsers(metavar="add|remove|list")
    add = subparsers.add_parser("add", help="start guarding a directory")
    add.add_argument(
        "root", nargs="?", metavar="DIR", type=parse_nonempty, default=".", help="default: this directory"
    )
    add.add_argument("--name", type=parse_text, default="", help="default: made from the directory's name")
    add.add_argument(
        "--machine", type=parse_text, default="", help="in a team: the machine that has DIR, an absolute path"
    )
    add.set_defaults(run=_add_workspace)
    remove = subparsers.add_parser("remove", help="stop guarding a workspace; its files are untouched")
    remove.add_argument("workspace", metavar="W", type=parse_nonempty, help="its name, or ./DIR")
    remove.set_defaults(run=_remove_workspace)
    subparsers.add_parser("list", help="list the workspaces").set_defaults(run=_list_workspaces)


def _add_workspace(args: Namespace) -> ExitCode:
    with create_client() as client:
        return _report_workspace(
            args, "Guarding", client.add_workspace(args.root, args.name, machine=args.machine)
        )


def _remove_workspace(args: Namespace) -> ExitCode:
    with create_client() as client:
        return _report_workspace(args, "No longer guarding", client.remove_workspace(args.workspace))


def _list_workspaces(args: Namespace) -> ExitCode:
    with create_client() as client:
        workspaces = client.workspaces()
    if args.json:
        for workspace in workspaces:
            out.write_json(workspace)
    elif workspaces:
        column_count = 3 if labels.has_multiple_machines(workspaces) else 2
        rows: list[list[Span]] = [
            [(workspace.name, "cyan"), workspace.root, workspace.machine] for workspace in workspaces
        ]
        out.write_table(
            [row[:column_count] for row in rows], headings=("NAME", "ROOT", "MACHINE")[:column_count]
        )
    else:
        err.write_line("No directory is guarded. Add one with `interlock workspace add DIR`.")
    return ExitCode.SUCCESS


def _report_workspace(args: Namespace, verb: str, workspace: Workspace) -> ExitCode:
    if args.json:
        out.write_json(workspace)
    else:
        out.write_line(
            f"{verb} ",
            (workspace.name, "cyan"),
            f" at {workspace.root}",
            labels.format_machine_suffix(workspace),
        )
    return ExitCode.SUCCESS
