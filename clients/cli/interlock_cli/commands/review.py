"""Shows pending actions oldest first, takes one key for each decision, and then waits for new actions."""

from argparse import ArgumentParser, Namespace
from contextlib import suppress
from functools import partial

from interlock import Client
from interlock.errors import InterlockError, Reason
from interlock.v1.action_pb2 import ACTION_STATE_PENDING, Action
from interlock.v1.guarded_action_pb2 import GetDetailResponse
from interlock_cli.connection import create_client
from interlock_cli.paths import fetch_action_workspace
from interlock_cli.queries import (
    add_scope_options,
    describe_other_pending,
    list_pending_actions,
    resolve_scope,
)
from interlock_cli.render import labels
from interlock_cli.render.action_detail import print_detail, report_action, report_decision
from interlock_cli.render.errors import ExitCode, is_fatal_error, report_error
from interlock_cli.render.terminal import out
from interlock_cli.review.confirm import format_prompt_summary
from interlock_cli.review.grant_prompt import prompt_for_grant
from interlock_cli.review.hunk_picker import amend_files, pick_hunks
from interlock_cli.review.keyboard import EOF_KEY, Keyboard, has_keyboard, open_keyboard
from interlock_cli.review.partial_approval import Selection

_KEY_HELP = {
    "a": ("approve", "run exactly what is shown"),
    "g": ("grant", "approve it, and allow similar actions for a term; shows the scope first"),
    "p": ("pick", "choose files and hunks one by one, and approve only those"),
    "e": ("edit", "amend a proposed file in $VISUAL or $EDITOR, and approve the result"),
    "r": ("reject", "refuse it, with a comment that the agent gets"),
    "s": ("skip", "leave it pending"),
    "q": ("quit", "leave this and the rest pending"),
    "?": ("help", "show these keys"),
}
_PARTIAL_APPROVAL_KEYS = ("p", "e")
_COMMENT_PROMPT = "Comment (Enter for none, Ctrl-D to go back): "
_POLL_INTERVAL_SECONDS = 0.25


class _QuitError(Exception):
    """The reviewer pressed q or Ctrl-D."""


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock review` to `parser`, and sets its handler."""
    add_scope_options(parser)
    parser.add_argument("--once", action="store_true", help="stop when the queue is empty")
    parser.set_defaults(run=partial(_start_review, parser))


def _start_review(parser: ArgumentParser, args: Namespace) -> ExitCode:
    if args.json or not (has_keyboard() and out.is_terminal):
        parser.error("review is for a terminal; a script uses pending, show and approve --digest")
    with create_client() as client, open_keyboard(out) as keys, suppress(_QuitError):
        _ReviewSession(client, keys, resolve_scope(client, args)).review_queue(once=args.once)
    return ExitCode.SUCCESS


class _ReviewSession:
    """The interactive loop over the pending actions of `workspaces`."""

    def __init__(self, client: Client, keys: Keyboard, workspaces: list[str]) -> None:
        self._client = client
        self._keys = keys
        self._workspaces = workspaces
        self._skipped: set[str] = set()
        self._notice = ""

    def review_queue(self, *, once: bool) -> None:
        """Reviews pending actions until the reviewer quits or, with `once`, the queue is empty."""
        while True:
            try:
                queue = [action.id for action in list_pending_actions(self._client, self._workspaces)]
                unskipped_ids = [queued_id for queued_id in queue if queued_id not in self._skipped]
                for index, action_id in enumerate(unskipped_ids):
                    self._review_or_skip(action_id, f"{index + 1} of {len(unskipped_ids)}")
                if unskipped_ids:
                    continue
                skipped = f"{len(queue):,} skipped. " if queue else ""
                other_pending = describe_other_pending(self._client, self._workspaces, len(queue))
                notice = f"Nothing to review. {skipped}{other_pending}"
            except InterlockError as error:
                if once or not error.has_reason(Reason.UNAVAILABLE):
                    raise
                notice = "The server can't be reached."
            if once:
                out.write_line(notice.strip())
                return
            self._wait_for_actions(f"{notice.strip()} Waiting; q quits.")

    def _wait_for_actions(self, notice: str) -> None:
        if notice != self._notice:
            self._notice = notice
            out.write_line((notice, "dim"))
            out.flush()
        if self._keys.poll_key(_POLL_INTERVAL_SECONDS) in ("q", EOF_KEY):
            raise _QuitError

    def _review_or_skip(self, action_id: str, position: str) -> None:
        """Skips the action if it can't be shown or decided, so that it doesn't block the queue."""
        try:
            self._review_action(action_id, position)
        except InterlockError as error:
            if is_fatal_error(error) or error.has_reason(Reason.PERMISSION_DENIED):
                raise
            report_error(error)
            out.write_line(f"Skipped {labels.shorten_id(action_id)}.")
            self._skipped.add(action_id)

    def _review_action(self, action_id: str, position: str) -> None:
        self._notice = ""
        while (detail := self._client.detail(action_id)).action.state == ACTION_STATE_PENDING:
            out.write_line()
            out.write_line((f"--- {position} ---", "dim"))
            print_detail(out, detail.action, detail.preview)
            out.write_line()
            out.write_line(*format_prompt_summary(detail.action, detail.preview))
            try:
                self._prompt_for_decision(detail)
                return
            except InterlockError as error:
                if error.has_reason(Reason.FILE_CHANGED, Reason.DIGEST_MISMATCH):
                    out.write_line(("Files changed after the preview, so nothing was written.", "yellow"))
                elif error.has_reason(Reason.ALREADY_DECIDED):
                    out.write_line(("The action was already decided, so your key had no effect.", "yellow"))
                else:
                    raise
        report_action(detail.action)

    def _prompt_for_decision(self, detail: GetDetailResponse) -> None:
        action = detail.action
        available_keys = {
            key: help_row
            for key, help_row in _KEY_HELP.items()
            if detail.divisible or key not in _PARTIAL_APPROVAL_KEYS
        }
        prompt = ", ".join(f"[{key}] {name}" for key, (name, _) in available_keys.items()) + ": "
        while True:
            match self._keys.read_key((prompt, "bold")):
                case "a":
                    report_action(self._client.approve(action.id, action.digest))
                    return
                case "g":
                    if prompt_for_grant(self._client, self._keys, action):
                        return
                case key if key in _PARTIAL_APPROVAL_KEYS and detail.divisible:
                    selection = Selection(detail.preview.diffs, fetch_action_workspace(action).root)
                    fetch_proposed_file = partial(self._client.proposed_file, action.id, action.digest)
                    has_choices = (
                        pick_hunks(self._keys, selection)
                        if key == "p"
                        else amend_files(self._keys, selection, fetch_proposed_file)
                    )
                    if has_choices and self._approve_selection(action, selection):
                        return
                    out.write_line(*format_prompt_summary(action, detail.preview))
                case "r":
                    comment = self._keys.read_line(_COMMENT_PROMPT)
                    if comment is not None:
                        report_decision(self._client.reject(action.id, comment))
                        return
                case "s":
                    self._skipped.add(action.id)
                    return
                case key if key in ("q", EOF_KEY):
                    raise _QuitError
                case _:
                    out.write_table(
                        [((key, "bold"), *help_row) for key, help_row in available_keys.items()], indent="  "
                    )

    def _approve_selection(self, action: Action, selection: Selection) -> bool:
        out.write_line()
        out.write_line(("--- the result ---", "dim"))
        selection.print_preview(out)
        if self._keys.read_key(("Approve as shown? [y/N] ", "bold")) != "y":
            return False
        choices = None if selection.is_complete else selection.choices
        comment = self._keys.read_line(_COMMENT_PROMPT) if choices else ""
        if comment is not None:
            report_action(self._client.approve(action.id, action.digest, only=choices, comment=comment))
        return comment is not None
