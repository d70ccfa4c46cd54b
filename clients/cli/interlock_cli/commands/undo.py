"""Reverses actions as one change and keeps the edits made since, or fails and changes nothing.

It shows the preview first, and on a terminal asks. An undo is an action too, so undoing it redoes.

  interlock undo 3fa9c2d1 77b0e4aa              two actions
  interlock undo 3fa9c2d1 src/app.py            one file of an action
  interlock undo --agent coder --since 10m --except docs
"""

import os
import re
import shlex
from argparse import ArgumentParser, Namespace
from functools import partial
from itertools import takewhile

from interlock import Client, proposals
from interlock.errors import InterlockError, Reason, RequestError
from interlock.v1.action_pb2 import ACTION_STATE_DENIED, Action, Effect
from interlock.v1.guarded_action_pb2 import ProposeResponse
from interlock.v1.proposal_pb2 import Proposal
from interlock.v1.workspace_pb2 import Workspace
from interlock_cli.connection import create_client
from interlock_cli.options import get_default_session, parse_duration_argument, parse_nonempty
from interlock_cli.paths import fetch_action_workspace, to_change_selector, to_path_argument
from interlock_cli.render import labels
from interlock_cli.render.action_detail import report_action
from interlock_cli.render.action_list import print_action_table
from interlock_cli.render.diffs import print_diffs
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.terminal import Screen, Span, err
from interlock_cli.review.confirm import Confirmation, format_prompt_summary
from interlock_cli.submit import add_proposal_options, report_dry_run, submit_proposal
from interlock_cli.undo_selection import select_actions

_ID_PATTERN = re.compile("[0-9a-fA-F]{4,32}")
_MAX_HINTED_PATHS = 5


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock undo` to `parser`, and sets its handler."""
    parser.usage = "%(prog)s [options] (ID... | --agent NAME | --session ID | --since TIME) [PATH...]"
    parser.add_argument(
        "words",
        nargs="*",
        metavar="ID, PATH",
        type=parse_nonempty,
        help="actions, then the only paths to restore",
    )
    parser.add_argument(
        "--except",
        dest="except_paths",
        metavar="PATH",
        type=parse_nonempty,
        action="append",
        default=[],
        help="leave this file or directory as it is; repeatable",
    )
    parser.add_argument("-y", "--yes", action="store_true", help="print the preview, but don't ask")
    parser.add_argument(
        "--reveal", action="store_true", help="print the content of paths outside the workspace"
    )
    group = parser.add_argument_group("instead of ids, this workspace's actions that match all of")
    group.add_argument("--agent", metavar="NAME", type=parse_nonempty, help="proposed by this requester")
    group.add_argument(
        "--session", dest="session_filter", metavar="ID", type=parse_nonempty, help="in this agent session"
    )
    group.add_argument(
        "--since", metavar="TIME", type=parse_duration_argument, help="ran in the last 10m, 2h and so on"
    )
    add_proposal_options(parser, session=False)
    parser.set_defaults(run=partial(_undo_actions, parser), session=get_default_session())


def _undo_actions(parser: ArgumentParser, args: Namespace) -> ExitCode:
    has_filter = args.agent or args.session_filter or args.since is not None
    ids = [] if has_filter else _parse_leading_ids(parser, args.words)
    with create_client() as client:
        if has_filter:
            workspace = client.locate().workspace
            actions, notes = select_actions(
                client, workspace.name, args.agent, args.session_filter, args.since
            )
        else:
            actions, notes = list({action.id: action for action in map(client.get, ids)}.values()), []
            workspace = fetch_action_workspace(actions[0])
        paths = [to_change_selector(workspace, path) for path in args.words[len(ids) :]]
        except_paths = [to_change_selector(workspace, path) for path in args.except_paths]
        proposal = proposals.undo([action.id for action in actions], paths or None, except_paths)
        proposal.workspace, proposal.session, proposal.title = workspace.name, args.session, args.title

        confirmation = Confirmation(args)
        if not args.json:
            _print_selection(confirmation.screen, actions, notes)
        try:
            return _confirm_and_submit(client, args, proposal, confirmation)
        except InterlockError as error:
            raise _add_conflict_hint(error, workspace) from None


def _parse_leading_ids(parser: ArgumentParser, words: list[str]) -> list[str]:
    if not words:
        parser.error("name what to undo: an ID from `interlock log`, --agent, --session or --since")
    other_ids = list(takewhile(_ID_PATTERN.fullmatch, words[1:]))
    for word in filter(os.path.lexists, other_ids):
        parser.error(f"{word} could be an id or a path; write ./{word}, or more of the id")
    return [words[0], *other_ids]


def _confirm_and_submit(
    client: Client, args: Namespace, proposal: Proposal, confirmation: Confirmation
) -> ExitCode:
    if args.dry_run and args.json:
        return submit_proposal(client, args, proposal)
    screen = confirmation.screen
    while not (response := client.preview(proposal)).action.id:
        if args.dry_run:
            screen.write_line()
            return report_dry_run(response, as_json=False, reveal=args.reveal)
        _print_preview(screen, response, args.reveal)
        should_prompt = confirmation.asks and response.action.state != ACTION_STATE_DENIED
        if should_prompt and not confirmation.confirm_choice(
            "Undo?", format_prompt_summary(response.action, response.preview)
        ):
            screen.write_line("Nothing was undone.")
            return ExitCode.UNSUCCESSFUL
        try:
            return submit_proposal(client, args, proposal, digest=response.action.digest)
        except InterlockError as error:
            if not error.has_reason(Reason.DIGEST_MISMATCH):
                raise
        screen.write_line(("Files changed after the preview, so nothing was undone yet.", "yellow"))
    if not args.json:
        short_id = labels.shorten_id(response.action.id)
        err.write_line(f"It was already undone, by {short_id}. `interlock undo {short_id}` redoes it.")
    return report_action(response.action, as_json=args.json)


def _print_selection(screen: Screen, actions: list[Action], notes: list[str]) -> None:
    screen.write_line((f"To undo: {labels.format_count(len(actions), 'action')}", "bold"))
    print_action_table(screen, actions, [actions[0].workspace], indent="  ")
    for note in notes:
        screen.write_line(("note: ", "yellow"), note)
    captured = [action for action in actions if action.family != "file" and action.paths]
    for action in captured:
        _print_captured_paths(screen, action)
    if captured:
        screen.write_hint("Add PATH... to restore only those, or --except PATH to exclude one.")
    screen.flush()


def _print_captured_paths(screen: Screen, action: Action) -> None:
    """Lists the paths that changed while `action` ran. A scan can't tell which process changed them."""
    screen.write_line()
    screen.write_line((f"Changed while {labels.shorten_id(action.id)} ran", "bold"))
    uncertain_label: Span = ("uncertain: may be someone else's change; restored only if named", "yellow")
    rows = [
        (
            labels.format_enum_name(Effect.Name(touched.effect), "EFFECT_"),
            touched.path,
            uncertain_label if touched.uncertain else "",
        )
        for touched in action.paths
    ]
    screen.write_table(rows, indent="  ")
    if other_count := action.path_count - len(action.paths):
        screen.write_line(f"  and {other_count:,} more, which the preview shows")


def _print_preview(screen: Screen, response: ProposeResponse, reveal: bool) -> None:
    for note in response.preview.notes:
        screen.write_line(("note: ", "yellow"), note)
    print_diffs(screen, response.preview.diffs, reveal=reveal)
    screen.write_line()
    screen.flush()  # If the preview can't be written, fail before the undo.


def _add_conflict_hint(error: InterlockError, workspace: Workspace) -> InterlockError:
    if not (error.has_reason(Reason.UNDO_CONFLICT) and error.metadata.get("paths")):
        return error
    arguments = [
        shlex.quote(to_path_argument(workspace, path)) for path in error.metadata["paths"].split("\n")
    ]
    short_id = labels.shorten_id(error.metadata.get("action", "ID"))
    except_options = " ".join(f"--except {path}" for path in arguments[:_MAX_HINTED_PATHS])
    root_argument = shlex.quote(to_path_argument(workspace, "."))
    uncertain_hint = f"To restore them too, name them, or add {root_argument} for every path"
    hints = (
        *([uncertain_hint] if error.metadata.get("uncertain") else []),
        f"To undo the rest, add {except_options}{' and so on' if len(arguments) > _MAX_HINTED_PATHS else ''}",
        *_list_inspection_hints(short_id, arguments[0]),
    )
    return RequestError(Reason.UNDO_CONFLICT, error.message, **error.metadata | {"hint": "\n".join(hints)})


def _list_inspection_hints(short_id: str, argument: str) -> list[str]:
    if argument == "/":  # An error names no outside path.
        return [f"`interlock show {short_id}` lists the outside paths. --except also takes one of them."]
    return [
        f"`interlock log {argument}` lists the actions that changed it. Direct edits are not among them.",
        f"`interlock show {short_id} {argument} --before` prints the old bytes, to merge by hand.",
    ]
