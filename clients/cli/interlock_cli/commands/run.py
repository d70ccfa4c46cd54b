"""Runs a command in the current directory, once it is allowed, and shows its output live.

One argument is a bash command line. Several arguments are quoted and joined. Ctrl-C cancels it.
The exit code is the command's: 124 if it timed out, 125 if Interlock didn't run it to completion.
"""

import shlex
import signal
import threading
from argparse import REMAINDER, ArgumentParser, Namespace
from contextlib import suppress
from functools import partial

from interlock import Client, proposals
from interlock.errors import InterlockError, Reason
from interlock.states import is_final
from interlock.v1.action_pb2 import ACTION_STATE_EXECUTED, ACTION_STATE_PENDING, Action
from interlock_cli.connection import create_client
from interlock_cli.options import parse_duration_argument, parse_text
from interlock_cli.render import labels
from interlock_cli.render.action_detail import report_action, report_decision
from interlock_cli.render.errors import report_error, to_interlock_error
from interlock_cli.render.output import follow_output
from interlock_cli.render.terminal import err, out
from interlock_cli.submit import add_proposal_options, submit_proposal

_EXIT_TIMED_OUT = 124  # Both match timeout(1).
_EXIT_NOT_RUN = 125
_POLL_INTERVAL_SECONDS = 0.25
_CANCEL_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock run` to `parser`, and sets its handler."""
    parser.usage = "%(prog)s [OPTIONS] -- COMMAND..."
    parser.add_argument("words", metavar="COMMAND", type=parse_text, nargs=REMAINDER)
    lifetime = parser.add_mutually_exclusive_group()
    lifetime.add_argument(
        "--timeout",
        metavar="TIME",
        type=parse_duration_argument,
        help="stop the command after TIME, such as 90s",
    )
    lifetime.add_argument(
        "--background", action="store_true", help="leave it running until `interlock cancel`, with no undo"
    )
    parser.add_argument("--unconfined", action="store_true", help="ask to run it outside confinement")
    add_proposal_options(parser, wait=False)
    parser.set_defaults(run=partial(_run_command, parser))


class _Canceller:
    """Cancels the action on the first signal, even if the signal arrives before the action's id is known."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._action_id = ""
        self.received_signal = 0
        for signal_number in _CANCEL_SIGNALS:
            if signal.getsignal(signal_number) != signal.SIG_IGN:
                signal.signal(signal_number, self._on_signal)

    def set_action_id(self, action_id: str) -> None:
        """Sets the action to cancel, and cancels it now if a signal has already arrived."""
        self._action_id = action_id
        if self.received_signal:
            self.cancel()

    def cancel(self) -> None:
        """Cancels the action, ignoring errors."""
        with suppress(InterlockError):  # The action may already be final.
            self._client.cancel(self._action_id)

    def _on_signal(self, signal_number: int, _frame: object) -> None:
        self.received_signal = signal_number
        signal.signal(signal_number, signal.SIG_DFL)  # A second signal terminates the process.
        if self._action_id:  # In a thread, because the signal may have interrupted another call.
            threading.Thread(target=self.cancel, daemon=True).start()


def _run_command(parser: ArgumentParser, args: Namespace) -> int:
    words = args.words[1:] if args.words[:1] == ["--"] else args.words
    if not words:
        parser.error("there is no command to run")
    proposal = proposals.run(
        words[0] if len(words) == 1 else shlex.join(words),
        None if args.timeout is None else args.timeout.total_seconds(),
        background=args.background,
        unconfined=args.unconfined,
    )
    try:
        with create_client(session=args.session) as client:
            if args.dry_run:
                return submit_proposal(client, args, proposal)
            canceller = _Canceller(client)
            action = client.propose(proposal, request_id=args.request_id, title=args.title, detach=True)
            canceller.set_action_id(action.id)
            action = _wait_for_decision(client, action, canceller)
            if args.background and not (is_final(action) or canceller.received_signal):
                return _report_background_run(action, as_json=args.json)
            try:
                follow_output(client, action.id, as_json=args.json)
            except BrokenPipeError:
                canceller.cancel()
                raise
            exit_code = _report_result(client.get(action.id), as_json=args.json)
            return 128 + canceller.received_signal if canceller.received_signal else exit_code
    except (InterlockError, UnicodeEncodeError) as error:
        report_error(to_interlock_error(error), as_json=args.json)
        return _EXIT_NOT_RUN


def _wait_for_decision(client: Client, action: Action, canceller: _Canceller) -> Action:
    if action.state == ACTION_STATE_PENDING:
        err.write_line(
            (
                f"{labels.shorten_id(action.id)} waits for a reviewer: `interlock review`. Ctrl-C cancels.",
                "dim",
            )
        )
    while action.state == ACTION_STATE_PENDING:
        try:
            action = client.wait(action.id, _POLL_INTERVAL_SECONDS)
        except InterlockError as error:
            if canceller.received_signal or not error.has_reason(Reason.UNAVAILABLE):
                raise
    return action


def _report_background_run(action: Action, *, as_json: bool) -> int:
    report_decision(action, as_json=as_json)
    if not as_json:
        short_id = labels.shorten_id(action.id)
        err.write_hint(f"`interlock show {short_id}` has its output. `interlock cancel {short_id}` stops it.")
    return 0


def _report_result(action: Action, *, as_json: bool) -> int:
    exited = action.HasField("exit_code")
    if as_json:
        out.write_json(action)
    elif not exited:
        report_action(action, screen=err)
    elif err.is_terminal or action.state != ACTION_STATE_EXECUTED:
        err.write_line((f"{labels.shorten_id(action.id)}: {action.run.summary}", "dim"))
    if exited:
        return action.exit_code
    return _EXIT_TIMED_OUT if action.reason == Reason.Name(Reason.TIMED_OUT) else _EXIT_NOT_RUN
