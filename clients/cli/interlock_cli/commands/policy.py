"""Checks a policy file, or explains what the active policy would decide.

interlock policy check policy.toml
interlock policy explain --agent ada 'npm test && git push'
interlock policy explain --path .env --effect read
"""

import shlex
from argparse import ArgumentParser, Namespace
from functools import partial

from interlock.home import find_home
from interlock.v1 import action_pb2 as pb
from interlock.v1.policy_pb2 import Ruling
from interlock_cli.connection import create_client
from interlock_cli.options import add_session_option, parse_nonempty, parse_text
from interlock_cli.paths import to_workspace_path
from interlock_cli.render import labels
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.terminal import Span, Style, out

_STYLES: dict[int, Style] = {pb.DECISION_ALLOW: "green", pb.DECISION_ASK: "yellow", pb.DECISION_DENY: "red"}


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock policy` to `parser`, and sets its handler."""
    subparsers = parser.add_subparsers(metavar="check|explain", required=True)
    check = subparsers.add_parser("check", help="check a file and its examples; needs no server")
    check.add_argument(
        "file",
        nargs="?",
        metavar="FILE",
        type=parse_nonempty,
        help="a file or a preset (default: the settings')",
    )
    check.set_defaults(run=_check_policy)
    explain = subparsers.add_parser("explain", help="say what would happen, and by which rule; runs nothing")
    explain.add_argument(
        "words", nargs="*", metavar="COMMAND", type=parse_text, help="a command line, or its words"
    )
    explain.add_argument("--path", type=parse_nonempty, help="a path instead of a command")
    explain.add_argument(
        "--effect",
        choices=("read", "create", "modify", "delete"),
        default="modify",
        help="what would happen to the path (default: modify)",
    )
    explain.add_argument("--agent", metavar="NAME", type=parse_text, default="", help="who would propose it")
    add_session_option(explain)
    explain.set_defaults(run=partial(_explain_decision, explain))


def _check_policy(args: Namespace) -> ExitCode:
    # Lazy, to keep the start-up of `explain` fast.
    from interlock_common.workspace.paths import WORKSPACE_POLICY
    from interlock_guarded_action.policy import loader
    from interlock_host.admin.config_loader import load_settings

    home = find_home()
    path = loader.resolve_policy_path(args.file or load_settings(home).policy, home)
    if path.match(WORKSPACE_POLICY) and path.parent != home:
        policy = loader.load_workspace_policy(loader.read_policy(path))
    else:
        policy = loader.load_policy(path)
    if args.json:
        out.write_json(
            {
                "policy": policy.name,
                "rules": {rule.name: pb.Decision.Name(rule.decision) for rule in policy.rules},
            }
        )
    else:
        out.write_line(f"{policy.name} is valid, with {labels.format_count(len(policy.rules), 'rule')}.")
        out.write_table(
            [(_format_decision(rule.decision), rule.name, (rule.reason, "dim")) for rule in policy.rules],
            "  ",
        )
    return ExitCode.SUCCESS


def _explain_decision(parser: ArgumentParser, args: Namespace) -> ExitCode:
    if bool(args.words) == bool(args.path):
        parser.error("give a command or --path")
    with create_client(session=args.session) as client:
        if args.path:
            path = to_workspace_path(client.locate().workspace, args.path)
            response = client.explain_path(
                path, pb.Effect.Value(f"EFFECT_{args.effect.upper()}"), agent=args.agent
            )
        else:
            line = args.words[0] if len(args.words) == 1 else shlex.join(args.words)
            response = client.explain_command(line, agent=args.agent)
    if args.json:
        out.write_json(response)
        return ExitCode.SUCCESS
    offline = " It would run without the network." if response.offline else ""
    out.write_line(
        _format_decision(response.ruling.decision), f" by {_format_rule(response.ruling)}{offline}"
    )
    if len(response.parts) > 1:
        out.write_table(
            [
                (_format_decision(part.decision), part.subject, (_format_rule(part), "dim"))
                for part in response.parts
            ],
            "  ",
        )
    return ExitCode.SUCCESS


def _format_decision(decision: pb.Decision.ValueType) -> Span:
    return labels.format_enum_name(pb.Decision.Name(decision), "DECISION_"), _STYLES[decision]


def _format_rule(ruling: Ruling) -> str:
    return f"{ruling.rule}: {ruling.reason}"
