"""At-most-once execution and capture, with a real database and injected RPC errors."""

import asyncio
from datetime import timedelta

from interlock.errors import Reason, RequestError
from interlock.executor import LiveRun
from interlock.rpc.channel import Channel
from interlock.v1 import executor_pb2 as pb
from interlock.v1.action_pb2 import FLAG_INTENT_BREACH, FLAG_UNCONFINED, TouchedPath
from interlock.v1.capture_pb2 import BeginCaptureResponse, EndCaptureResponse
from interlock_executors.runtime.capture_client import CaptureClient
from interlock_executors.runtime.run_once import AtMostOnceRunner, Work
from interlock_executors.runtime.run_store import MIGRATIONS, RunStore
from support.checks import assert_raises_reason
from support.postgres import sqlite_only
from support.tables import open_tables


class RunnerHarness(Channel):
    """Drives a runner, acts as its channel to file-mutation, and counts executions of the work."""

    def __init__(self, directory):
        self.database = open_tables(directory, "executors")
        self.database.apply_migrations("executors", MIGRATIONS)
        self.execution_count, self.ended_unobserved = 0, []
        self.begin_errors, self.end_errors = [], []
        self.backed_up = asyncio.Event()
        self.backed_up.set()
        self.restart_runner()

    def restart_runner(self):
        self.runner = AtMostOnceRunner(RunStore(self.database), CaptureClient(self))

    async def stream(self, path, request):
        if self.begin_errors:
            raise RequestError(self.begin_errors.pop(), "No.")
        yield BeginCaptureResponse(done=1, total=2000)
        await self.backed_up.wait()

    async def call(self, path, request, timeout=None):
        if self.end_errors:
            raise RequestError(self.end_errors.pop(), "No.")
        self.ended_unobserved.append(request.unobserved)
        facts = pb.Facts(paths=[TouchedPath(path="made")], flags=[FLAG_INTENT_BREACH], undoable=True)
        return EndCaptureResponse(facts=facts)

    async def execute_work(self, _byte_budget):
        self.execution_count += 1
        return pb.Result(outcome=pb.OUTCOME_FAILED, reason=Reason.EXIT_CODE, exit_code=3)

    def execute(self, work=None):
        async def prepare_work():
            return Work(work or self.execute_work, captured=True, timeout=timedelta(minutes=1))

        planned_facts = pb.Facts(kinds=["run"], flags=[FLAG_UNCONFINED], commands=[{"words": ["make"]}])
        self.run = LiveRun(pb.ExecuteRequest(run_id="r", facts=planned_facts), 1024)
        return asyncio.create_task(self.runner.execute_once(self.run, prepare_work))


async def test_execute_finished_run_returns_stored_result_with_merged_facts(tmp_path):
    harness = RunnerHarness(tmp_path)
    first = await harness.execute()
    harness.restart_runner()
    repeated = await harness.execute()
    assert (harness.execution_count, repeated.exit_code, repeated.facts) == (1, 3, first.facts)
    assert (first.facts.kinds, first.facts.flags) == (["run"], [FLAG_UNCONFINED, FLAG_INTENT_BREACH])
    assert (first.facts.commands[0].words, first.facts.paths[0].path) == (["make"], "made")


async def test_execute_after_end_capture_errors_returns_original_result(tmp_path):
    harness = RunnerHarness(tmp_path)
    harness.end_errors = [Reason.STORAGE_FAILED, Reason.UNAVAILABLE]
    for _ in range(2):
        with assert_raises_reason("UNAVAILABLE"):
            await harness.execute()
        harness.restart_runner()
    result = await harness.execute()
    assert (harness.execution_count, result.exit_code, harness.ended_unobserved) == (1, 3, [True])


@sqlite_only
async def test_execute_with_unwritable_database_keeps_result_in_memory(tmp_path):
    harness = RunnerHarness(tmp_path)

    async def simulate_full_disk(_byte_budget):
        await harness.database.write(
            lambda tx: tx.execute(
                "CREATE TRIGGER full BEFORE UPDATE ON executor_runs BEGIN DELETE FROM absent; END"
            )
        )
        return await harness.execute_work(0)

    assert (await harness.execute(simulate_full_disk)).exit_code == 3
    assert ((await harness.execute()).exit_code, harness.execution_count) == (3, 1)
    harness.restart_runner()
    assert ((await harness.execute()).outcome, harness.execution_count) == (pb.OUTCOME_INTERRUPTED, 1)


async def test_execute_with_lost_capture_returns_result_as_not_undoable(tmp_path):
    harness = RunnerHarness(tmp_path)
    harness.end_errors = [Reason.UNKNOWN_WORKSPACE]
    result = await harness.execute()
    assert (result.exit_code, result.facts.undoable) == (3, False)


async def test_execute_with_failed_backup_does_not_run(tmp_path):
    harness = RunnerHarness(tmp_path)
    harness.begin_errors = [Reason.STORAGE_FAILED, Reason.UNAVAILABLE]
    assert ((await harness.execute()).reason, harness.execution_count) == (Reason.STORAGE_FAILED, 0)


async def test_execute_during_backup_reports_progress_and_can_be_cancelled(tmp_path):
    harness = RunnerHarness(tmp_path)
    harness.backed_up.clear()
    task = harness.execute()
    update = (await anext(harness.run.stream_responses(0))).output
    assert ("2,000" in update.progress, update.data) == (True, b"")
    harness.run.stop_reason.set_result(Reason.CANCELLED)
    assert ((await task).reason, harness.execution_count) == (Reason.CANCELLED, 0)


async def test_execute_with_exception_in_work_ends_capture(tmp_path):
    async def raise_error(_byte_budget):
        raise RuntimeError

    harness = RunnerHarness(tmp_path)
    result = await harness.execute(raise_error)
    assert (result.reason, result.facts.undoable, harness.ended_unobserved) == (
        Reason.EXECUTOR_FAILED,
        True,
        [False],
    )


async def test_execute_stopped_before_start_is_stale(tmp_path):
    harness = RunnerHarness(tmp_path)
    task = harness.execute()
    harness.run.stop_reason.set_result(Reason.CANCELLED)
    assert ((await task).outcome, harness.execution_count) == (pb.OUTCOME_STALE, 0)
