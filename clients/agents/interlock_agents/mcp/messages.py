"""Formats results and errors for a model, each with a next step."""

import re
from collections.abc import Iterator, Sequence

from pydantic import ValidationError

from interlock.errors import InterlockError, format_truncated_list, truncate_utf8
from interlock.states import state_name
from interlock.v1 import action_pb2 as pb
from interlock.v1.change_set_pb2 import FileDiff, Omission

_MAX_DIFF_BYTES = 32 * 1024
_ID_LENGTH = 12

# These replace messages written for programs, which handle hashes themselves.
_MESSAGE_OVERRIDES = {
    "HASH_REQUIRED": "{path} exists, and you have not read all of it. Nothing was written. Read it with "
    "read_text_file and write it again, or change a part of it with edit_file. If it can't be read whole, "
    "as when it is large or not text, delete it first.",
    "FILE_CHANGED": "{path} has changed since you last saw it. Nothing was written. Read it again, and keep "
    "those changes.",
    "ALREADY_EXISTS": "{path} already exists. Choose another path, or delete it first.",
}
# Only the user can fix these errors.
_REMEDIES = {
    "UNAVAILABLE": "Ask the user to start Interlock with `interlock serve`, then repeat this call. "
    "It won't be done twice.",
    "UNAUTHENTICATED": "Stop, and tell the user that Interlock refuses this agent's token.",
    "UNKNOWN_WORKSPACE": "Only the user can do that, so ask them.",
}


def shorten_id(full_id: str) -> str:
    """Returns the prefix of `full_id` that the model sees."""
    return full_id[:_ID_LENGTH]


def format_error(error: InterlockError) -> str:
    """Formats `error` as its reason, its message and any remedy or hint."""
    metadata, message = error.metadata, error.message
    if "path" in metadata and error.reason in _MESSAGE_OVERRIDES:
        message = _MESSAGE_OVERRIDES[error.reason].format(path=metadata["path"])
    lines = [f"{error.reason}: {message}", _REMEDIES.get(error.reason, "")]
    if "hint" in metadata:
        lines += ["The file has:", format_code_block(metadata["hint"])]
    return "\n".join(filter(None, lines))


def format_validation_error(error: ValidationError) -> str:
    """Formats the first five invalid arguments in `error`."""
    details = [f"{'.'.join(map(str, error['loc']))}: {error['msg']}." for error in error.errors()[:5]]
    return " ".join(["INVALID_REQUEST:", *details, "Nothing was done."])


def format_outcome(action: pb.Action) -> str:
    """Describes `action` in any state, starting with the state's name."""
    name, state = f"Action {shorten_id(action.id)}", action.state
    wait_hint = f'Call wait with id "{shorten_id(action.id)}" for the outcome, or cancel with that id.'
    match state:
        case pb.ACTION_STATE_PENDING:
            sentences = [
                f"{name} waits for a person's approval, and nothing is done yet.",
                action.reason,
                wait_hint,
            ]
        case pb.ACTION_STATE_APPROVED | pb.ACTION_STATE_EXECUTING:
            sentences = [f"{name} is still running.", wait_hint]
        case pb.ACTION_STATE_REJECTED:
            sentences = [f"{name} was not done.", action.guidance, _format_reviewer_comment(action)]
        case pb.ACTION_STATE_DENIED:
            sentences = [f"{name} was not done.", action.reason, action.guidance]
        case pb.ACTION_STATE_EXECUTED:
            sentences = [f"{name} is done.", action.run.summary]
        case _ if action.reason == "FILE_CHANGED" and action.family == "file":
            files = format_truncated_list([touched.path for touched in action.paths])
            sentences = [
                f"{name} ended with FILE_CHANGED.",
                _MESSAGE_OVERRIDES[action.reason].format(path=files),
            ]
        case _:
            summary = "" if action.run.summary in action.guidance else action.run.summary
            end_phrase = "has ended" if action.reason in ("", "CANCELLED") else f"ended with {action.reason}"
            sentences = [f"{name} {end_phrase}.", summary, action.guidance]
    return " ".join(filter(None, [f"{state_name(state)}:", *sentences]))


def format_amendment(original: pb.Action, replacement: pb.Action, diffs: Sequence[FileDiff]) -> str:
    """Describes how a reviewer replaced `original` with `replacement`, whose changes are `diffs`."""
    introduction = (
        f"SUPERSEDED: A reviewer accepted only part of action {shorten_id(original.id)}, or amended it. "
        f"{_format_reviewer_comment(original)}"
    )
    if replacement.state != pb.ACTION_STATE_EXECUTED:
        return f"{introduction}\n{format_outcome(replacement)}"
    return (
        f"{introduction}\nOnly this was applied, as action {shorten_id(replacement.id)}:\n"
        f"{format_diffs(diffs)}\n"
        "Read these files before you change them again. Don't propose what was left out again as it is."
    )


def format_action_reference(action: pb.Action) -> str:
    """Names `action` by its short id, and says if it can be undone."""
    return f"Action {shorten_id(action.id)}{'; undo takes this id' if action.undoable else ''}."


def format_diffs(diffs: Sequence[FileDiff]) -> str:
    """Formats `diffs` as a fenced unified diff, truncated to `_MAX_DIFF_BYTES`."""
    text = "".join(line for diff in diffs for line in _iter_diff_lines(diff))
    return (
        format_code_block(truncate_utf8(text, _MAX_DIFF_BYTES), "diff")
        if diffs
        else "The files already match the proposed result."
    )


def format_code_block(text: str, language: str = "") -> str:
    """Wraps `text` in a Markdown fence that is longer than any run of backticks in it."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return "\n".join([fence + language, text.removesuffix("\n"), fence])


def _format_reviewer_comment(action: pb.Action) -> str:
    return f"The reviewer's comment: {action.reason}" if action.reason else "The reviewer left no comment."


def _iter_diff_lines(diff: FileDiff) -> Iterator[str]:
    yield f"--- {diff.source or (diff.path if diff.before.kind else '/dev/null')}\n"
    yield f"+++ {diff.path if diff.after.kind else '/dev/null'}\n"
    if diff.omission:
        omission_reason = Omission.Name(diff.omission).removeprefix("OMISSION_").replace("_", " ").lower()
        yield f"(The content is not shown: {omission_reason}.)\n"
    for hunk in diff.hunks:
        yield f"@@ -{hunk.old_start},{hunk.old_lines} +{hunk.new_start},{hunk.new_lines} @@\n"
        yield hunk.text.decode(errors="replace")
