"""Exit codes and error output."""

from enum import IntEnum

from interlock.errors import InterlockError, Reason, RequestError
from interlock.states import is_final
from interlock.v1.action_pb2 import ACTION_STATE_APPROVED, ACTION_STATE_EXECUTED, Action
from interlock_cli.render.terminal import err, escape_text, split_lines


class ExitCode(IntEnum):
    """The process exit codes. Scripts depend on their values."""

    SUCCESS = 0
    ERROR = 1
    USAGE = 2
    PENDING = 3
    UNSUCCESSFUL = 4  # The request was valid, but the action or delivery did not succeed.
    NO_SERVER = 5
    BROKEN_PIPE = 141  # As a shell reports SIGPIPE.


# The server's messages name proto fields. These hints name the corresponding options.
_HINTS = {
    "HASH_REQUIRED": "Give the file's SHA-256 with --expect (for mv, --replace), or use --force.",
    "AMBIGUOUS_MATCH": "To replace several matches, use --count N or --all.",
    "ENCODING_REQUIRED": "Name it with --encoding.",
    "INTENT_CONFLICT": "`interlock intents` lists the claims, and `interlock release ID` ends one.",
    "UNKNOWN_WORKSPACE": "`interlock workspace list` shows them, and -C DIR or -W NAME works in one.",
}
_OS_ERROR_REASONS = {
    FileNotFoundError: Reason.NOT_FOUND,
    PermissionError: Reason.PERMISSION_DENIED,
    IsADirectoryError: Reason.INVALID_PATH,
    NotADirectoryError: Reason.INVALID_PATH,
}
_CONTEXT_LENGTH = 12  # Characters: enough to recognize a path, and too few to leak a token.


def to_interlock_error(error: InterlockError | OSError | UnicodeEncodeError) -> InterlockError:
    """Converts a local OSError, or a failure to encode a request as UTF-8, to an error with a reason."""
    if isinstance(error, OSError):
        prefix = f"{error.filename}: " if error.filename else ""
        reason = _OS_ERROR_REASONS.get(type(error), Reason.STORAGE_FAILED)
        return RequestError(reason, escape_text(f"{prefix}{error.strerror or error}."))
    if isinstance(error, UnicodeEncodeError):
        excerpt = escape_text(
            error.object[max(0, error.start - _CONTEXT_LENGTH) : error.start + _CONTEXT_LENGTH]
        )
        message = f"A directory's name, an argument or a variable is not UTF-8, near '{excerpt}'."
        return RequestError(Reason.INVALID_REQUEST, message)
    return error


def is_fatal_error(error: InterlockError) -> bool:
    """Returns whether `error` concerns the caller or the server, so that calls for other actions would fail
    too.
    """
    return error.has_reason(Reason.UNAVAILABLE, Reason.UNAUTHENTICATED)


def get_exit_code(action: Action) -> ExitCode:
    """Returns the exit code for the state of `action`."""
    if action.state == ACTION_STATE_APPROVED and action.delegated:  # Its agent executes it.
        return ExitCode.SUCCESS
    if not is_final(action):
        return ExitCode.PENDING
    return ExitCode.SUCCESS if action.state == ACTION_STATE_EXECUTED else ExitCode.UNSUCCESSFUL


def report_error(error: InterlockError, *, as_json: bool = False) -> ExitCode:
    """Prints `error` and its hint on stderr, and returns its exit code."""
    if as_json:
        err.write_json({"reason": error.reason, "message": error.message, "metadata": error.metadata})
    else:
        # Only INVALID_ROLES has a multi-line message. Any other newline is untrusted, and is escaped.
        first_line, *other_lines = (
            error.message.split("\n") if error.has_reason(Reason.INVALID_ROLES) else [error.message]
        )
        err.write_line(("error: ", "red"), first_line, (f" ({error.reason})", "dim"))
        for line in other_lines:
            err.write_line("  " if line else "", line)
        for line in split_lines(_get_hint(error).encode()):
            err.write_hint(line, tabs=True)
    return ExitCode.NO_SERVER if error.has_reason(Reason.UNAVAILABLE) else ExitCode.ERROR


def _get_hint(error: InterlockError) -> str:
    if error.has_reason(Reason.INTENT_CONFLICT) and error.metadata.keys() & {"delivery", "action"}:
        return ""  # `release` can't end a delivery's slot or a run. The message has the remedy.
    return error.metadata.get("hint", _HINTS.get(error.reason, ""))
