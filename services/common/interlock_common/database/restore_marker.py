"""The marker on tables that were restored from a backup.

Work that such tables show as running may have ended long ago. A service that finds the marker closes that
work before it accepts calls, whereas after a crash it would resume it.
"""

from interlock_common.database.base import Transaction


def mark_restored(tx: Transaction) -> None:
    """Sets the marker. Idempotent."""
    tx.execute("INSERT INTO schema_versions VALUES ('restored', 0) ON CONFLICT DO NOTHING")


def is_restored(tx: Transaction) -> bool:
    """Whether the marker is set."""
    return bool(tx.fetch_all("SELECT 1 FROM schema_versions WHERE part = 'restored'"))


def clear_restored(tx: Transaction) -> None:
    """Removes the marker, once the service has closed its unfinished work."""
    tx.execute("DELETE FROM schema_versions WHERE part = 'restored'")
