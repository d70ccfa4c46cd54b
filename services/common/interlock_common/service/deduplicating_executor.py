"""Stores by run id the results that a built-in executor doesn't record itself.

A replica can resume after a stall and request a run that another replica handled long ago. By then the plan
may be valid again, although the action was cancelled or completed by another attempt.
"""

import time
from datetime import timedelta

from interlock.errors import InterlockError, Reason, RequestError
from interlock.executor import Executor, LiveRun
from interlock.executor.servicer import to_failed_result
from interlock.rpc.server import to_public_error
from interlock.units import to_nanoseconds
from interlock.v1 import executor_pb2 as pb
from interlock_common.database import Database, Transaction

_MIGRATIONS = [
    "CREATE TABLE answers (run_id TEXT PRIMARY KEY, result BLOB NOT NULL)",
    """
    ALTER TABLE answers ADD COLUMN given_at INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX answers_by_age ON answers (given_at);
    """,
]
_RETENTION = timedelta(days=30)  # Not a setting, because it must outlast any stall.


class DeduplicatingExecutor(Executor):
    """Wraps `executor`, and returns the stored STALE, BEGUN or error result for a repeated run id."""

    def __init__(self, executor: Executor, database: Database) -> None:
        database.apply_migrations("answers", _MIGRATIONS)
        self.family, self.version, self.kinds = executor.family, executor.version, executor.kinds
        self._executor = executor
        self._database = database

    async def probe(self) -> pb.ProbeResponse:
        return await self._executor.probe()

    async def plan(self, job: pb.Job) -> pb.Plan:
        return await self._executor.plan(job)

    async def execute(self, run: LiveRun) -> pb.Result:
        if run.request.HasField("report"):
            return await self._executor.execute(run)
        try:
            return await self._execute_once(run)
        except InterlockError as error:  # Any other reason would fail an action that may have run.
            raise RequestError(Reason.UNAVAILABLE, error.message) from None

    async def _execute_once(self, run: LiveRun) -> pb.Result:
        run_id, query = run.request.run_id, "SELECT result FROM answers WHERE run_id = ?"
        if stored_result := await self._database.read(lambda tx: tx.fetch_value(query, run_id)):
            return pb.Result.FromString(stored_result)
        try:
            result = await self._executor.execute(run)
            if result.outcome not in (pb.OUTCOME_STALE, pb.OUTCOME_BEGUN):
                return result
        except Exception as exception:
            if (error := to_public_error(exception)).has_reason(Reason.UNAVAILABLE):
                raise
            result = to_failed_result(error)
        await self._database.write(lambda tx: _store_result(tx, run_id, result))
        return result


def _store_result(tx: Transaction, run_id: str, result: pb.Result) -> None:
    now = time.time_ns()
    tx.execute("DELETE FROM answers WHERE given_at < ?", now - to_nanoseconds(_RETENTION))
    tx.execute("INSERT INTO answers VALUES (?, ?, ?)", run_id, result.SerializeToString(), now)
