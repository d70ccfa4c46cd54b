"""Approves pending actions, always for a specific preview.

Without --digest it prints the preview and approves exactly that one. On a terminal it asks first.
With --only or --hunks, every change that is not named is excluded. --amend alone accepts the other files.
"""

import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from functools import partial

from interlock import Client
from interlock.errors import Reason, RequestError
from interlock.states import state_name
from interlock.v1.action_pb2 import ACTION_STATE_PENDING
from interlock.v1.executor_pb2 import Preview
from interlock.v1.guarded_action_pb2 import GetDetailResponse
from interlock.v1.policy_pb2 import Grant
from interlock_cli.id_arguments import add_action_ids_argument, run_for_each_id
from interlock_cli.options import parse_count, parse_grant_term, parse_nonempty, parse_text
from interlock_cli.paths import fetch_action_workspace, to_workspace_path
from interlock_cli.render import labels
from interlock_cli.render.action_detail import print_detail, report_action
from interlock_cli.render.diffs import filter_diffs
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.grants import print_grant
from interlock_cli.render.terminal import err, out
from interlock_cli.review.confirm import Confirmation, format_prompt_summary
from interlock_cli.review.partial_approval import Selection
from interlock_cli.stdin import read_input


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock approve` to `parser`, and sets its handler."""
    add_action_ids_argument(parser)
    parser.add_argument(
        "--digest", type=parse_nonempty, help="the digest of the preview that you saw in `interlock show`"
    )
    parser.add_argument("-y", "--yes", action="store_true", help="print the preview, but don't ask")
    parser.add_argument(
        "--grant",
        metavar="TERM",
        type=parse_grant_term,
        help="also allow similar actions for 30m, 20x (uses), session or always",
    )
    group = parser.add_argument_group(
        "partial approval (a new action with the accepted changes supersedes it)"
    )
    for option, metavar, parse_value, summary in (
        ("--only", "PATH", parse_nonempty, "accept this file or directory"),
        ("--hunks", "PATH:1,3", _parse_hunks, "accept these hunks, as `interlock show` numbers them"),
        ("--amend", "PATH=FILE", _parse_amendment, "write FILE's bytes instead of those proposed"),
    ):
        group.add_argument(
            option,
            metavar=metavar,
            type=parse_value,
            action="append",
            default=[],
            help=f"{summary}; repeatable",
        )
    group.add_argument(
        "-m", "--comment", metavar="TEXT", type=parse_text, default="", help="tell the agent why"
    )
    parser.set_defaults(run=partial(_approve_actions, parser))


def _approve_actions(parser: ArgumentParser, args: Namespace) -> ExitCode:
    if args.digest and len(args.ids) > 1:
        parser.error("--digest names one preview, so give one ID")
    if _is_partial(args) and len(args.ids) > 1:
        parser.error("--only, --hunks and --amend take one ID")
    if args.comment and not _is_partial(args):
        parser.error("--comment explains --only, --hunks or --amend, so give one of them")
    if args.grant is not None and _is_partial(args):
        parser.error("--grant is for a full approval, not a partial one")
    return run_for_each_id(_approve_action, args)


def _approve_action(client: Client, args: Namespace, action_id: str) -> ExitCode:
    if args.digest and not _is_partial(args) and args.grant is None:
        return report_action(client.approve(action_id, args.digest), as_json=args.json)
    detail = client.detail(action_id)
    action = detail.action
    if action.state != ACTION_STATE_PENDING:
        state, reason_suffix = (
            labels.format_state(action.state)[0],
            f" ({action.reason})" if action.reason else "",
        )
        message = (
            f"{labels.shorten_id(action.id)} no longer waits for a decision: it is {state}{reason_suffix}."
        )
        raise RequestError(Reason.ALREADY_DECIDED, message, state=state_name(action.state))
    selection = _build_selection(args, detail) if _is_partial(args) else None
    draft = client.draft_grant(action.id, args.grant) if args.grant is not None else None
    if not args.digest and not _confirm_approval(Confirmation(args), detail, selection, draft):
        return ExitCode.PENDING
    if draft:
        response = client.approve_and_grant(action.id, args.digest or action.digest, draft, args.grant)
        if response.HasField("grant"):
            print_grant(err if args.json else out, "Granted", response.grant)
        return report_action(response.action, as_json=args.json)
    choices = selection.choices if selection else None
    approved = client.approve(action.id, args.digest or action.digest, only=choices, comment=args.comment)
    return report_action(approved, as_json=args.json)


def _confirm_approval(
    confirmation: Confirmation, detail: GetDetailResponse, selection: Selection | None, draft: Grant | None
) -> bool:
    screen = confirmation.screen
    if selection:
        print_detail(screen, detail.action, Preview(notes=detail.preview.notes))
        selection.print_preview(screen)
    else:
        print_detail(screen, detail.action, detail.preview)
        screen.write_line()
    if draft:
        print_grant(screen, "To be granted", draft)
    screen.flush()  # If the preview can't be written, fail before the approval.
    summary = format_prompt_summary(detail.action, Preview() if selection else detail.preview)
    if confirmation.asks and not confirmation.confirm_choice(
        "Approve as shown?" if selection else "Approve?", summary
    ):
        screen.write_line("Left pending.")
        return False
    return True


def _is_partial(args: Namespace) -> bool:
    return bool(args.only or args.hunks or args.amend)


def _build_selection(args: Namespace, detail: GetDetailResponse) -> Selection:
    if not detail.divisible:
        raise RequestError(Reason.INVALID_REQUEST, "This action can only be approved or rejected in full.")
    workspace = fetch_action_workspace(detail.action)
    selection = Selection(detail.preview.diffs, workspace.root)
    hunk_choices = [
        (selection.get_diff(to_workspace_path(workspace, path)), numbers) for path, numbers in args.hunks
    ]
    amendments = [(selection.get_diff(to_workspace_path(workspace, path)), file) for path, file in args.amend]
    if len({diff.path for diff, _ in hunk_choices + amendments}) < len(hunk_choices + amendments):
        raise RequestError(Reason.INVALID_REQUEST, "Name each file only once in --hunks and --amend.")
    for diff, numbers in hunk_choices:
        selection.accept_hunks(diff, numbers)
    for diff, file in amendments:
        selection.amend_file(diff, read_input(file))
    for path in args.only:
        selection.accept_diffs(filter_diffs(selection.diffs, to_workspace_path(workspace, path)))
    if not (args.only or args.hunks):
        selection.accept_diffs(selection.diffs)
    return selection


def _parse_hunks(argument: str) -> tuple[str, list[int]]:
    path, _, numbers = parse_text(argument).rpartition(":")
    if not path:
        raise ArgumentTypeError(f"{argument!r} does not have the form src/app.py:1,3")
    return path, [parse_count(number) for number in numbers.split(",")]


def _parse_amendment(argument: str) -> tuple[str, str]:
    path, _, file = parse_text(argument).rpartition("=")
    if not (path and file):
        raise ArgumentTypeError(f"{argument!r} does not have the form src/app.py=better.py")
    return path, os.path.expanduser(file)  # Not every shell expands a `~` after `=`.
