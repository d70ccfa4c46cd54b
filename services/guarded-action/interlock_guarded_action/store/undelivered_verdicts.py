"""Tracks delegated actions that were returned as PENDING, until their proposer receives the verdict."""

import time

from interlock_common.database import Transaction

_MAX_AGE_NS = 86400 * 10**9


def mark_undelivered(tx: Transaction, action_id: str) -> None:
    """Adds `action_id`, and deletes the entries that are older than a day."""
    tx.execute("DELETE FROM untold WHERE since < ?", time.time_ns() - _MAX_AGE_NS)
    tx.execute("INSERT INTO untold VALUES (?, ?) ON CONFLICT DO NOTHING", action_id, time.time_ns())


def mark_delivered(tx: Transaction, action_id: str) -> None:
    """Removes `action_id`, so that the same proposal creates a new action."""
    tx.execute("DELETE FROM untold WHERE id = ?", action_id)
