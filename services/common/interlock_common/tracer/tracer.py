"""Runs a program under the seccomp filter and handles the notifications of its process tree."""

import os
import select
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from interlock_common.tracer.call_handler import CallHandler
from interlock_common.tracer.close_watcher import CloseWatcher
from interlock_common.tracer.config import TracerConfig
from interlock_common.tracer.launcher import TracingUnavailableError, is_tracing_available, spawn_traced
from interlock_common.tracer.libc import create_timer, set_timer
from interlock_common.tracer.path_record import MIN_POLL_SECONDS
from interlock_common.tracer.recorder import Recorder
from interlock_common.tracer.seccomp import Listener
from interlock_common.tracer.trace import BlockedWrite, ImageFailure
from interlock_common.tracer.write_rules import WriteRules

__all__ = ["Tracer", "TracingUnavailableError", "is_tracing_available"]

_MAX_BATCH_SECONDS = 0.005
_LINGER_MILLISECONDS = 1  # A wait on the listener itself wakes faster than one in the owner's loop.


class Tracer:
    """Traces one process tree. The owner must be an ancestor of all its processes: a subreaper.

    `on_refusal` is called once for each spool, path and cause, before the refused call returns.
    `select_spool(thread_id, path)` returns a directory given to `open_spool`, or None for the current one.
    """

    def __init__(
        self,
        config: TracerConfig,
        on_refusal: Callable[[BlockedWrite | ImageFailure], None] | None = None,
        select_spool: Callable[[int, bytes], str | None] | None = None,
    ) -> None:
        if not hasattr(select, "epoll"):
            raise TracingUnavailableError(is_tracing_available())
        self._config = config
        self._select_spool = select_spool
        self._close_watcher = CloseWatcher(
            lambda descriptor: self._epoll.register(descriptor, select.EPOLLIN)
        )
        self._directory = config.spool_directory
        self._recorders = {self._directory: Recorder(config, self._close_watcher)}
        self._handler = CallHandler(config, self._recorders, self._select_recorder, on_refusal)
        self._listeners: dict[int, Listener] = {}
        self._listener_poll = select.poll()
        self._timer_fd = create_timer()
        self._epoll = select.epoll()
        self._epoll.register(self._timer_fd, select.EPOLLIN)

    def spawn(
        self,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        prepare_child: Callable[[], None] | None = None,
    ) -> int:
        """Forks, calls `prepare_child` (dup2, setpgid, chdir), and execs `arguments`. Returns the pid.

        Searches the PATH of `environment`, and resets SIGPIPE and SIGXFSZ. Raises OSError if exec
        fails, and TracingUnavailableError if the filter is refused.
        """
        pid, descriptor = spawn_traced(arguments, environment, prepare_child)
        self._handler.top_level_pid = pid
        self._listeners[descriptor] = Listener(descriptor)
        self._listener_poll.register(descriptor, select.POLLIN)
        self._epoll.register(descriptor, select.EPOLLIN)
        return pid

    def fileno(self) -> int:
        """Returns a descriptor that is readable when `handle_notifications` has work, timers included."""
        return self._epoll.fileno()

    def handle_notifications(self) -> None:
        """Handles a few milliseconds of pending work. Call it also while waiting for processes to exit."""
        deadline, timeout = time.monotonic() + _MAX_BATCH_SECONDS, 0
        while self._listeners and (events := self._listener_poll.poll(timeout)):
            for descriptor, event in events:
                listener = self._listeners[descriptor]
                if event & select.POLLIN:
                    if notification := listener.receive_notification():
                        self._handler.handle_call(listener, notification)
                elif event & select.POLLHUP:  # The last process under the filter has exited.
                    self._close_listener(descriptor)
            if time.monotonic() >= deadline:
                break
            timeout = _LINGER_MILLISECONDS
        self._settle_paths()

    def set_write_rules(self, write_rules: Any) -> None:
        """Replaces `TracerConfig.write_rules`."""
        self._handler.rules = WriteRules(write_rules or {})

    def has_records(self) -> bool:
        """Whether the current spool has a change or a refusal to report."""
        return self._recorders[self._directory].has_records()

    def rotate_spool(self, directory: str, byte_budget: int | None = None) -> None:
        """Finishes the current spool and continues in `directory`. Files open for writing carry over.

        A `byte_budget` of None means the configured one.
        """
        self.open_spool(directory, byte_budget, self._config.allow_missing_images)
        previous_directory, self._directory = self._directory, directory
        self.finish_spool(previous_directory)

    def open_spool(
        self, directory: str, byte_budget: int | None = None, allow_missing_images: bool = False
    ) -> None:
        """Starts an additional spool, which receives the writes that `select_spool` assigns to it."""
        config = self._config._replace(
            spool_directory=directory,
            byte_budget=self._config.byte_budget if byte_budget is None else byte_budget,
            allow_missing_images=allow_missing_images,
        )
        self._recorders[directory] = Recorder(config, self._close_watcher)

    def finish_spool(self, directory: str) -> None:
        """Finishes a spool of `open_spool`. Files open for writing carry over to the current spool."""
        self._handler.running_calls.wait_for_calls()
        self._recorders.pop(directory).finish(self._recorders[self._directory])
        self._settle_paths()

    def finish(self) -> None:
        """Finishes and syncs every spool. Intercepted calls of surviving processes then fail with ENOSYS."""
        if self._epoll.closed:
            return
        for descriptor in list(self._listeners):
            self._close_listener(descriptor)
        self._handler.running_calls.wait_for_calls()
        while self._recorders:
            self._recorders.popitem()[1].finish(None)
        self._close_watcher.close()
        os.close(self._timer_fd)
        self._epoll.close()

    def _select_recorder(self, thread_id: int, path: bytes) -> Recorder:
        directory = self._select_spool(thread_id, path) if self._select_spool else None
        return self._recorders.get(directory or self._directory) or self._recorders[self._directory]

    def _close_listener(self, descriptor: int) -> None:
        del self._listeners[descriptor]
        self._listener_poll.unregister(descriptor)
        self._epoll.unregister(descriptor)
        os.close(descriptor)

    def _settle_paths(self) -> None:
        """Records the after states of the writes that have ended, and sets the timer for the others."""
        running_calls = self._handler.running_calls
        running_calls.end_returned_calls()
        self._close_watcher.dispatch_events()
        delays = [MIN_POLL_SECONDS] if running_calls else []
        for recorder in self._recorders.values():
            if (poll_time := recorder.poll_open_files()) is not None:
                delays.append(poll_time - time.monotonic())
            recorder.try_flush()
        set_timer(self._timer_fd, min(delays, default=None))
