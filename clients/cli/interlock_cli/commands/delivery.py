"""Runs a task through a workflow of agents and verifies its goals. A delivery can be undone as one change.

interlock delivery create implementation 'Fix the date parser' --goal 'pytest -q' --follow
"""

from argparse import ArgumentParser, Namespace

from interlock_cli.connection import create_client
from interlock_cli.deliveries import create, goal, show
from interlock_cli.deliveries.follow import (
    add_delivery_id_argument,
    add_follow_option,
    print_delivery,
    report_or_follow,
)
from interlock_cli.options import parse_count, parse_nonempty, parse_text
from interlock_cli.queries import add_scope_options
from interlock_cli.render.action_detail import report_action
from interlock_cli.render.errors import ExitCode


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock delivery` to `parser`, and sets its handler."""
    subparsers = parser.add_subparsers(
        metavar="create|list|status|recover|finish|abandon|goal|log", required=True
    )
    create.add_arguments(
        subparsers.add_parser("create", help="start a workflow on this directory's worktree")
    )

    list_parser = subparsers.add_parser("list", help="list deliveries, newest first")
    add_scope_options(list_parser)
    list_parser.add_argument("--open", action="store_true", help="omit closed deliveries")
    list_parser.add_argument(
        "-n", "--limit", metavar="N", type=parse_count, default=50, help="at most N (default: 50)"
    )
    list_parser.set_defaults(run=show.list_deliveries)

    status = subparsers.add_parser("status", help="show a delivery with its steps, goals and notes")
    recover = subparsers.add_parser("recover", help="resume a stopped delivery")
    finish = subparsers.add_parser("finish", help="end the step that waits for a person")
    for subparser, handler in (
        (status, show.show_status),
        (recover, _recover_delivery),
        (finish, _finish_step),
    ):
        add_delivery_id_argument(subparser)
        add_follow_option(subparser)
        subparser.set_defaults(run=handler)
    resolutions = recover.add_argument_group(
        "if a step's command was interrupted"
    ).add_mutually_exclusive_group()
    for name, description in (
        ("undo", "undo its changes, then run it again"),
        ("rerun", "keep its changes, and run it again"),
        ("skip", "keep its changes, and continue without it"),
    ):
        resolutions.add_argument(
            f"--{name}", dest="resolution", action="store_const", const=name, help=description
        )
    finish.add_argument(
        "answer", nargs="?", metavar="ANSWER", type=parse_text, default="", help="for later steps"
    )
    finish.add_argument("--send-back", action="store_true", help="ask for another attempt; ANSWER says why")
    finish.add_argument("--step", type=parse_nonempty, help="fail unless this is the waiting step")

    abandon = subparsers.add_parser("abandon", help="stop a delivery and free its worktree")
    add_delivery_id_argument(abandon)
    abandon.add_argument("--undo", action="store_true", help="also reverse its changes, even if it is closed")
    abandon.set_defaults(run=_abandon_delivery)

    goal.add_arguments(subparsers.add_parser("goal", help="list, set, evaluate or remove its goals"))

    log = subparsers.add_parser("log", help="read or search notes and transcripts")
    log.add_argument("id", nargs="?", metavar="ID", type=parse_nonempty, help="default: every delivery")
    log.add_argument(
        "--search", metavar="TEXT", type=parse_nonempty, help="only entries that contain TEXT, ignoring case"
    )
    log.set_defaults(run=show.show_log)


def _recover_delivery(args: Namespace) -> ExitCode:
    with create_client() as client:
        return report_or_follow(client, client.recover_delivery(args.id, resolution=args.resolution), args)


def _finish_step(args: Namespace) -> ExitCode:
    with create_client() as client:
        delivery = client.finish_step(args.id, args.answer, send_back=args.send_back, step=args.step or "")
        return report_or_follow(client, delivery, args)


def _abandon_delivery(args: Namespace) -> ExitCode:
    with create_client() as client:
        response = client.abandon_delivery(args.id, undo=args.undo)
        print_delivery(client, response.delivery, as_json=args.json)
    return report_action(response.undo, as_json=args.json) if response.HasField("undo") else ExitCode.SUCCESS
