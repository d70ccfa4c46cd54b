"""An executor gives every supervisor of a run the same result, however late it attaches."""

import pytest

from interlock.errors import Reason, RequestError
from interlock.executor import Executor
from interlock.executor.functions import FunctionExecutor
from interlock.executor.run_store import RunStore
from interlock.executor.servicer import ExecutorServicer
from interlock.v1 import executor_pb2 as pb
from interlock.v1.identity_pb2 import Identity
from interlock_common.database import open_database
from interlock_common.service.deduplicating_executor import DeduplicatingExecutor
from support.checks import assert_raises_reason

SUCCEEDED = pb.Result(outcome=pb.OUTCOME_SUCCEEDED)


class SequenceExecutor(Executor):
    """Each call writes the next output, and returns or raises the next result."""

    family, version, kinds = "", "1", ()

    def __init__(self, *steps):
        self.steps = list(steps)

    async def plan(self, job):
        return pb.Plan()

    async def execute(self, run):
        output, result = self.steps.pop(0)
        run.write(output)
        if isinstance(result, Exception):
            raise result
        return result


async def execute_run(servicer, **request):
    request = pb.ExecuteRequest(**{"run_id": "a.1"} | request)
    responses = [response async for response in servicer.Execute(request, Identity())]
    return b"".join(response.output.data for response in responses), responses[-1].result.outcome


async def test_repeated_execute_returns_output_from_offset():
    servicer = ExecutorServicer([SequenceExecutor((b"one two", SUCCEEDED))], 1000)
    assert await execute_run(servicer) == (b"one two", pb.OUTCOME_SUCCEEDED)
    assert await execute_run(servicer, output_offset=4) == (b"two", pb.OUTCOME_SUCCEEDED)


async def test_execute_without_replicas_discards_sent_output():
    servicer = ExecutorServicer(
        [SequenceExecutor((b"said", SUCCEEDED), (b"", SUCCEEDED))], 1000, replicas=False
    )
    assert [(await execute_run(servicer))[0] for _ in range(2)] == [b"said", b""]


async def test_output_is_retained_after_unavailable_error():
    executor = SequenceExecutor((b"said", RequestError(Reason.UNAVAILABLE, "Away.")), (b"", SUCCEEDED))
    servicer = ExecutorServicer([executor], 1000)
    with assert_raises_reason("UNAVAILABLE"):
        await execute_run(servicer)
    assert await execute_run(servicer) == (b"said", pb.OUTCOME_SUCCEEDED)


async def test_oldest_output_is_evicted_first():
    servicer = ExecutorServicer([SequenceExecutor(*[(bytes(2**24), SUCCEEDED)] * 3, (b"", SUCCEEDED))], 2**24)
    sizes = [len((await execute_run(servicer, run_id=id))[0]) for id in "abcba"]
    assert sizes == [2**24] * 4 + [0]


@pytest.mark.parametrize(
    ("result", "outcome"),
    [
        (pb.Result(outcome=pb.OUTCOME_STALE), pb.OUTCOME_STALE),
        (pb.Result(outcome=pb.OUTCOME_BEGUN), pb.OUTCOME_BEGUN),
        (RequestError(Reason.STORAGE_FAILED, "Full."), pb.OUTCOME_FAILED),
    ],
)
async def test_built_in_executor_returns_cached_result_after_restart(tmp_path, result, outcome):
    database, executor = (
        open_database(tmp_path, None, "runs"),
        SequenceExecutor((b"", result), (b"", SUCCEEDED)),
    )
    for _ in range(2):
        servicer = ExecutorServicer([DeduplicatingExecutor(executor, database)], 1000)
        assert await execute_run(servicer) == (b"", outcome)
    assert await execute_run(servicer, report={}) == (b"", pb.OUTCOME_SUCCEEDED)
    database.close()


async def test_cached_result_is_deleted_after_30_days(tmp_path, postgres):
    database = open_database(tmp_path, postgres.create_database(), "runs")
    executor = SequenceExecutor(*[(b"", pb.Result(outcome=pb.OUTCOME_STALE))] * 3)
    servicer = ExecutorServicer([DeduplicatingExecutor(executor, database)], 1000)
    for run_id, days in (("old", 31), ("recent", 29), ("new", 0)):
        await execute_run(servicer, run_id=run_id)
        aging = "UPDATE answers SET given_at = given_at - ? WHERE run_id = ?", days * 86_400 * 10**9, run_id
        await database.write(lambda tx, aging=aging: tx.execute(*aging))
    remaining_rows = await database.read(
        lambda tx: tx.fetch_all("SELECT run_id FROM answers ORDER BY given_at")
    )
    assert [run_id for (run_id,) in remaining_rows] == ["recent", "new"]
    database.close()


async def test_outside_executor_never_starts_declined_run(tmp_path):
    for stop_reason in (Reason.CANCELLED, Reason.REASON_UNSPECIFIED):
        run_store = RunStore(tmp_path / "ledger")
        servicer = ExecutorServicer([FunctionExecutor("", "1", [], None, run_store, 0)], 1000)
        assert await execute_run(servicer, stop_reason=stop_reason) == (b"", pb.OUTCOME_STALE)
        run_store.close()
