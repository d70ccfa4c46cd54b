"""The journal's rows: each run's planned change set, and then its outcome."""

import time
from dataclasses import dataclass
from enum import IntEnum

from interlock.v1.change_set_pb2 import ChangeSet
from interlock.v1.executor_pb2 import Job, Result
from interlock_common.database import Row, Transaction


class BackupState(IntEnum):
    """The state of a row's backup. Higher values are expired first."""

    EXPIRED = -1
    NONE = 0
    KEPT = 1
    OVER_QUOTA = 2


@dataclass(frozen=True)
class JournalEntry:
    """One run's row. After the run, `change_set` holds the changes that remained in effect."""

    position: int
    run_id: str
    workspace: str
    requester: str
    requester_role: int
    started_at: int
    backup: BackupState
    result: Result | None  # None while the run is in progress.
    change_set: ChangeSet

    @property
    def action_id(self) -> str:
        """The id of the action that the run belongs to."""
        return self.run_id.partition(".")[0]


def select_entries(tx: Transaction, condition: str, *parameters: object) -> list[JournalEntry]:
    """Returns the entries that match the SQL `condition` with `parameters`."""
    columns = "position, run_id, workspace, requester, requester_role, started_at, backup, result, change_set"
    return [
        _parse_entry(row)
        for row in tx.fetch_all(f"SELECT {columns} FROM journal WHERE {condition}", *parameters)
    ]


def find_run_entry(tx: Transaction, run_id: str) -> JournalEntry | None:
    """Returns the entry of `run_id`, if it has one."""
    return next(iter(select_entries(tx, "run_id = ?", run_id)), None)


def find_action_entry(tx: Transaction, action_id: str) -> JournalEntry | None:
    """Returns the entry of the latest run of `action_id`. Earlier runs changed nothing.

    A run id is the action id, a dot and a number.
    """
    query = "run_id > ? AND run_id < ? ORDER BY position DESC LIMIT 1"
    return next(iter(select_entries(tx, query, f"{action_id}.", f"{action_id}/")), None)


def insert_entry(
    tx: Transaction, run_id: str, job: Job, change_set: ChangeSet, backup: BackupState
) -> JournalEntry:
    """Inserts and returns the entry of `run_id`, without a result."""
    row = run_id, job.place.workspace.name, job.requester.name, job.requester.role, time.time_ns(), backup
    position = tx.fetch_value(
        "INSERT INTO journal (run_id, workspace, requester, requester_role, started_at, backup, change_set)"
        " VALUES (?, ?, ?, ?, ?, ?, ?) RETURNING position",
        *row,
        change_set.SerializeToString(),
    )
    return JournalEntry(position, *row, None, change_set)


def list_undo_ids(tx: Transaction, action_id: str) -> list[str]:
    """Returns the ids of the undos that reversed any path of `action_id`."""
    return [row[0] for row in tx.fetch_all("SELECT undo_id FROM reversals WHERE action_id = ?", action_id)]


def _parse_entry(row: Row) -> JournalEntry:
    position, run_id, workspace, requester, role, started_at, backup, result, change_set = row
    result, change_set = result and Result.FromString(result), ChangeSet.FromString(change_set)
    return JournalEntry(
        position, run_id, workspace, requester, role, started_at, BackupState(backup), result, change_set
    )
