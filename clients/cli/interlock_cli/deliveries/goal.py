"""`interlock delivery goal`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from interlock.v1.delivery_pb2 import Goal, GoalStatus
from interlock_cli.connection import create_client
from interlock_cli.deliveries.follow import add_delivery_id_argument
from interlock_cli.deliveries.render import print_goals
from interlock_cli.options import parse_nonempty, parse_text
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.terminal import err, out


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the subcommands of `interlock delivery goal` to `parser`."""
    subparsers = parser.add_subparsers(metavar="list|set|evaluate|remove", required=True)
    list_parser = subparsers.add_parser("list", help="list the goals, with their latest results")
    set_parser = subparsers.add_parser("set", help="add a goal, or replace one that was added")
    evaluate_parser = subparsers.add_parser(
        "evaluate", help="run their commands; exits with 4 unless all are met"
    )
    remove_parser = subparsers.add_parser("remove", help="remove a goal that was added")
    for subparser, handler in (
        (list_parser, _list_goals),
        (set_parser, _set_goal),
        (evaluate_parser, _evaluate_goals),
        (remove_parser, _remove_goal),
    ):
        add_delivery_id_argument(subparser)
        subparser.set_defaults(run=handler)
    for subparser in (set_parser, remove_parser):
        subparser.add_argument("name", metavar="NAME", type=parse_nonempty, help="the goal's name")
    evaluate_parser.add_argument("names", nargs="*", metavar="NAME", type=parse_nonempty, help="default: all")
    set_parser.add_argument(
        "command", metavar="COMMAND", type=parse_nonempty, help="a shell command that must exit with 0"
    )
    set_parser.add_argument(
        "--pattern", metavar="REGEX", type=parse_nonempty, help="a pattern that its output must match"
    )
    set_parser.add_argument(
        "--protects",
        metavar="PATTERN",
        type=parse_nonempty,
        action="append",
        help="files that the goal depends on, which no step may change; repeatable",
    )
    set_parser.add_argument(
        "--description", metavar="TEXT", type=parse_text, help="a description of the goal"
    )


def _list_goals(args: Namespace) -> ExitCode:
    with create_client() as client:
        return _print_goals(client.delivery_detail(args.id).goals, args)


def _set_goal(args: Namespace) -> ExitCode:
    goal = Goal(
        name=args.name,
        description=args.description,
        verify_command=args.command,
        verify_pattern=args.pattern,
        protects=args.protects,
    )
    with create_client() as client:
        return _print_goals(client.set_goal(args.id, goal), args)


def _evaluate_goals(args: Namespace) -> ExitCode:
    with create_client() as client:
        goals = client.evaluate_goals(args.id, *args.names)
    requested = [status for status in goals if not args.names or status.goal.name in args.names]
    _print_goals(requested, args)
    return ExitCode.SUCCESS if all(status.met for status in requested) else ExitCode.UNSUCCESSFUL


def _remove_goal(args: Namespace) -> ExitCode:
    with create_client() as client:
        return _print_goals(client.remove_goal(args.id, args.name), args)


def _print_goals(goals: Sequence[GoalStatus], args: Namespace) -> ExitCode:
    if args.json:
        for status in goals:
            out.write_json(status)
    elif goals:
        print_goals(goals)
    else:
        err.write_line("The delivery has no goals.")
    return ExitCode.SUCCESS
