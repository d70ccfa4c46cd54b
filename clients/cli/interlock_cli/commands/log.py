"""Lists actions newest first, with who asked and who decided. With --audit, exports every event."""

import os
import time
from argparse import ArgumentParser, Namespace
from datetime import timedelta
from functools import partial

from google.protobuf.timestamp_pb2 import Timestamp

from interlock.states import state_name
from interlock.v1.action_pb2 import ActionState
from interlock_cli.connection import create_client
from interlock_cli.options import parse_count, parse_duration_argument, parse_nonempty
from interlock_cli.paths import to_workspace_path
from interlock_cli.queries import add_scope_options, resolve_scope
from interlock_cli.render import labels
from interlock_cli.render.action_list import print_actions
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.terminal import err, out

_STATES_BY_LABEL = {
    labels.format_enum_name(state_name(state)): state for state in ActionState.values() if state
}


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock log` to `parser`, and sets its handler."""
    parser.add_argument(
        "path", nargs="?", metavar="PATH", type=parse_nonempty, help="only changes to this file or directory"
    )
    add_scope_options(parser)
    parser.add_argument("-n", "--limit", metavar="N", type=parse_count, help="at most N (default: 50)")
    parser.add_argument(
        "--since", metavar="TIME", type=parse_duration_argument, help="only the last 10m, 2h, 7d and so on"
    )
    parser.add_argument(
        "--state",
        metavar="STATE",
        type=labels.format_enum_name,
        choices=_STATES_BY_LABEL,
        action="append",
        default=[],
        help="%(choices)s; repeatable",
    )
    parser.add_argument("--agent", metavar="NAME", type=parse_nonempty, help="only this requester's actions")
    parser.add_argument("--session", metavar="ID", type=parse_nonempty, help="only this agent session")
    parser.add_argument("--family", type=parse_nonempty, help="such as file")
    parser.add_argument("--kind", type=parse_nonempty, help="such as edit")
    parser.add_argument("--runs", action="store_true", help="only actions that had a run")
    parser.add_argument(
        "--audit", action="store_true", help="every event of every workspace, oldest first, as JSON lines"
    )
    parser.add_argument(
        "--after", metavar="CURSOR", type=parse_nonempty, help="resume --audit after this event"
    )
    parser.set_defaults(run=partial(_show_log, parser))


def _show_log(parser: ArgumentParser, args: Namespace) -> ExitCode:
    if not args.audit:
        if args.after:
            parser.error("--after requires --audit")
        return _list_actions(args, args.limit or 50)
    list_options = args.path, args.limit, args.state, args.session, args.family, args.kind, args.runs
    if any(list_options) or args.since is not None:
        parser.error("--audit takes only --after, --workspace and --agent")
    with create_client() as client:
        # Default to all workspaces, because revocations and workflows belong to none.
        workspaces = resolve_scope(client, args) if args.workspace else []
        for event in client.watch(args.after, until_now=True, workspaces=workspaces, actor=args.agent):
            out.write_json(event)
    return ExitCode.SUCCESS


def _list_actions(args: Namespace, limit: int) -> ExitCode:
    with create_client() as client:
        workspaces, path = resolve_scope(client, args), args.path
        is_current_workspace = (
            workspaces and not args.workspace
        )  # Otherwise a relative path starts at each root.
        if path and (is_current_workspace or os.path.isabs(path)):
            path = to_workspace_path(client.locate().workspace, path)
        matching = client.actions(
            limit=limit + 1,
            workspaces=workspaces,
            path=None if path == "." else path,
            states=[_STATES_BY_LABEL[state] for state in args.state],
            since=None if args.since is None else _subtract_from_now(args.since),
            requester=args.agent,
            session=args.session,
            family=args.family,
            kind=args.kind,
            with_run=args.runs,
        )
        actions = list(matching)
    print_actions(actions[:limit], workspaces, as_json=args.json)
    out.flush()
    if len(actions) > limit:
        err.write_hint(f"There are more than {limit:,}. Raise --limit to see them.")
    elif not (actions or args.json):
        err.write_line("No actions match.")
    return ExitCode.SUCCESS


def _subtract_from_now(duration: timedelta) -> Timestamp:
    return Timestamp(seconds=max(0, int(time.time() - duration.total_seconds())))
