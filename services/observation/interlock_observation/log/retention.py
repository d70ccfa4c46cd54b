"""Prunes the oldest events in batches. Each batch rereads the tables, so replicas may prune concurrently."""

import asyncio
from functools import partial

from interlock_common.config.settings import Events
from interlock_common.database import Database, Transaction
from interlock_common.database.outbox import MAX_RESENT_ROWS, OUTBOX_ID_SQL
from interlock_common.database.retention_clock import RetentionClock
from interlock_observation.log import cursors, history

_PRUNE_BATCH_SIZE = 500
_BATCH_DELAY_SECONDS = 0.02  # Lets appends acquire the write lock.
# A snapshot needs the latest event of an open action, however old.
_PRUNABLE = "FROM events WHERE position <= ? AND position NOT IN (SELECT position FROM open_actions)"
_NEWEST_EXPIRED_BUNDLE = """SELECT bundle FROM pruned_events WHERE outbox = ?
    GROUP BY bundle ORDER BY bundle DESC LIMIT 1 OFFSET ?"""


async def prune_events(database: Database, limits: Events, clock: RetentionClock) -> None:
    """Deletes the events that exceed `limits`, except the latest event of each open action."""
    last_position = await database.write(
        partial(_find_last_prunable_position, limits, await clock.get_time_ns())
    )
    while True:
        if not await database.write(partial(_prune_batch, last_position)):
            return
        await asyncio.sleep(_BATCH_DELAY_SECONDS)


def _find_last_prunable_position(limits: Events, now_ns: int, tx: Transaction) -> int:
    """Measures age from an event's arrival, so that a late backlog is not pruned before it is read."""
    head, now = cursors.get_position(history.read_head(tx)), now_ns // 10**6
    tx.execute("INSERT INTO past_heads VALUES (?, ?) ON CONFLICT DO NOTHING", head, now)
    cutoff = now - int(limits.max_age.total_seconds() * 1000)
    # Scans only expired rows, since earlier ones are already deleted.
    first_unexpired = tx.fetch_value(
        "SELECT position FROM past_heads WHERE seen_at > ? ORDER BY position LIMIT 1", cutoff
    )
    last_expired = tx.fetch_value(
        "SELECT MAX(position) FROM past_heads WHERE position < ?",
        head + 1 if first_unexpired is None else first_unexpired,
    )
    return max(last_expired or 0, head - limits.max_count)


def _prune_batch(last_position: int, tx: Transaction) -> bool:
    """Returns whether there is more to prune."""
    horizon_position = cursors.get_position(history.read_horizon(tx))
    if horizon_position < last_position:
        horizon_position = min(last_position, horizon_position + _PRUNE_BATCH_SIZE)
        tx.execute("UPDATE horizon SET last_pruned = ?", history.read_cursor_at(tx, horizon_position))
    _save_pruned_ids(tx, horizon_position)
    tx.execute(f"DELETE {_PRUNABLE}", horizon_position)
    tx.execute("DELETE FROM past_heads WHERE position < ?", horizon_position)
    return horizon_position < last_position


def _save_pruned_ids(tx: Transaction, horizon_position: int) -> None:
    """Keeps ids for deduplication, since a source that crashed may resend its outbox at any time."""
    tx.execute(f"INSERT INTO pruned_events SELECT id, {OUTBOX_ID_SQL}, bundle {_PRUNABLE}", horizon_position)
    for (outbox,) in tx.fetch_all(f"SELECT DISTINCT {OUTBOX_ID_SQL} {_PRUNABLE}", horizon_position):
        if bundle := tx.fetch_value(_NEWEST_EXPIRED_BUNDLE, outbox, MAX_RESENT_ROWS):
            tx.execute("DELETE FROM pruned_events WHERE outbox = ? AND bundle <= ?", outbox, bundle)
