"""Cursors: the log's id, a chained hash of all event ids so far, and `-POSITION`.

Equal cursors imply equal histories, on any replica. With only a position, a log restored from a backup would
give old cursors to new events, and a watcher would skip them. A log's initial cursor and the cursors that
older versions stored have no hash.
"""

import hashlib
import re
import secrets

from interlock.errors import Reason, RequestError

_CURSOR = re.compile(r"[0-9a-f]{12}([0-9a-f]{12})?-[0-9]{1,18}")


def generate_initial_cursor() -> str:
    """Returns the cursor at position 0 of a log with a new random id."""
    return f"{secrets.token_hex(6)}-0"


def compute_next_cursor(cursor: str, event_id: str) -> str:
    """Returns the cursor of the event `event_id`, appended after `cursor`."""
    chain_hash = hashlib.blake2b(f"{cursor} {event_id}".encode(), digest_size=6).hexdigest()
    return f"{get_log_id(cursor)}{chain_hash}-{get_position(cursor) + 1}"


def validate_cursor(text: str) -> str:
    """Returns `text`. Raises INVALID_REQUEST if it is not a well-formed cursor."""
    if not _CURSOR.fullmatch(text):
        raise RequestError(Reason.INVALID_REQUEST, "`after` is not a cursor. Use one that Watch returned.")
    return text


def get_log_id(cursor: str) -> str:
    """Returns the id of the log that issued `cursor`."""
    return cursor[:12]


def get_position(cursor: str) -> int:
    """Returns the number of events up to and including `cursor`."""
    return int(cursor.partition("-")[2])
