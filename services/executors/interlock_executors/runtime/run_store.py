"""Persists started runs and their results, so that no run starts twice."""

import time
from contextlib import suppress
from dataclasses import dataclass

from interlock.errors import InterlockError, Reason, RequestError
from interlock.v1.executor_pb2 import OUTCOME_INTERRUPTED, Result
from interlock_common.database import Database

# Rows are never deleted: a late retry of Execute would otherwise run the command again.
MIGRATIONS = [
    """
    CREATE TABLE executor_runs (
        run_id TEXT PRIMARY KEY,
        started_at INTEGER NOT NULL,
        captured INTEGER NOT NULL,
        result BLOB
    );
    """
]


@dataclass(frozen=True)
class StoredRun:
    """The result of a previously started run, and whether it had a capture."""

    result: Result
    captured: bool


class RunStore:
    """The `executor_runs` table, with an in-memory fallback for results that could not be written."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._unsaved_results: dict[str, bytes] = {}

    async def find_run(self, run_id: str) -> StoredRun | None:
        """Returns the run `run_id`, or None if it never started.

        The run must not be active in this process: a row without a result is reported as interrupted.
        """
        query = "SELECT started_at, captured, result FROM executor_runs WHERE run_id = ?"
        try:
            rows = await self._database.read(lambda tx: tx.fetch_all(query, run_id))
        except InterlockError as error:  # Any other error would fail an action that may have run.
            raise RequestError(Reason.UNAVAILABLE, error.message) from error
        if not rows:
            return None
        started_at, captured, stored_result = rows[0]
        if serialized := stored_result or self._unsaved_results.get(run_id):
            result = Result.FromString(serialized)
        else:
            summary = "Interlock stopped during the run, which is never started again."
            result = Result(outcome=OUTCOME_INTERRUPTED, reason=Reason.CUT_OFF, summary=summary)
        result.started_at.FromNanoseconds(started_at)
        return StoredRun(result, bool(captured))

    async def record_start(self, run_id: str, *, captured: bool) -> None:
        """Durably records `run_id`. If this raises, the run must not start."""
        query = "INSERT INTO executor_runs VALUES (?, ?, ?, NULL)"
        await self._database.write(lambda tx: tx.execute(query, run_id, time.time_ns(), int(captured)))

    async def record_result(self, run_id: str, result: Result) -> None:
        """Stores `result`, in memory if the write fails, as when the command filled the disk."""
        serialized = self._unsaved_results[run_id] = result.SerializeToString()
        query = "UPDATE executor_runs SET result = ? WHERE run_id = ?"
        with suppress(InterlockError):
            await self._database.write(lambda tx: tx.execute(query, serialized, run_id))
            del self._unsaved_results[run_id]
