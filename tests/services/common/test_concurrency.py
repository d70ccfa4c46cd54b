"""The thread pool behind `run_in_thread`."""

import asyncio
import threading

import pytest

from interlock_common.concurrency import run_in_thread


async def test_run_in_thread_returns_results_and_raises_errors():
    assert await run_in_thread(divmod, 7, 2) == (3, 1)
    with pytest.raises(ZeroDivisionError):
        await run_in_thread(divmod, 7, 0)


async def test_run_in_thread_blocked_job_does_not_delay_others():
    barrier = threading.Barrier(20, timeout=30)
    arrivals = await asyncio.gather(*(run_in_thread(barrier.wait) for _ in range(20)))
    assert sorted(arrivals) == list(range(20))


async def test_run_in_thread_more_jobs_than_threads_all_finish():
    release = threading.Event()
    jobs = asyncio.gather(*(run_in_thread(lambda n: release.wait() and n, n) for n in range(300)))
    await asyncio.sleep(0)
    release.set()
    assert await jobs == list(range(300))


async def test_run_in_thread_job_continues_after_cancellation():
    release, done = threading.Event(), threading.Event()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(run_in_thread(lambda: release.wait() and done.set()), 0.01)
    release.set()
    assert await run_in_thread(done.wait, 30)
