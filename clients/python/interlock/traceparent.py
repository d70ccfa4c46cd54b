"""W3C `traceparent` values. Each is a field of its request, so it propagates wherever that is forwarded."""

import re

from google.protobuf.message import Message

_TRACEPARENT_PATTERN = re.compile(
    r"(?!ff)([0-9a-f]{2})(-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2})(-.*)?"
)


def normalize_traceparent(text: object) -> str:
    """Returns `text` as a version 00 traceparent, or "" if it is invalid.

    Only later versions may have more fields.
    """
    match = _TRACEPARENT_PATTERN.fullmatch(text.strip()) if text and isinstance(text, str) else None
    return f"00{match[2]}" if match and not (match[1] == "00" and match[3]) else ""


def apply_traceparent_header(request: Message, header: object) -> None:
    """Sets `request.traceparent` from `header`, if `request` has that field and no valid value in it."""
    if header and hasattr(request, "traceparent"):
        request.traceparent = normalize_traceparent(request.traceparent) or normalize_traceparent(header)
