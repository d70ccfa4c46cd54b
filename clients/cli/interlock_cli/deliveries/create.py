"""`interlock delivery create`."""

from argparse import Action, ArgumentError, ArgumentParser, Namespace
from functools import partial
from typing import Any

from interlock.errors import Reason, RequestError
from interlock.v1.delivery_pb2 import Goal
from interlock_cli.connection import create_client
from interlock_cli.deliveries.follow import add_follow_option, report_or_follow
from interlock_cli.options import parse_nonempty, parse_text
from interlock_cli.render.errors import ExitCode
from interlock_cli.stdin import read_input


class _GoalOptionAction(Action):
    """Applies --pattern or --protects to the preceding --goal."""

    def __call__(self, _parser: ArgumentParser, args: Namespace, value: Any, _option: Any = None) -> None:
        if not args.goals:
            raise ArgumentError(self, "put it after the --goal that it belongs to")
        if self.dest == "protects":
            args.goals[-1].protects.append(value)
        elif args.goals[-1].verify_pattern:
            raise ArgumentError(self, "a goal has one pattern")
        else:
            args.goals[-1].verify_pattern = value


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock delivery create` to `parser`."""
    parser.add_argument(
        "workflow", metavar="WORKFLOW", type=parse_nonempty, help="NAME, NAME@latest or NAME@1.2.3"
    )
    parser.add_argument(
        "task",
        nargs="?",
        metavar="TASK",
        type=parse_nonempty,
        help="the task description (default: standard input)",
    )
    parser.add_argument(
        "--from", dest="file", metavar="FILE", type=parse_nonempty, help="read the task from a file"
    )
    parser.add_argument(
        "--goal",
        dest="goals",
        metavar="COMMAND",
        type=lambda argument: Goal(verify_command=parse_nonempty(argument)),
        action="append",
        default=[],
        help="a shell command that must exit with 0; repeatable",
    )
    parser.add_argument(
        "--pattern",
        metavar="REGEX",
        type=parse_nonempty,
        action=_GoalOptionAction,
        help="a pattern that the goal's output must match",
    )
    parser.add_argument(
        "--protects",
        metavar="PATTERN",
        type=parse_nonempty,
        action=_GoalOptionAction,
        help="files that the goal depends on, which no step may change; repeatable",
    )
    parser.add_argument(
        "--scope",
        metavar="PATTERN",
        type=parse_nonempty,
        action="append",
        default=[],
        help="the only paths that may change, as in .gitignore at the root; repeatable",
    )
    parser.add_argument("--title", metavar="TEXT", type=parse_text, default="", help="one line for lists")
    parser.add_argument(
        "--source", metavar="NAME", type=parse_nonempty, help="get the workflow from this source"
    )
    parser.add_argument(
        "--request-id",
        metavar="ID",
        type=parse_nonempty,
        help="idempotency key: a repeat starts no second delivery",
    )
    add_follow_option(parser)
    parser.set_defaults(run=partial(_create_delivery, parser))


def _create_delivery(parser: ArgumentParser, args: Namespace) -> ExitCode:
    if args.task and args.file:
        parser.error("give either TASK or --from")
    task = _read_task(args.file or "-") if args.task in (None, "-") else args.task
    for number, goal in enumerate(args.goals, 1):
        goal.name = f"goal-{number}"
    with create_client() as client:
        delivery = client.create_delivery(
            args.workflow,
            task,
            goals=args.goals,
            scope=args.scope,
            title=args.title,
            source=args.source or "",
            request_id=args.request_id,
        )
        return report_or_follow(client, delivery, args)


def _read_task(source: str) -> str:
    try:
        return read_input(source).decode("utf-8-sig").replace("\r\n", "\n").strip()
    except UnicodeDecodeError:
        raise RequestError(Reason.INVALID_REQUEST, "The task is not UTF-8. Save it as UTF-8.") from None
