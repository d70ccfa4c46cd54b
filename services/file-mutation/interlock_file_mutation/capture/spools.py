"""The tracers' spools in the home: reads them, and deletes those that are journaled."""

import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

from interlock.errors import Reason, RequestError
from interlock.v1.capture_pb2 import BeginCaptureRequest
from interlock_common.database import Database
from interlock_common.tracer.spool import RECORDS_FILE, read_spool
from interlock_common.tracer.trace import Trace
from interlock_file_mutation.journal import traced_runs

_SPOOL_ID = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9_.-]{0,199}")
# A spool without a capture whose last record is older than this is ignored: its tracer may be dead.
_MAX_UNCLAIMED_AGE_SECONDS = 3600


def get_spool_id(request: BeginCaptureRequest) -> str:
    """Returns the name of the spool of `request`. Raises INVALID_REQUEST unless it is a plain file name."""
    if not _SPOOL_ID.fullmatch(spool_id := request.spool_id or request.run_id):
        message = "`spool_id` must have 1 to 200 letters, digits, `-`, `_` or `.`, and not start with `.`."
        raise RequestError(Reason.INVALID_REQUEST, message)
    return spool_id


class SpoolStore:
    """Accesses the spools in `directory`. Methods block, and are thread-safe."""

    def __init__(self, directory: Path, database: Database) -> None:
        self.directory = directory
        self._database = database
        self._cached_traces: dict[str, tuple[int, Trace]] = {}  # By spool id, with the record file's size.

    def read_trace(self, spool_id: str) -> Trace:
        """Returns the trace in `spool_id`, which is empty if that spool is missing or already journaled."""
        with self._database.open_snapshot() as tx:
            if traced_runs.find_journaled_spools(tx, [spool_id]):
                return Trace()
        return read_spool(self.directory / spool_id)

    def read_pending_traces(self, excluded_id: str = "") -> dict[str, Trace]:
        """Returns the traces that are not journaled yet, by spool id, except `excluded_id`."""
        if not (spool_ids := self._list_spool_ids() - {excluded_id}):
            self._cached_traces = {}
            return {}
        with self._database.open_snapshot() as tx:
            spool_ids -= traced_runs.find_journaled_spools(tx, spool_ids)
            claimed_ids = {get_spool_id(request) for request in traced_runs.list_open_requests(tx)}
        traces = {}
        for spool_id in spool_ids:
            with suppress(FileNotFoundError, NotADirectoryError):
                status = os.stat(self.directory / spool_id / RECORDS_FILE)
                if spool_id in claimed_ids or time.time() - status.st_mtime < _MAX_UNCLAIMED_AGE_SECONDS:
                    cached = self._cached_traces.get(spool_id)
                    if not (cached and cached[0] == status.st_size):
                        cached = status.st_size, read_spool(self.directory / spool_id)
                    traces[spool_id] = cached
        self._cached_traces = traces
        return {spool_id: trace for spool_id, (_, trace) in traces.items()}

    def delete_journaled(self) -> None:
        """Deletes the spools whose images are durable as blobs."""
        if spool_ids := self._list_spool_ids():
            with self._database.open_snapshot() as tx:
                journaled_ids = traced_runs.find_journaled_spools(tx, spool_ids)
            for spool_id in journaled_ids:
                shutil.rmtree(self.directory / spool_id, ignore_errors=True)

    def _list_spool_ids(self) -> set[str]:
        try:
            return set(filter(_SPOOL_ID.fullmatch, os.listdir(self.directory)))
        except FileNotFoundError:
            return set()
