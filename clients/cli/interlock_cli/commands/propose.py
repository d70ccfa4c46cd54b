"""Proposes an action of any kind that takes JSON. `interlock executors` lists the kinds."""

import json
from argparse import ArgumentParser, Namespace
from typing import Any

from interlock import Client, proposals
from interlock.errors import Reason, RequestError
from interlock.v1.action_pb2 import Action
from interlock.v1.proposal_pb2 import Proposal
from interlock.v1.workspace_pb2 import Workspace
from interlock_cli.options import parse_nonempty
from interlock_cli.render.action_detail import print_quoted, report_action
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.terminal import out
from interlock_cli.stdin import read_input
from interlock_cli.submit import configure_proposal_command


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock propose` to `parser`, and sets its handler."""
    parser.add_argument("family", metavar="FAMILY", type=parse_nonempty)
    parser.add_argument("kind", metavar="KIND", type=parse_nonempty)
    parser.add_argument(
        "input",
        metavar="JSON",
        nargs="?",
        type=parse_nonempty,
        default="{}",
        help="an object, or - for standard input",
    )
    configure_proposal_command(parser, _build_proposal, _report_result)


def _build_proposal(args: Namespace, _workspace: Workspace) -> Proposal:
    try:
        data = json.loads(
            read_input("-") if args.input == "-" else args.input, object_pairs_hook=_build_json_object
        )
        if not isinstance(data, dict):
            raise RequestError(
                Reason.INVALID_REQUEST, 'The input must be a JSON object, such as {"text": "hi"}.'
            )
        return proposals.other(args.family, args.kind, data)
    except json.JSONDecodeError as error:
        raise RequestError(Reason.INVALID_REQUEST, f"The input is not JSON: {error}.") from None
    except UnicodeError:
        raise RequestError(
            Reason.INVALID_REQUEST, "The input holds text that is not valid Unicode."
        ) from None
    except (ValueError, RecursionError):
        raise RequestError(
            Reason.INVALID_REQUEST, "The input is nested too deeply, or has a number that is too long."
        ) from None


def _build_json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise RequestError(Reason.INVALID_REQUEST, "The input has a duplicate key.")
    return fields


def _report_result(client: Client, args: Namespace, action: Action) -> ExitCode:
    exit_code = report_action(action, as_json=args.json)
    if action.HasField("run") and not args.json:
        print_quoted(out, client.output(action.id))
    return exit_code
