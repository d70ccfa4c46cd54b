"""The options and the submission sequence shared by the commands that propose an action."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from interlock import Client
from interlock.states import is_final
from interlock.v1.action_pb2 import ACTION_STATE_APPROVED, Action
from interlock.v1.guarded_action_pb2 import ProposeResponse
from interlock.v1.proposal_pb2 import Proposal
from interlock.v1.workspace_pb2 import Workspace
from interlock_cli.connection import create_client
from interlock_cli.options import add_session_option, parse_nonempty, parse_text
from interlock_cli.render import labels
from interlock_cli.render.action_detail import print_detail, report_action
from interlock_cli.render.errors import ExitCode, get_exit_code
from interlock_cli.render.terminal import err, out

ProposalBuilder = Callable[[Namespace, Workspace], Proposal]
ResultReporter = Callable[[Client, Namespace, Action], ExitCode]


def _report_result(_client: Client, args: Namespace, action: Action) -> ExitCode:
    return report_action(action, as_json=args.json)


def add_proposal_options(parser: ArgumentParser, *, session: bool = True, wait: bool = True) -> None:
    """Adds --dry-run, --title and --request-id to `parser`, and --session and --wait unless they are
    disabled.
    """
    group = parser.add_argument_group("proposing")
    group.add_argument(
        "-n", "--dry-run", action="store_true", help="show the preview and verdict, and record nothing"
    )
    group.add_argument("--title", type=parse_text, default="", help="one line for the reviewer and the log")
    if wait:
        group.add_argument(
            "--wait", action="store_true", help="if it needs a reviewer, wait for the decision"
        )
    group.add_argument(
        "--request-id",
        metavar="ID",
        type=parse_nonempty,
        help="idempotency key: a repeat returns the same action",
    )
    if session:
        add_session_option(parser)


def configure_proposal_command(
    parser: ArgumentParser, build_proposal: ProposalBuilder, report_result: ResultReporter = _report_result
) -> None:
    """Adds the proposal options to `parser`, and a handler that submits the result of `build_proposal`."""

    def build_and_submit(args: Namespace) -> ExitCode:
        with create_client() as client:
            workspace = client.locate().workspace
            proposal = build_proposal(args, workspace)
            proposal.workspace = workspace.name
            return submit_proposal(client, args, proposal, report_result)

    add_proposal_options(parser)
    parser.set_defaults(run=build_and_submit)


def submit_proposal(
    client: Client,
    args: Namespace,
    proposal: Proposal,
    report_result: ResultReporter = _report_result,
    *,
    digest: str = "",
) -> ExitCode:
    """Previews or proposes `proposal` as `args` specifies, and returns the exit code.

    If `digest` is set, the server raises DIGEST_MISMATCH unless the plan still has that digest.
    """
    proposal.title, proposal.session = args.title, args.session
    if args.dry_run:
        return report_dry_run(client.preview(proposal), as_json=args.json)
    action = client.propose(proposal, request_id=args.request_id, digest=digest)
    if args.wait and not is_final(action):
        if not args.json:
            err.write_line(
                (f"{labels.shorten_id(action.id)} waits for a reviewer. Ctrl-C leaves it pending.", "dim")
            )
        action = client.wait(action.id)
    return report_result(client, args, action)


def report_dry_run(response: ProposeResponse, *, as_json: bool, reveal: bool = False) -> ExitCode:
    """Prints the verdict and preview in `response`, and returns the exit code that the verdict implies.

    `reveal` is as for `print_diffs`.
    """
    if as_json:
        out.write_json(response)
    else:
        print_detail(out, response.action, response.preview, reveal=reveal)
    return (
        ExitCode.SUCCESS if response.action.state == ACTION_STATE_APPROVED else get_exit_code(response.action)
    )
