"""Accounts for the space that actions' proposals, previews and output take."""

from collections.abc import Sequence
from dataclasses import dataclass

from interlock_common.database import Transaction, format_placeholders

_PAGE_SIZE = 200
_PLAN_AND_OUTPUT_BYTES = """
    coalesce((SELECT length(plan) FROM plans WHERE plans.position = actions.position), 0)
    + coalesce((SELECT sum(length(data)) FROM output WHERE output.position = actions.position), 0)"""


@dataclass(frozen=True)
class RecordUsage:
    """Stored bytes by the state of their actions. `page` has (sequence, action id, stored bytes) rows."""

    open_bytes: int
    final_bytes: int
    page: list[tuple[int, str, int]]


def add_size(tx: Transaction, position: int, workspace: str) -> None:
    """Counts the plan and output of the final action at `position`."""
    size = int(tx.fetch_value(f"SELECT {_PLAN_AND_OUTPUT_BYTES} FROM actions WHERE position = ?", position))
    tx.execute("INSERT INTO record_sizes (position, stored_bytes) VALUES (?, ?)", position, size)
    _add_to_total(tx, workspace, size)


def remove_size(tx: Transaction, position: int, workspace: str) -> None:
    """Stops counting the action at `position`, if it was counted."""
    if size := tx.fetch_value("DELETE FROM record_sizes WHERE position = ? RETURNING stored_bytes", position):
        _add_to_total(tx, workspace, -size)


def get_usage(tx: Transaction, workspaces: Sequence[str], after_sequence: int | None) -> RecordUsage:
    """Returns the usage of `workspaces`, or of all workspaces if that is empty.

    With `after_sequence`, it includes the next page of final actions, in order of completion. The latest
    action is never listed, since its caller may not have read the output yet.
    """
    condition = f"workspace IN ({format_placeholders(workspaces)})" if workspaces else "1 = 1"
    open_query = f"SELECT sum(length(job) + {_PLAN_AND_OUTPUT_BYTES}) FROM jobs CROSS JOIN actions"
    open_bytes = tx.fetch_value(
        f"{open_query} WHERE actions.position = jobs.position AND {condition}", *workspaces
    )
    final_bytes = tx.fetch_value(
        f"SELECT sum(stored_bytes) FROM record_totals WHERE {condition}", *workspaces
    )
    page = []
    if after_sequence is not None:
        page = tx.fetch_all(
            "SELECT sequence, id, stored_bytes FROM record_sizes JOIN actions USING (position)"
            f" WHERE {condition} AND sequence > ? AND sequence < (SELECT max(sequence) FROM record_sizes)"
            " ORDER BY sequence LIMIT ?",
            *(*workspaces, after_sequence, _PAGE_SIZE),
        )
    return RecordUsage(int(open_bytes or 0), int(final_bytes or 0), page)


def _add_to_total(tx: Transaction, workspace: str, size: int) -> None:
    tx.execute(
        "INSERT INTO record_totals VALUES (?, ?) ON CONFLICT (workspace)"
        " DO UPDATE SET stored_bytes = record_totals.stored_bytes + excluded.stored_bytes",
        workspace,
        size,
    )
