"""Tracks the calls that were allowed to continue, until they are known to have returned."""

import time

from interlock_common.tracer.caller import CallProgress
from interlock_common.tracer.path_record import PathRecord
from interlock_common.tracer.seccomp import Notification

_WAIT_TIMEOUT_SECONDS = 0.5
_WAIT_INTERVAL_SECONDS = 0.0002


class RunningCalls:
    """The running call of each thread, and the path records that wait for its return."""

    def __init__(self) -> None:
        self._calls: dict[int, tuple[CallProgress, list[PathRecord]]] = {}

    def __bool__(self) -> bool:
        return bool(self._calls)

    def add_call(self, notification: Notification, records: list[PathRecord]) -> None:
        """Adds a call, and ends the previous call of its thread."""
        self.end_call(notification.thread_id)
        if records:
            self._calls[notification.thread_id] = CallProgress(notification), records

    def get_records(self, thread_id: int) -> list[PathRecord]:
        """Returns the records of the last call of `thread_id`, if that has not been ended."""
        return self._calls[thread_id][1] if thread_id in self._calls else []

    def end_call(self, thread_id: int) -> None:
        """Ends the last call of `thread_id`, which the caller knows to have returned."""
        if call := self._calls.pop(thread_id, None):
            for record in call[1]:
                record.end_call()

    def end_returned_calls(self, path: bytes | None = None) -> None:
        """Ends the calls that have returned. With `path`, checks only the calls on that path."""
        for thread_id, (progress, records) in list(self._calls.items()):
            if (path is None or any(record.path == path for record in records)) and progress.has_returned():
                self.end_call(thread_id)

    def wait_for_calls(self, directory: bytes = b"") -> None:
        """Waits briefly until the calls on paths under `directory` have returned, and ends them."""
        deadline = time.monotonic() + _WAIT_TIMEOUT_SECONDS
        for thread_id, (_, records) in list(self._calls.items()):
            if any(record.path.startswith(directory + b"/") for record in records):
                self.wait_for_call(thread_id, deadline - time.monotonic())

    def wait_for_call(self, thread_id: int, timeout_seconds: float = _WAIT_TIMEOUT_SECONDS) -> None:
        """Waits up to `timeout_seconds` until the last call of `thread_id` has returned, and ends it."""
        deadline = time.monotonic() + timeout_seconds
        while call := self._calls.get(thread_id):
            if call[0].has_returned():
                self.end_call(thread_id)
            elif time.monotonic() >= deadline:
                return
            else:
                time.sleep(_WAIT_INTERVAL_SECONDS)
