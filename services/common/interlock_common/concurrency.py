"""Runs blocking functions in threads, and cancels tasks safely."""

import asyncio
import os
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_Job = tuple[asyncio.Future[Any], Callable[..., Any], tuple[object, ...]]

_MAX_THREADS = 64


async def run_in_thread(function: Callable[..., T], *arguments: object) -> T:
    """Returns `function(*arguments)`, run in a thread. Cancelling the caller doesn't stop the function."""
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    _pool.submit_job((future, function, arguments))
    return await future


class _ThreadPool:
    """A pool of daemon threads.

    ThreadPoolExecutor joins its threads at interpreter exit, so a job that is blocked on a lock or on
    PostgreSQL would delay shutdown indefinitely. It also needs two futures a job, and an edit is four jobs.
    """

    def __init__(self) -> None:
        self._idle: list[SimpleQueue[_Job]] = []  # A stack, to reuse the thread with warm caches.
        self._backlog = deque[_Job]()
        self._thread_count = 0
        self._lock = threading.Lock()

    def submit_job(self, job: _Job) -> None:
        """Gives `job` to an idle or new thread, or queues it if all are busy."""
        with self._lock:
            if self._idle:
                self._idle.pop().put(job)
            elif self._thread_count < _MAX_THREADS:
                jobs = SimpleQueue[_Job]()
                threading.Thread(target=self._run_worker, args=(jobs,), daemon=True).start()
                jobs.put(job)
                self._thread_count += 1
            else:
                self._backlog.append(job)

    def _run_worker(self, jobs: SimpleQueue[_Job]) -> None:
        while True:
            self._run_job(jobs, *jobs.get())

    def _run_job(
        self,
        jobs: SimpleQueue[_Job],
        future: asyncio.Future[Any],
        function: Callable[..., Any],
        arguments: tuple[object, ...],
    ) -> None:
        try:
            set_outcome, value = future.set_result, function(*arguments)
        except BaseException as error:
            set_outcome, value = future.set_exception, error
        with self._lock:
            if self._backlog:
                jobs.put(self._backlog.popleft())
            else:
                self._idle.append(jobs)
        with suppress(RuntimeError):  # The loop has closed, so nothing awaits the future.
            future.get_loop().call_soon_threadsafe(lambda: future.cancelled() or set_outcome(value))


_pool = _ThreadPool()
os.register_at_fork(after_in_child=_pool.__init__)  # type: ignore[misc]


async def stop_task(task: asyncio.Task[Any]) -> None:
    """Cancels `task` and waits until it has ended."""
    task.cancel()
    await asyncio.wait([task])


async def run_uninterrupted(awaitable: Awaitable[T]) -> T:
    """Awaits its argument to completion even if cancelled, and only then raises CancelledError."""
    task = asyncio.ensure_future(awaitable)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise
