"""An outside executor's durable record of runs, which ensures that each starts at most once."""

import sqlite3
import time
from pathlib import Path

from interlock.errors import Reason, RequestError
from interlock.rpc.server import log
from interlock.v1.executor_pb2 import OUTCOME_INTERRUPTED, OUTCOME_STALE, Result

_OUTPUT_RETENTION_NANOSECONDS = 86400 * 10**9
# The lock is held until the process exits. A second process would mistake an active run for a crashed one.
_INIT_SQL = """
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA synchronous = EXTRA;
    PRAGMA fullfsync = ON;
    BEGIN EXCLUSIVE;
    CREATE TABLE IF NOT EXISTS runs (
        id TEXT PRIMARY KEY, started_at INTEGER NOT NULL, result BLOB, output BLOB
    );
    CREATE INDEX IF NOT EXISTS runs_with_output ON runs (started_at) WHERE output IS NOT NULL;
    COMMIT;
"""


class RunStore:
    """Runs by id, in the SQLite file `path`.

    Rows are never deleted, or a late retry of Execute would run again.
    """

    def __init__(self, path: Path) -> None:
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(mode=0o600)
            self._database = sqlite3.connect(path, timeout=0)
            self._database.executescript(_INIT_SQL)
        except (OSError, sqlite3.Error) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise RequestError(
                    Reason.IN_USE, f"Another executor is using {path}. Stop it first."
                ) from None
            raise RequestError(
                Reason.STORAGE_FAILED, f"Can't keep a record of runs in {path}: {error}."
            ) from None
        self._unsaved: dict[str, tuple[bytes, bytes]] = {}

    def find_run(self, run_id: str) -> tuple[Result, bytes] | None:
        """Returns the result and output of the inactive run `run_id`, or None if it is not recorded.

        A run that started and has no stored result is reported as interrupted.
        """
        query = "SELECT started_at, result, output FROM runs WHERE id = ?"
        try:
            row = self._database.execute(query, (run_id,)).fetchone()
        except sqlite3.Error:  # Any other reason would fail an action that may have run.
            raise RequestError(Reason.UNAVAILABLE, "The record of runs can't be read.") from None
        if row is None:
            return None
        serialized_result, output = self._unsaved.get(run_id, row[1:])
        summary = "The executor stopped during the run, which may have had effects and is never run again."
        interrupted = Result(outcome=OUTCOME_INTERRUPTED, reason=Reason.CUT_OFF, summary=summary)
        result = Result.FromString(serialized_result) if serialized_result else interrupted
        result.started_at.FromNanoseconds(row[0])
        return result, output or b""

    def record_start(self, run_id: str) -> None:
        """Records `run_id` durably. If this raises, the run must not start."""
        try:
            with self._database:
                self._database.execute("INSERT INTO runs VALUES (?, ?, NULL, NULL)", (run_id, time.time_ns()))
        except sqlite3.Error:
            raise RequestError(
                Reason.STORAGE_FAILED, "The run can't be recorded, so nothing was done."
            ) from None

    def record_stale(self, run_id: str) -> Result:
        """Records `run_id` as stale, so that it never starts, even if a stalled replica requests it later."""
        stale = Result(outcome=OUTCOME_STALE)
        row = run_id, time.time_ns(), stale.SerializeToString()
        try:
            with self._database:
                self._database.execute("INSERT INTO runs VALUES (?, ?, ?, NULL)", row)
        except sqlite3.Error as error:
            log.warning("Could not store the stale result of a run: %s", error)
        return stale

    def record_result(self, run_id: str, result: Result, output: bytes) -> None:
        """Stores `result` and `output`, in memory if the write fails, and deletes output older than a day."""
        saved = result.SerializeToString(), output
        expire_output_sql = "UPDATE runs SET output = NULL WHERE output IS NOT NULL AND started_at < ?"
        try:
            with self._database:
                self._database.execute(expire_output_sql, (time.time_ns() - _OUTPUT_RETENTION_NANOSECONDS,))
                self._database.execute(
                    "UPDATE runs SET result = ?, output = ? WHERE id = ?", (*saved, run_id)
                )
        except sqlite3.Error as error:
            log.warning("Could not store a run's result, so it is only in memory: %s", error)
            self._unsaved[run_id] = saved

    def close(self) -> None:
        """Closes the database, which releases its lock."""
        self._database.close()
