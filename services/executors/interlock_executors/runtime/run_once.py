"""Executes each run at most once, inside a capture if it can modify files."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta

from interlock.errors import Reason
from interlock.executor import LiveRun
from interlock.executor.servicer import to_failed_result
from interlock.rpc.server import to_public_error
from interlock.v1 import executor_pb2 as pb
from interlock.v1.action_pb2 import FLAG_IRREVERSIBLE
from interlock.v1.capture_pb2 import BeginCaptureRequest, EndCaptureRequest
from interlock_common.service.delegated_runs import merge_captured_facts
from interlock_executors.runtime.capture_client import CaptureClient
from interlock_executors.runtime.run_store import RunStore

# Added to Plan.timeout, which starts at approval and so includes the workspace's first backup.
BACKUP_TIMEOUT_MARGIN = timedelta(hours=1)

_STOP_SUMMARIES = {
    Reason.CANCELLED: "It was cancelled",
    Reason.TIMED_OUT: "It ran out of time",
    Reason.CUT_OFF: "Interlock stopped",
}


@dataclass(frozen=True)
class Work:
    """A prepared run. `perform` must enforce `timeout` and observe the run's `stop_reason`.

    If `traced`, `perform` must run its programs under the tracer, whose byte budget is its argument.
    """

    perform: Callable[[int], Awaitable[pb.Result]]
    captured: bool
    timeout: timedelta
    traced: bool = False
    also_scan: bool = False


class AtMostOnceRunner:
    """Records each run before it starts, so that a repeated Execute returns the stored result."""

    def __init__(self, store: RunStore, captures: CaptureClient) -> None:
        self._store = store
        self._captures = captures

    async def execute_once(self, run: LiveRun, prepare: Callable[[], Awaitable[Work | None]]) -> pb.Result:
        """Implements `Executor.execute` for `run`.

        `prepare` is called only if the run has never started. It must have no side effects, and returns None
        if the approved plan is stale.
        """
        run_id = run.request.run_id
        if stored_run := await self._store.find_run(run_id):
            # If the capture is still open, it may include files saved after the work finished.
            return await self._attach_facts(run, stored_run.result, stored_run.captured, unobserved=True)
        work = None if run.stop_reason.done() else await prepare()
        if work is None:
            return pb.Result(outcome=pb.OUTCOME_STALE)
        await self._store.record_start(run_id, captured=work.captured)
        result = await self._perform_work(run, work)
        await self._store.record_result(run_id, result)
        return await self._attach_facts(run, result, work.captured, unobserved=False)

    async def _perform_work(self, run: LiveRun, work: Work) -> pb.Result:
        try:
            byte_budget = 0
            if work.captured:
                request = BeginCaptureRequest(
                    run_id=run.request.run_id,
                    job=run.request.job,
                    traced=work.traced,
                    also_scan=work.also_scan,
                )
                request.limit.FromTimedelta(work.timeout + BACKUP_TIMEOUT_MARGIN)
                byte_budget = await self._captures.open_capture(run, request)
            if run.stop_reason.done():
                return build_stopped_result(run.stop_reason.result(), "before anything ran")
            return await work.perform(byte_budget)
        except Exception as error:  # The capture must still be ended.
            return to_failed_result(to_public_error(error))

    async def _attach_facts(
        self, run: LiveRun, result: pb.Result, captured: bool, *, unobserved: bool
    ) -> pb.Result:
        planned_facts, facts = run.request.facts, result.facts
        facts.CopyFrom(planned_facts)
        facts.undoable = False
        if captured:
            capture = await self._captures.end_capture(
                EndCaptureRequest(
                    run_id=run.request.run_id,
                    unobserved=unobserved,
                    irreversible=FLAG_IRREVERSIBLE in planned_facts.flags,
                )
            )
            facts.CopyFrom(merge_captured_facts(planned_facts, capture.facts))
            result.summary = f"{result.summary} {capture.summary}".strip()
        return result


def build_stopped_result(reason: Reason.ValueType, phase: str) -> pb.Result:
    """Returns the result of work stopped for `reason`. `phase` completes the summary's sentence."""
    outcome = pb.OUTCOME_INTERRUPTED if reason == Reason.CUT_OFF else pb.OUTCOME_FAILED
    return pb.Result(
        outcome=outcome, reason=reason, summary=f"{_STOP_SUMMARIES.get(reason, 'It ended')} {phase}."
    )
