"""Lists and revokes grants, which let an agent run actions similar to an approved one without review.

Make one with `g` in `interlock review`, or with `interlock approve --grant`.
"""

from argparse import ArgumentParser, Namespace

from interlock import Client
from interlock_cli.connection import create_client
from interlock_cli.id_arguments import run_for_each_id
from interlock_cli.options import parse_nonempty
from interlock_cli.render import labels
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.grants import format_grant_scope, format_grant_term, format_grantee, print_grant
from interlock_cli.render.terminal import err, out


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock grants` to `parser`, and sets its handler."""
    parser.set_defaults(run=_list_grants)
    subparsers = parser.add_subparsers(metavar="list|revoke")
    subparsers.add_parser("list", help="list the active grants").set_defaults(run=_list_grants)
    revoke = subparsers.add_parser("revoke", help="end grants")
    revoke.add_argument(
        "ids", nargs="+", metavar="ID", type=parse_nonempty, help="a grant's id, or the start of it"
    )
    revoke.set_defaults(run=lambda args: run_for_each_id(_revoke_grant, args))


def _list_grants(args: Namespace) -> ExitCode:
    with create_client() as client:
        grants = client.grants()
    if args.json:
        for grant in grants:
            out.write_json(grant)
    elif grants:
        out.write_table(
            [
                (
                    (labels.shorten_id(grant.id), "bold"),
                    (grant.workspace, "cyan"),
                    format_grantee(grant),
                    format_grant_term(grant),
                    f"used {grant.uses:,}",
                    format_grant_scope(grant.likeness),
                )
                for grant in grants
            ],
            headings=("ID", "WORKSPACE", "AGENT", "LASTS", "USES", "ALLOWS"),
        )
    else:
        err.write_line("No grant is in force. Make one with `g` in `interlock review`.")
    return ExitCode.SUCCESS


def _revoke_grant(client: Client, args: Namespace, grant_id: str) -> ExitCode:
    grant = client.revoke_grant(grant_id)
    if args.json:
        out.write_json(grant)
    else:
        print_grant(out, "Revoked", grant)
    return ExitCode.SUCCESS
