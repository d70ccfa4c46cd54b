"""The retained range of the log: every event after the horizon, up to the head."""

from interlock.errors import InterlockError, Reason, RequestError
from interlock_common.database import Transaction
from interlock_observation.log import cursors
from interlock_observation.log.records import decode_cursor


def initialize_log(tx: Transaction) -> None:
    """Stores the id and the initial horizon of a new log. Does nothing to an existing log."""
    if not tx.fetch_all("SELECT 1 FROM horizon"):
        first = cursors.generate_initial_cursor()
        tx.execute("INSERT INTO log_ids VALUES (0, ?)", cursors.get_log_id(first))
        tx.execute("INSERT INTO horizon VALUES (?)", first)


def read_horizon(tx: Transaction) -> str:
    """Returns the cursor just before the oldest retained event."""
    return str(tx.fetch_value("SELECT last_pruned FROM horizon"))


def read_head(tx: Transaction) -> str:
    """Returns the last event's cursor, even if that event was pruned."""
    query = "SELECT last_pruned, (SELECT encoded FROM events ORDER BY position DESC LIMIT 1) FROM horizon"
    ((last_pruned, last_encoded),) = tx.fetch_all(query)
    return max(
        str(last_pruned),
        decode_cursor(last_encoded) if last_encoded else last_pruned,
        key=cursors.get_position,
    )


def read_cursor_at(tx: Transaction, position: int) -> str | None:
    """Returns the cursor of the event at `position`, or None if it is not stored."""
    encoded = tx.fetch_value("SELECT encoded FROM events WHERE position = ?", position)
    return decode_cursor(encoded) if encoded else None


def require_all_after(tx: Transaction, cursor: str) -> None:
    """Raises HISTORY_GONE unless the cursor is part of this history, and nothing after it was pruned."""
    oldest, position = read_horizon(tx), cursors.get_position(cursor)
    if cursor == oldest or (
        position > cursors.get_position(oldest) and cursor == read_cursor_at(tx, position)
    ):
        return
    if not tx.fetch_all("SELECT 1 FROM log_ids WHERE id = ?", cursors.get_log_id(cursor)):
        raise _make_history_gone_error(
            "other_log", "The cursor is from another log. Check which server you are calling."
        )
    if position < cursors.get_position(oldest):
        raise make_too_old_error()
    raise _make_history_gone_error(
        "restored", "The cursor is from history that was lost when the log was restored from a backup."
    )


def make_too_old_error() -> InterlockError:
    """Returns the HISTORY_GONE error for a cursor before the horizon."""
    return _make_history_gone_error(
        "too_old",
        "The cursor is too old: events after it were pruned, as events.max_age and events.max_count say.",
    )


def _make_history_gone_error(cause: str, message: str) -> InterlockError:
    advice = "Start again with a snapshot, or without a cursor for all retained events."
    return RequestError(Reason.HISTORY_GONE, f"{message} {advice}", cause=cause)
