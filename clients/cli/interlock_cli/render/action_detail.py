"""Prints one action: in full with its preview, or as a one-line outcome."""

from collections.abc import Iterator

from interlock.states import is_final
from interlock.v1.action_pb2 import (
    ACTION_STATE_EXECUTED,
    ACTION_STATE_PENDING,
    EFFECT_READ,
    FLAG_IRREVERSIBLE,
    Action,
)
from interlock.v1.executor_pb2 import Preview
from interlock_cli.render import labels
from interlock_cli.render.diffs import print_diffs
from interlock_cli.render.errors import ExitCode, get_exit_code
from interlock_cli.render.terminal import Screen, Span, err, out, split_lines


def print_detail(screen: Screen, action: Action, preview: Preview, *, reveal: bool = False) -> None:
    """Prints the headline and fields of `action`, then the notes, text and diffs of `preview`.

    `reveal` is as for `print_diffs`.
    """
    screen.write_line(*_format_headline(action))
    fields = [*_iter_fields(action), *(("Note", note) for note in preview.notes)]
    screen.write_fields(fields, indent="  ")
    if preview.text:
        screen.write_line()
        print_quoted(screen, preview.text.encode())
    print_diffs(screen, preview.diffs, reveal=reveal)


def print_quoted(screen: Screen, data: bytes) -> None:
    """Prints `data` with a margin, so that an agent's text can't be mistaken for the CLI's own output."""
    for line in split_lines(data):
        screen.write_line(("| ", "dim"), line, tabs=True)


def report_action(action: Action, *, as_json: bool = False, screen: Screen = out) -> ExitCode:
    """Prints the state, reason and next step of `action`, and returns the exit code for that state."""
    report_decision(action, as_json=as_json, screen=screen)
    if as_json:
        return get_exit_code(action)
    short_id = labels.shorten_id(action.id)
    if action.state == ACTION_STATE_EXECUTED and (action.family, action.kind) == ("file", "undo"):
        screen.write_line(action.run.summary)  # The summary names the paths that the undo did not restore.
        screen.flush()
    if action.state != ACTION_STATE_EXECUTED and action.reason:
        err.write_line(("reason: ", "dim"), action.reason)
    if action.state == ACTION_STATE_PENDING:
        err.write_hint(f"A reviewer decides with `interlock review`. `interlock wait {short_id}` waits.")
    elif action.state != ACTION_STATE_EXECUTED and action.guidance:
        err.write_hint(action.guidance)
    return get_exit_code(action)


def report_decision(action: Action, *, as_json: bool = False, screen: Screen = out) -> None:
    """Prints only the headline of `action`, for the caller who made the decision."""
    if as_json:
        screen.write_json(action)
    else:
        screen.write_line(*_format_headline(action))
    screen.flush()


def _format_headline(action: Action) -> list[Span]:
    name: Span = (labels.shorten_id(action.id) or "dry run", "bold")
    return labels.join_spans(
        name,
        labels.format_state(action.state),
        labels.format_subject(action),
        labels.format_flags(action),
        labels.format_remarks(action),
    )


def _iter_fields(action: Action) -> Iterator[tuple[str, Span]]:
    verdict, is_pending = action.verdict, action.state == ACTION_STATE_PENDING
    yield "Title", action.title
    time_suffix = f", {labels.format_time(action.created_at)}" if action.id else ""
    branch = action.branch and f" on {action.branch}"
    yield "Asked by", f"{labels.format_requester(action)} in {action.workspace}{branch}{time_suffix}"
    yield "Rule", verdict.rule
    if verdict.reviewer:
        yield "Decided by", verdict.reviewer + (" (self-approved)" if verdict.self_approved else "")
    yield "Reason", action.reason
    if not is_pending:
        yield "Guidance", action.guidance
    yield "Summary", action.run.summary
    if action.HasField("exit_code"):
        yield "Exit code", str(action.exit_code)
    for touched in action.paths:
        if touched.via:
            yield "Symlink", (f"{touched.via} leads to {touched.path}", "yellow")
        if touched.uncertain:
            yield "Uncertain", (f"someone else may have changed {touched.path}", "yellow")
        if touched.effect == EFFECT_READ:
            yield "Reads", f"{touched.path}  {touched.before_sha256}".rstrip()
    is_read_only = action.read_only or (action.family, action.kind) == ("file", "read")
    never_ran = is_final(action) and not action.HasField("run")
    if not (is_read_only or never_ran):
        reason_suffix = ": its backup has expired" if action.backup_expired else ""
        coverage: Span = ("in part", "yellow") if FLAG_IRREVERSIBLE in action.flags else "yes"
        yield "Undoable", coverage if action.undoable else (f"no{reason_suffix}", "red")
    if is_pending:
        yield "Digest", action.digest
