"""Closes the runs and captures that were open when a restored database was backed up."""

from interlock_common.database import Database
from interlock_common.database.restore_marker import clear_restored, is_restored
from interlock_file_mutation.journal import history
from interlock_file_mutation.journal.journal import Journal


def close_restored_runs(database: Database, journal: Journal) -> None:
    """Closes them if `database` was restored, without touching any workspace. This call blocks."""
    with database.open_snapshot() as tx:
        if not is_restored(tx):
            return
        unfinished = history.select_entries(tx, "result IS NULL")
    for entry in unfinished:
        journal.mark_interrupted(entry)
    # An overdue capture ends as unobserved.
    database.commit(lambda tx: tx.execute("UPDATE captures SET ends_at = 0"))
    database.commit(clear_restored)
