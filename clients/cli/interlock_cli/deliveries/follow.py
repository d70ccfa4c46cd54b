"""Prints a delivery's state and next step, once or as it changes."""

import threading
from argparse import ArgumentParser, Namespace
from contextlib import suppress

from interlock import Client, InterlockError
from interlock.v1 import delivery_pb2 as pb
from interlock.v1.action_pb2 import ACTION_STATE_PENDING
from interlock_cli.deliveries import render
from interlock_cli.options import parse_nonempty
from interlock_cli.render import labels
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.terminal import err, out

_EXIT_CODES = {pb.DELIVERY_STATE_SUCCEEDED: ExitCode.SUCCESS, pb.DELIVERY_STATE_WAITING: ExitCode.PENDING}
_NEXT_STEP_HINTS = {
    pb.DELIVERY_STATE_RUNNING: "`interlock delivery status {id} --follow` follows it.",
    pb.DELIVERY_STATE_WAITING: "Answer with `interlock delivery finish {id} [ANSWER]`.",
    pb.DELIVERY_STATE_STOPPED: "Use `interlock delivery recover {id}`, or `interlock delivery abandon {id}`.",
    pb.DELIVERY_STATE_FAILED: "`interlock delivery log {id}` shows what happened.",
}
_INTERRUPTED_HINT = "Use `interlock delivery recover {id}` with --undo, --rerun or --skip."


def add_delivery_id_argument(parser: ArgumentParser) -> None:
    """Adds the positional ID of a delivery to `parser`."""
    parser.add_argument("id", metavar="ID", type=parse_nonempty, help="a delivery's id, or the start of it")


def add_follow_option(parser: ArgumentParser) -> None:
    """Adds --follow to `parser`."""
    parser.add_argument(
        "--follow",
        action="store_true",
        help="show its steps until it closes or needs input; the exit code gives the outcome",
    )


def report_or_follow(client: Client, delivery: pb.Delivery, args: Namespace) -> ExitCode:
    """Follows `delivery` if `args.follow` is set, or else prints its current state."""
    if args.follow:
        return follow_delivery(client, delivery, as_json=args.json)
    print_delivery(client, delivery, as_json=args.json)
    return ExitCode.SUCCESS


def print_delivery(client: Client, delivery: pb.Delivery, *, as_json: bool) -> None:
    """Prints the summary, guidance, open question and next step of `delivery`."""
    if as_json:
        out.write_json(delivery)
        return
    out.write_line(*labels.join_spans(*render.format_summary(delivery)))
    render.print_guidance(delivery)
    if delivery.state == pb.DELIVERY_STATE_WAITING:
        with suppress(InterlockError):  # A monitor may follow it, but not read the question.
            render.print_indented(client.delivery_detail(delivery.id).question)
    print_next_step(delivery)


def print_next_step(delivery: pb.Delivery) -> None:
    """Prints the hint for the state of `delivery` on stderr, if that state has one."""
    out.flush()
    if hint := _INTERRUPTED_HINT if delivery.interrupted_action else _NEXT_STEP_HINTS.get(delivery.state):
        err.write_hint(hint.format(id=labels.shorten_id(delivery.id)))


def follow_delivery(client: Client, delivery: pb.Delivery, *, as_json: bool) -> ExitCode:
    """Prints step changes until `delivery` is no longer running, and returns the exit code for its last
    state.
    """
    if not as_json:
        err.write_line((f"Following {labels.shorten_id(delivery.id)}. Ctrl-C leaves it running.", "dim"))
        threading.Thread(target=_watch_pending_actions, args=(client, delivery.agent), daemon=True).start()
    printed_steps: set[tuple[str, int, int]] = set()
    for revision in client.follow_delivery(delivery.id):
        if as_json:
            out.write_json(revision)
        else:
            _print_new_steps(revision, printed_steps)
        out.flush()
    if not as_json:
        print_delivery(client, revision, as_json=False)
    return _EXIT_CODES.get(revision.state, ExitCode.UNSUCCESSFUL)


def _print_new_steps(delivery: pb.Delivery, printed_steps: set[tuple[str, int, int]]) -> None:
    width = max((len(step.id) for step in delivery.steps), default=0)
    for step in sorted(delivery.steps, key=lambda step: step.started_at.ToNanoseconds()):
        if step.state and (step.id, step.attempt, step.state) not in printed_steps:
            printed_steps.add((step.id, step.attempt, step.state))
            timestamp = labels.format_time(step.ended_at if step.HasField("ended_at") else step.started_at)
            parts = step.id.ljust(width), render.format_step_state(step), render.format_step_remarks(step)
            out.write_line(*labels.join_spans((timestamp, "dim"), *parts))


def _watch_pending_actions(client: Client, agent: str) -> None:
    """Prints each pending action of `agent`.

    The delivery stays RUNNING meanwhile, and would appear to hang.
    """
    with suppress(InterlockError):  # Closing the client ends the watch.
        for event in client.watch(snapshot=True, types=["action"], actor=agent):
            if (action := event.action).state == ACTION_STATE_PENDING:
                summary = f"{labels.shorten_id(action.id)}  {labels.format_subject(action)}"
                err.write_line(("pending: ", "yellow"), summary, ("  decide with `interlock review`", "dim"))
