"""Implements ExecutorService for any number of executors."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncGenerator, Iterable
from typing import NamedTuple

from google.protobuf.timestamp_pb2 import Timestamp

from interlock.background_tasks import BackgroundTasks
from interlock.errors import InterlockError, Reason, RequestError
from interlock.executor.base import Executor
from interlock.executor.live_run import LiveRun
from interlock.rpc.channel import open_stream
from interlock.rpc.server import to_public_error
from interlock.v1 import executor_pb2 as pb
from interlock.v1.identity_pb2 import Identity

_CallKey = tuple[str, bool]  # The run id, and whether this is the second call of a delegated run.
_MAX_CACHED_BYTES = 32 * 2**20
_ENTRY_OVERHEAD_BYTES = 2048


class _FinishedRun(NamedTuple):
    """A cached run, and its estimated size in bytes."""

    run: LiveRun
    size: int


class ExecutorServicer:
    """Dispatches to `executors` by family.

    Every replica that attaches to a run gets the same output and result.
    """

    def __init__(self, executors: Iterable[Executor], output_bytes: int, *, replicas: bool = True) -> None:
        """Without `replicas`, no caller can attach late, so finished runs are not cached."""
        self._replicas = replicas
        self._executors = {executor.family: executor for executor in executors}
        self._output_bytes = output_bytes
        self._runs: dict[_CallKey, LiveRun] = {}
        self._finished_runs: OrderedDict[_CallKey, _FinishedRun] = OrderedDict()
        self._finished_bytes = 0
        self._tasks = BackgroundTasks()

    async def Probe(self, request: pb.ProbeRequest, caller: Identity) -> pb.ProbeResponse:
        """Returns the readiness of the executor of `request.family`."""
        return await self._get_executor(request.family).probe()

    async def Plan(self, request: pb.PlanRequest, caller: Identity) -> pb.PlanResponse:
        """Returns the plan for `request.job`."""
        return pb.PlanResponse(plan=await self._get_executor(request.job.proposal.family).plan(request.job))

    async def Execute(
        self, request: pb.ExecuteRequest, caller: Identity
    ) -> AsyncGenerator[pb.ExecuteResponse, None]:
        """Starts the run or attaches to it, and yields its output and then its result."""
        call_key = _get_call_key(request)
        run = self._runs.get(call_key) or (
            self._finished_runs[call_key].run if call_key in self._finished_runs else None
        )
        if run is None or isinstance(run.result, InterlockError):
            run = self._start_run(request, earlier=run)
        if request.stop_reason:
            _request_stop(run, request.stop_reason)
        try:
            async with open_stream(run.stream_responses(request.output_offset)) as responses:
                async for response in responses:
                    if response.HasField("result"):
                        self._mark_finished(run)
                    yield response
        except InterlockError:
            self._mark_finished(run)
            raise

    async def Cancel(self, request: pb.CancelRequest, caller: Identity) -> pb.CancelResponse:
        """Asks the run `request.run_id` to stop, if it is active."""
        for reported in (False, True):
            if run := self._runs.get((request.run_id, reported)):
                _request_stop(run, request.reason or Reason.CANCELLED)
        return pb.CancelResponse()

    async def drain_runs(self) -> None:
        """Asks every run to stop, and waits until each has a result."""
        for run in self._runs.values():
            _request_stop(run, Reason.CUT_OFF)
        await self._tasks.wait()

    def _get_executor(self, family: str) -> Executor:
        if family not in self._executors:
            raise RequestError(Reason.UNKNOWN_KIND, "This executor doesn't serve the family.")
        return self._executors[family]

    def _start_run(self, request: pb.ExecuteRequest, earlier: LiveRun | None) -> LiveRun:
        executor = self._get_executor(request.job.proposal.family)
        run = self._runs[_get_call_key(request)] = LiveRun(request, self._output_bytes)
        self._tasks.start(_execute_run(executor, run, earlier))  # It outlives the stream.
        return run

    def _mark_finished(self, run: LiveRun) -> None:
        """Moves `run` to the cache of finished runs, as a replica may crash before storing the result."""
        call_key = _get_call_key(run.request)
        if self._runs.get(call_key) is not run:  # A slow reader must not remove a later call's run.
            return
        del self._runs[call_key]
        if not self._replicas:
            return
        if replaced := self._finished_runs.pop(call_key, None):
            self._finished_bytes -= replaced.size
        result = run.result
        if (
            not run.buffered_bytes
            and isinstance(result, pb.Result)
            and result.outcome == pb.OUTCOME_SUCCEEDED
        ):
            return  # The executor's own record has the complete result.
        while self._finished_bytes > _MAX_CACHED_BYTES:
            _, oldest = self._finished_runs.popitem(last=False)
            self._finished_bytes -= oldest.size
        size = (
            _ENTRY_OVERHEAD_BYTES
            + run.buffered_bytes
            + (result.ByteSize() if isinstance(result, pb.Result) else 0)
        )
        run.request = pb.ExecuteRequest()  # The request may contain entire files.
        self._finished_runs[call_key] = _FinishedRun(run, size)
        self._finished_bytes += size


def _get_call_key(request: pb.ExecuteRequest) -> _CallKey:
    return request.run_id, request.HasField("report")


async def _execute_run(executor: Executor, run: LiveRun, earlier: LiveRun | None) -> None:
    result = await _compute_result(executor, run)
    if earlier:
        run.inherit_output(earlier)
    run.set_result(result)


async def _compute_result(executor: Executor, run: LiveRun) -> pb.Result | InterlockError:
    started = Timestamp()
    started.GetCurrentTime()
    try:
        result = await executor.execute(run)
        if not result.HasField("started_at"):
            result.started_at.CopyFrom(started)
    except asyncio.CancelledError:  # Possibly from a task that it awaited. The caller still needs a result.
        return pb.Result(outcome=pb.OUTCOME_INTERRUPTED, reason=Reason.CUT_OFF, started_at=started)
    except Exception as exception:
        error = to_public_error(exception)
        if error.has_reason(Reason.UNAVAILABLE):
            return error
        result = to_failed_result(error)
        result.started_at.CopyFrom(started)
    return result


def to_failed_result(error: InterlockError) -> pb.Result:
    """Returns the FAILED result for a run that raised `error`."""
    known = error.reason in Reason.DESCRIPTOR.values_by_name and not error.has_reason(Reason.INTERNAL)
    reason = Reason.Value(error.reason) if known else Reason.EXECUTOR_FAILED
    return pb.Result(outcome=pb.OUTCOME_FAILED, reason=reason, summary=error.message)


def _request_stop(run: LiveRun, reason: Reason.ValueType) -> None:
    if not run.stop_reason.done():
        run.stop_reason.set_result(reason)
