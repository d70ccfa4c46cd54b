"""The spool, session and stored size of each traced journal entry.

A session is running if it has an open traced capture, or made the latest traced change within the last hour.
The quota evicts no traced backup of a running session.
"""

import time
from collections.abc import Iterable

from interlock.v1.capture_pb2 import BeginCaptureRequest
from interlock.v1.executor_pb2 import Job
from interlock_common.database import Transaction

_MAX_IDLE_NS = 3600 * 10**9


def insert_run(tx: Transaction, position: int, spool_id: str, job: Job, stored_bytes: int) -> None:
    """Records that the entry at `position` journaled `spool_id` and added `stored_bytes` to the backups."""
    row = position, spool_id, _get_session_key(job), stored_bytes
    tx.execute("INSERT INTO traced_runs VALUES (?, ?, ?, ?)", *row)


def find_journaled_spools(tx: Transaction, spool_ids: Iterable[str]) -> set[str]:
    """Returns the `spool_ids` that have a journal entry."""
    query = "SELECT spool_id FROM traced_runs WHERE spool_id IN ({})"
    return {spool_id for (spool_id,) in tx.fetch_all_in_batches(query, spool_ids)}


def list_open_requests(tx: Transaction) -> list[BeginCaptureRequest]:
    """Returns the requests of the open traced captures of all workspaces."""
    requests = (
        BeginCaptureRequest.FromString(row[0]) for row in tx.fetch_all("SELECT request FROM captures")
    )
    return [request for request in requests if request.traced]


def get_protected_sizes(tx: Transaction, beginning_job: Job | None = None) -> dict[int, int]:
    """Maps the position of each traced backup of a running session to its stored size.

    The session of `beginning_job` is about to make the latest change.
    """
    session_keys = {_get_session_key(request.job) for request in list_open_requests(tx)}
    tables = "traced_runs JOIN journal USING (position)"
    if beginning_job:
        session_keys.add(_get_session_key(beginning_job))
    else:
        query = (
            f"SELECT session_key, started_at FROM {tables} WHERE backup > 0 ORDER BY position DESC LIMIT 1"
        )
        session_keys.update(key for key, at in tx.fetch_all(query) if time.time_ns() - at < _MAX_IDLE_NS)
    query = f"SELECT position, stored_bytes FROM {tables} WHERE backup > 0 AND session_key IN ({{}})"
    return {row[0]: row[1] for row in tx.fetch_all_in_batches(query, session_keys - {""})}


def _get_session_key(job: Job) -> str:
    return f"{job.requester.name}/{job.proposal.session}" if job.proposal.session else ""
