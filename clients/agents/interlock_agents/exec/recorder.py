"""The thread that hands a supervisor's finished spools to the server, in order."""

import queue
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from interlock.errors import InterlockError, Reason
from interlock_agents.exec.bursts import record_burst
from interlock_agents.exec.manifest import Manifest
from interlock_agents.exec.server import ServerClient

_RETRY_INTERVAL_SECONDS = 0.25
_MAX_RETRY_INTERVAL_SECONDS = 60  # After a refusal, since each attempt may leave a failed action.
_HOOK_TIMEOUT_SECONDS = 60


class Recorder:
    """Records spools one at a time, and retries each until the server accepts it."""

    def __init__(self, client: ServerClient, manifest: Manifest) -> None:
        self._client = client
        self._manifest = manifest
        self._tasks: queue.Queue[Callable[[], None]] = queue.Queue()
        self.error: InterlockError | None = None  # Why the oldest spool is not recorded yet.
        threading.Thread(target=self._run_tasks, daemon=True).start()

    @property
    def is_idle(self) -> bool:
        """Whether every submitted spool is recorded."""
        return not self._tasks.unfinished_tasks

    def submit_spool(self, spool: Path) -> None:
        """Queues `spool` to be recorded as a burst."""
        self._tasks.put(partial(self._record_spool, spool))

    def submit_tool_call(self, spool: Path, connection: socket.socket) -> None:
        """Queues `spool` for the hook at `connection`. It is a burst unless the hook's action takes it."""
        self._tasks.put(partial(_offer_spool, spool, connection))
        self.submit_spool(spool)

    def submit_callback(self, callback: Callable[[], None]) -> None:
        """Calls `callback` in the recorder's thread, once the spools submitted so far are recorded."""
        self._tasks.put(callback)

    def _run_tasks(self) -> None:
        while True:
            self._tasks.get()()
            self._tasks.task_done()

    def _record_spool(self, spool: Path) -> None:
        retry_interval = _RETRY_INTERVAL_SECONDS
        while True:
            try:
                record_burst(self._client, self._manifest, spool)
            except InterlockError as error:
                self.error = error
            except OSError as error:
                self.error = InterlockError("STORAGE_FAILED", f"A spool can't be read: {error.strerror}.")
            else:
                self.error = None
                return
            if not self.error.has_reason(Reason.UNAVAILABLE):
                retry_interval = min(retry_interval * 4, _MAX_RETRY_INTERVAL_SECONDS)
            time.sleep(retry_interval)


def _offer_spool(spool: Path, connection: socket.socket) -> None:
    """Sends the name of `spool`, and waits until the hook has ended its action and closed `connection`."""
    with connection, suppress(OSError):
        connection.settimeout(_HOOK_TIMEOUT_SECONDS)
        connection.send(spool.name.encode())
        connection.recv(1)
