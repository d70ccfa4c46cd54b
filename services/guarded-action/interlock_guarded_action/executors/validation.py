"""Sanitizes the facts and errors that an executor returns, since an outside executor is untrusted."""

import re

from interlock.errors import InterlockError, Reason, RequestError
from interlock.v1.action_pb2 import Effect, Flag, TouchedPath
from interlock.v1.executor_pb2 import Facts

_MAX_PATH_BYTES = 4096
_NOT_RELATIVE = re.compile(r"^(?:[/\\]|~[\w-]*/|[A-Za-z]:[/\\]|file:/)|//|(?:^|/)\.\.(?:/|$)|\0")
_SHA256 = re.compile(r"[0-9a-f]{64}")
_FLAGS = frozenset(Flag.values())
_EFFECTS = frozenset(Effect.values())


def sanitize_touched_path(touched: TouchedPath) -> None:
    """Redacts non-relative paths and clears malformed hashes in `touched`. The policy saw the originals."""
    touched.path, touched.via = _redact_path(touched.path), touched.via and _redact_path(touched.via)
    if touched.before_sha256 and not _SHA256.fullmatch(touched.before_sha256):
        touched.before_sha256 = ""
    if touched.after_sha256 and not _SHA256.fullmatch(touched.after_sha256):
        touched.after_sha256 = ""


def sanitize_facts(facts: Facts) -> None:
    """Removes unknown values and undo claims from `facts`: an outside executor's changes have no backup."""
    facts.DiscardUnknownFields()
    facts.undoable = facts.read_only = False
    facts.ClearField("reverses")
    for flags in (facts.flags, *(touched.flags for touched in facts.paths)):
        # A flag from a newer protocol version must still make the policy ask.
        flags[:] = sorted({flag if flag in _FLAGS else Flag.FLAG_IRREVERSIBLE for flag in flags})
    for touched in facts.paths:
        if touched.effect not in _EFFECTS:
            touched.effect = Effect.EFFECT_MODIFY


def sanitize_error(error: InterlockError) -> InterlockError:
    """Replaces a reason that is unknown, or that the proposer would take for a failure of the server."""
    if error.has_reason(Reason.UNAVAILABLE, Reason.UNAUTHENTICATED):
        message = "The executor can't be reached, and nothing was done. Start it, and propose again."
        return RequestError(Reason.EXECUTOR_NOT_READY, message)
    if error.reason not in Reason.DESCRIPTOR.values_by_name:
        return RequestError(Reason.EXECUTOR_FAILED, error.message)
    return error


def _redact_path(path: str) -> str:
    return "[path]" if len(path.encode()) > _MAX_PATH_BYTES or _NOT_RELATIVE.search(path) else path
