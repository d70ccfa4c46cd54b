"""Shows an action: who asked, the rule, the diff, whether it can be undone, and its output."""

from argparse import ArgumentParser, Namespace
from functools import partial

from interlock import Client
from interlock.errors import InterlockError, Reason, RequestError
from interlock.states import is_final
from interlock.v1.action_pb2 import ACTION_STATE_EXECUTED, Action
from interlock.v1.file_mutation_pb2 import ReadBackupResponse
from interlock_cli.connection import create_client
from interlock_cli.options import parse_nonempty
from interlock_cli.paths import fetch_action_workspace, to_change_selector
from interlock_cli.render import labels
from interlock_cli.render.action_detail import print_detail, print_quoted
from interlock_cli.render.diffs import filter_diffs, print_diffs
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.output import iter_output_segments, print_output
from interlock_cli.render.terminal import out


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock show` to `parser`, and sets its handler."""
    parser.add_argument("id", metavar="ID", type=parse_nonempty, help="an action's id, or the start of it")
    parser.add_argument(
        "path", nargs="?", metavar="PATH", type=parse_nonempty, help="only this file or directory"
    )
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--before", action="store_true", help="the file's exact bytes before the action")
    only.add_argument("--after", action="store_true", help="the file's exact bytes after it")
    only.add_argument("--output", action="store_true", help="only what it read or printed, as `cat` prints")
    parser.add_argument(
        "--reveal", action="store_true", help="print the content of paths outside the workspace"
    )
    parser.set_defaults(run=partial(_show_action, parser))


def _show_action(parser: ArgumentParser, args: Namespace) -> ExitCode:
    if (args.before or args.after) and not args.path:
        parser.error("--before and --after need a PATH")
    if args.output and args.path:
        parser.error("--output takes no PATH")
    with create_client() as client:
        if args.output:
            print_output(client, args.id, as_json=args.json)
            return ExitCode.SUCCESS
        if args.path:
            action = client.get(args.id)
            show = _print_backup if args.before or args.after else _print_path_diffs
            show(client, args, action, to_change_selector(fetch_action_workspace(action), args.path))
            return ExitCode.SUCCESS
        detail = client.detail(args.id)
        if args.json:
            out.write_json(detail)
            return ExitCode.SUCCESS
        captured = _has_captured_changes(detail.action, args.reveal)
        if captured and detail.action.reverses:
            detail.preview.ClearField("diffs")
        print_detail(out, detail.action, detail.preview)
        if captured:
            _print_captured_changes(client, detail.action, args.reveal)
        if detail.action.HasField("run"):
            _print_stored_output(client, detail.action.id)
    return ExitCode.SUCCESS


def _print_backup(client: Client, args: Namespace, action: Action, path: str) -> None:
    if not action.HasField("run"):
        hint = (
            f"See {labels.shorten_id(action.superseded_by)}, which superseded it."
            if action.superseded_by
            else ""
        )
        message = f"{labels.shorten_id(action.id)} has not run, so it has no backup."
        raise RequestError(Reason.NOT_FOUND, message, hint=hint)
    chunks = client.backup(action.id, path, after=args.after)
    if args.json:
        for chunk in chunks:
            out.write_json(ReadBackupResponse(data=chunk))
    else:
        out.write_chunks(chunks)


def _print_path_diffs(client: Client, args: Namespace, action: Action, path: str) -> None:
    if action.backup_expired:
        raise RequestError(
            Reason.BACKUP_EXPIRED, f"The diffs of {labels.shorten_id(action.id)} expired with its backup."
        )
    captured = _has_captured_changes(action, args.reveal)
    diffs = filter_diffs(
        client.changes(action.id) if captured else client.detail(action.id).preview.diffs, path
    )
    if args.json:
        for diff in diffs:
            out.write_json(diff)
    else:
        print_diffs(out, diffs, reveal=args.reveal)


def _has_captured_changes(action: Action, reveal: bool) -> bool:
    """Returns whether the changes of `action` must be read from its backup.

    A command's preview can't contain them, and an undo's lacks the outside content that `reveal` asks for.
    """
    is_revealed_undo = reveal and bool(action.reverses) and action.state == ACTION_STATE_EXECUTED
    return (action.family != "file" or is_revealed_undo) and action.undoable and is_final(action)


def _print_captured_changes(client: Client, action: Action, reveal: bool) -> None:
    try:
        diffs = client.changes(action.id)
    except InterlockError as error:
        if error.has_reason(Reason.PERMISSION_DENIED):  # An agent may see only the paths.
            return
        raise
    out.write_line()
    out.write_line(("changed", "bold"))
    print_diffs(out, diffs, reveal=reveal)


def _print_stored_output(client: Client, action_id: str) -> None:
    for missing_bytes, data in iter_output_segments(client, action_id):
        if missing_bytes:
            out.write_line((f"({labels.format_count(missing_bytes, 'byte')} not kept)", "yellow"))
        else:
            out.write_line()
            out.write_line(("output", "bold"))
        print_quoted(out, data)
