"""Request ids, id prefixes and the other request fields that several services validate alike."""

import copy
import hashlib
import os
import re
from collections.abc import Sequence
from typing import TypeVar

from google.protobuf.message import Message

from interlock.errors import Reason, RequestError
from interlock.v1.identity_pb2 import Identity
from interlock_common.redaction import redact_text

T = TypeVar("T")

_MAX_FIELD_LENGTH = 200
_ID_PREFIX = re.compile("[0-9a-f]{4,32}")


def derive_id(caller: Identity, request_id: str) -> str:
    """Returns the id of the record that a request creates: stable for a `request_id`, else random."""
    if len(request_id) > _MAX_FIELD_LENGTH:
        raise RequestError(Reason.INVALID_REQUEST, f"request_id is over {_MAX_FIELD_LENGTH} characters.")
    if not request_id:
        return os.urandom(16).hex()
    return hashlib.sha256(f"{caller.role} {caller.name} {request_id}".encode()).hexdigest()[:32]


def hash_message(message: Message, *ignored_fields: str, prefix: bytes = b"") -> bytes:
    """Returns the SHA-256 of `prefix` and `message` without `ignored_fields`, to recognize a retry."""
    if ignored_fields:
        message = copy.deepcopy(message)
        for field in ignored_fields:
            message.ClearField(field)
    return hashlib.sha256(prefix + message.SerializeToString(deterministic=True)).digest()


def make_reused_id_error(subject: str) -> RequestError:
    """Returns the error for a request id that was first used for a different `subject`, such as "grant"."""
    message = f"request_id was already used for a different {subject}. Use a new request_id."
    return RequestError(Reason.REQUEST_ID_REUSED, message)


def check_same_request(stored: object, requested: object, subject: str) -> None:
    """Raises REQUEST_ID_REUSED unless `requested` equals what was `stored` under the same request id."""
    if stored != requested:
        raise make_reused_id_error(subject)


def get_id_range(prefix: str) -> tuple[str, str]:
    """Returns the parameters of `id >= ? AND id < ?` for `prefix`, or an empty range if it is invalid."""
    prefix = prefix.strip().lower()
    return (prefix, f"{prefix}g") if _ID_PREFIX.fullmatch(prefix) else ("", "")


def get_unique_match(matches: Sequence[T], prefix: str, subject: str) -> T | None:
    """Returns the only one of `matches` for the id `prefix`, or None. Raises AMBIGUOUS_ID for several."""
    if len(matches) > 1:
        message = f"The prefix {prefix} matches more than one {subject}. Give a longer prefix."
        raise RequestError(Reason.AMBIGUOUS_ID, message)
    return matches[0] if matches else None


def to_label(text: str) -> str:
    """Returns `text` as one short, redacted line for lists and events."""
    return text and redact_text(" ".join(text[: 10 * _MAX_FIELD_LENGTH].split()), _MAX_FIELD_LENGTH)


def check_session(session: str) -> None:
    """Raises INVALID_REQUEST if `session` would need redaction: monitors see it, and it must stay exact."""
    if session and not (session.isprintable() and redact_text(session, _MAX_FIELD_LENGTH) == session):
        message = (
            f"session must be one line of up to {_MAX_FIELD_LENGTH} bytes, with no secret or absolute path."
        )
        raise RequestError(Reason.INVALID_REQUEST, message)
