"""Makes a coding agent ask Interlock, by adding hooks to its configuration. It needs no server.

Everything else in the file stays as it is. Repeat it after moving Interlock or its home, or to replace a
revoked token.
"""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from functools import partial

from interlock.home import find_home
from interlock.v1.change_set_pb2 import PATH_KIND_FILE, FileDiff, PathState
from interlock_agents.hooks.events import DEFAULT_WAIT_SECONDS, MAX_WAIT_SECONDS
from interlock_agents.setup.agents import AGENTS, Target
from interlock_agents.setup.connect import ConnectionPlan, list_next_steps, plan_connect, plan_remove
from interlock_cli.connection import create_token_authority, require_reviewer
from interlock_cli.options import parse_duration_argument
from interlock_cli.render.diffs import print_diff
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.terminal import decode_bytes, out
from interlock_common.workspace.diff import compute_hunks


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock connect` to `parser`, and sets its handler."""
    parser.add_argument("agent", type=str.lower, choices=AGENTS)
    parser.add_argument("--mcp", action="store_true", help="add `interlock mcp` as an MCP server instead")
    parser.add_argument(
        "--project", action="store_true", help="for this directory only, not for your account"
    )
    parser.add_argument(
        "--wait",
        metavar="TIME",
        type=_parse_wait_seconds,
        help=f"how long a hook waits for a reviewer (default: unchanged, or {DEFAULT_WAIT_SECONDS // 60}m)",
    )
    parser.add_argument(
        "--remove", action="store_true", help="remove the entries that these options would add"
    )
    parser.add_argument("-n", "--dry-run", action="store_true", help="show the change and write nothing")
    parser.set_defaults(run=partial(_connect_agent, parser))


def _connect_agent(parser: ArgumentParser, args: Namespace) -> ExitCode:
    if args.wait is not None and (args.mcp or args.remove):
        parser.error("--wait can't be combined with --mcp or --remove")
    home, target = find_home(), Target.from_environment(args.agent, mcp=args.mcp, project=args.project)
    require_reviewer(home)
    plan = plan_remove(home, target) if args.remove else plan_connect(home, target, args.wait)
    if not args.dry_run:
        plan.apply(None if args.remove else create_token_authority(home))
    diff = _compute_diff(plan)
    steps = [] if args.remove or args.dry_run else list_next_steps(home, target)
    if args.json:
        changes = "".join(decode_bytes(hunk.text) for hunk in diff.hunks)
        out.write_json(
            {"path": str(plan.file.path), "changed": plan.changes_file, "diff": changes, "next": steps}
        )
        return ExitCode.SUCCESS
    if plan.changes_file:
        print_diff(out, diff)
        out.write_line()
    out.write_line((_describe_outcome(plan, args), "bold"))
    for step in steps:
        out.write_line("  ", step)
    return ExitCode.SUCCESS


def _describe_outcome(plan: ConnectionPlan, args: Namespace) -> str:
    entries, title = f"Interlock's {plan.target.interface_name}", AGENTS[plan.target.agent].title
    if not plan.changes_file:
        return f"{plan.file.path} {'does not have' if args.remove else 'already has'} {entries}."
    if args.dry_run:
        return "Nothing was written, because of --dry-run."
    return f"Removed {entries} from {title}." if args.remove else f"Added {entries} to {title}."


def _compute_diff(plan: ConnectionPlan) -> FileDiff:
    before, after = (
        None if content is None else PathState(kind=PATH_KIND_FILE, size=len(content))
        for content in (plan.file.stored_content, plan.after)
    )
    # Only one line of context, because adjacent lines may hold other MCP servers' keys.
    hunks = compute_hunks(plan.file.stored_content or b"", plan.after or b"", context=1)
    return FileDiff(path=str(plan.file.path), before=before, after=after, hunks=hunks)


def _parse_wait_seconds(argument: str) -> int:
    seconds = round(parse_duration_argument(argument).total_seconds())
    if seconds > MAX_WAIT_SECONDS:
        raise ArgumentTypeError("the maximum is 1d")
    return seconds
