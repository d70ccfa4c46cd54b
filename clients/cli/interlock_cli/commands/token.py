"""Creates and revokes the tokens that identify callers."""

from argparse import ArgumentParser, Namespace

from interlock.errors import Reason, RequestError
from interlock.home import find_home
from interlock.v1.identity_pb2 import Identity
from interlock_cli.connection import create_client, create_token_authority, resolve_workspace_name
from interlock_cli.options import parse_duration_argument, parse_nonempty
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.terminal import out
from interlock_common.auth.tokens import parse_role


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock token` to `parser`, and sets its handler."""
    subparsers = parser.add_subparsers(required=True, metavar="create|revoke")
    create = subparsers.add_parser("create", help="print a new token; needs no server")
    create.add_argument(
        "name", metavar="NAME", type=parse_nonempty, help="the name that records and rules use"
    )
    create.add_argument("--role", required=True, choices=("agent", "reviewer", "monitor", "executor"))
    create.add_argument(
        "--workspace",
        metavar="W",
        type=parse_nonempty,
        action="append",
        default=[],
        help="limit it to a workspace, by name or as ./DIR; repeatable",
    )
    create.add_argument(
        "--family",
        metavar="F",
        type=parse_nonempty,
        action="append",
        default=[],
        help="a family that an executor may register; repeatable",
    )
    create.add_argument(
        "--ttl", type=parse_duration_argument, default="30d", help="the token's lifetime (default: 30d)"
    )
    create.set_defaults(run=_create_token)

    revoke = subparsers.add_parser("revoke", help="revoke every token issued to a name so far")
    revoke.add_argument("name", metavar="NAME", type=parse_nonempty)
    revoke.set_defaults(run=_revoke_tokens)


def _create_token(args: Namespace) -> ExitCode:
    if (args.role == "executor") != bool(args.family):
        raise RequestError(
            Reason.INVALID_REQUEST, "An executor's token needs --family, and no other takes it."
        )
    if not args.ttl:
        raise RequestError(Reason.INVALID_REQUEST, "--ttl must be longer than zero.")
    workspaces = [resolve_workspace_name(workspace) for workspace in args.workspace]
    identity = Identity(
        name=args.name, role=parse_role(args.role), workspaces=workspaces, families=args.family
    )
    token = create_token_authority(find_home()).issue_token(identity, args.ttl)
    if args.json:
        out.write_json({"token": token})
    else:
        out.write_line(token)
    return ExitCode.SUCCESS


def _revoke_tokens(args: Namespace) -> ExitCode:
    with create_client() as client:
        revocation = client.revoke_tokens(args.name)
    if args.json:
        out.write_json(revocation)
    else:
        out.write_line(f"Revoked every token made for {revocation.name} so far.")
    return ExitCode.SUCCESS
