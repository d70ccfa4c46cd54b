"""An Executor whose kinds are plain functions. It implements the executor contract on their behalf."""

import asyncio
import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from interlock.background_tasks import BackgroundTasks
from interlock.errors import Reason, RequestError, truncate_utf8
from interlock.executor.base import Executor
from interlock.executor.invoke import Call, FunctionOutcome, invoke_function
from interlock.executor.live_run import LiveRun
from interlock.executor.run_store import RunStore
from interlock.json_input import get_json_input
from interlock.v1 import executor_pb2 as pb
from interlock.v1.action_pb2 import FLAG_IRREVERSIBLE
from interlock.v1.registry_pb2 import Kind

_MAX_RECORDED_OUTPUT_BYTES = 2**20
_MAX_SUMMARY_BYTES = 4000
_STOP_SUMMARIES = {Reason.CANCELLED: "The run was cancelled", Reason.TIMED_OUT: "The run timed out"}


@dataclass(frozen=True)
class Handler:
    """A kind, with the functions that execute and preview it."""

    kind: Kind
    function: Callable[[Call], Any]
    preview: Callable[[dict[str, Any]], Any] | None
    irreversible: bool


class FunctionExecutor(Executor):
    """Runs `handlers` at most once for each run id.

    A function has `grace_seconds` to return after a stop request.
    """

    def __init__(
        self,
        family: str,
        version: str,
        handlers: Sequence[Handler],
        probe: Callable[[], Any] | None,
        run_store: RunStore,
        grace_seconds: float,
    ) -> None:
        self.family, self.version = family, version
        self.kinds = [handler.kind for handler in handlers]
        self.closing = False
        self.calls = BackgroundTasks()
        self._handlers = {handler.kind.name: handler for handler in handlers}
        self._probe = probe
        self._probe_task: asyncio.Task[FunctionOutcome] | None = None
        self._run_store = run_store
        self._grace_seconds = grace_seconds

    async def probe(self) -> pb.ProbeResponse:
        if self.closing:
            return pb.ProbeResponse(
                unmet_requirements=["The executor has been stopped."], guidance="Start it again."
            )
        if not self._probe:
            return pb.ProbeResponse()
        if (
            not self._probe_task or self._probe_task.done()
        ):  # Share the task, so a hung probe doesn't leak threads.
            self._probe_task = asyncio.create_task(invoke_function(self._probe))
        outcome = await asyncio.shield(self._probe_task)
        missing = outcome.value if outcome.failure is None else outcome.failure
        if missing is None or missing is True:
            return pb.ProbeResponse()
        unmet = truncate_utf8(str(missing or "Its probe failed."), _MAX_SUMMARY_BYTES)
        return pb.ProbeResponse(unmet_requirements=[unmet])

    async def plan(self, job: pb.Job) -> pb.Plan:
        handler, data = self._get_handler(job), get_json_input(job.proposal)
        text = _as_json(data)
        if handler.preview:
            outcome = await invoke_function(handler.preview, get_json_input(job.proposal))
            if outcome.failure is not None:
                reason = Reason.INVALID_REQUEST if outcome.deliberate else Reason.EXECUTOR_FAILED
                raise RequestError(reason, outcome.failure)
            text = str(outcome.value)
        digest_input = json.dumps(
            [self.family, handler.kind.name, self.version, handler.irreversible, data, text]
        )
        return pb.Plan(
            digest=hashlib.sha256(digest_input.encode()).hexdigest(),
            facts=pb.Facts(flags=[FLAG_IRREVERSIBLE] if handler.irreversible else []),
            preview=pb.Preview(text=text),
        )

    async def execute(self, run: LiveRun) -> pb.Result:
        request = run.request
        if recorded_run := self._run_store.find_run(request.run_id):
            result, recorded_output = recorded_run
            run.write(recorded_output)
            return result
        is_plan_current = (
            not run.stop_reason.done() and (await self.plan(request.job)).digest == request.digest
        )
        if not is_plan_current or self.closing or run.stop_reason.done():
            return self._run_store.record_stale(request.run_id)
        if request.offline:
            raise RequestError(
                Reason.PERMISSION_DENIED,
                "A rule forbids network access for this action, and an outside executor can't enforce that.",
            )
        self._run_store.record_start(request.run_id)
        output = _OutputRecorder(run)
        result = await self._run_handler(run, output)
        self._run_store.record_result(request.run_id, result, output.close())
        return result

    async def _run_handler(self, run: LiveRun, output: "_OutputRecorder") -> pb.Result:
        job = run.request.job
        handler = self._get_handler(job)
        call = Call(get_json_input(job.proposal), run.request.run_id, job, output.write)
        task = self.calls.start(invoke_function(handler.function, call))
        # The server also enforces the timeout, but it may be unavailable.
        timeout = handler.kind.timeout.ToTimedelta().total_seconds() or None
        futures: list[asyncio.Future[Any]] = [task, run.stop_reason]
        await asyncio.wait(futures, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        stop_reason = None
        if not task.done():
            stop_reason = run.stop_reason.result() if run.stop_reason.done() else Reason.TIMED_OUT
            call.stopping.set()
            task.cancel()
            await asyncio.wait([task], timeout=self._grace_seconds)
        outcome = task.result() if task.done() else None
        if outcome and outcome.value is not None:
            output.add(_as_bytes(outcome.value))
        return _to_result(outcome, stop_reason)

    def _get_handler(self, job: pb.Job) -> Handler:
        if job.proposal.kind not in self._handlers:
            raise RequestError(Reason.UNKNOWN_KIND, "This executor doesn't serve the kind.")
        return self._handlers[job.proposal.kind]


class _OutputRecorder:
    """Forwards a function's output to `run`, and buffers its head for the run store."""

    def __init__(self, run: LiveRun) -> None:
        self._run: LiveRun | None = run
        self._loop = asyncio.get_running_loop()
        self._head = bytearray()

    def write(self, data: str | bytes) -> None:
        """Appends `data` from any thread."""
        with suppress(RuntimeError):  # The event loop is closed.
            self._loop.call_soon_threadsafe(self.add, _as_bytes(data))

    def add(self, data: bytes) -> None:
        """Appends `data`. Call it only on the event loop's thread."""
        if self._run:
            self._run.write(data)
            self._head += data[: _MAX_RECORDED_OUTPUT_BYTES - len(self._head)]

    def close(self) -> bytes:
        """Discards all later output, and returns the buffered head."""
        self._run = None
        return bytes(self._head)


def _to_result(outcome: FunctionOutcome | None, stop_reason: Reason.ValueType | None) -> pb.Result:
    """Converts `outcome` to a Result. A function that returned has succeeded, even after a stop request."""
    if outcome and outcome.failure is None:
        return pb.Result(outcome=pb.OUTCOME_SUCCEEDED)
    if outcome and (outcome.deliberate or stop_reason is None):
        summary = truncate_utf8(outcome.failure or "", _MAX_SUMMARY_BYTES)
        summary += "" if outcome.deliberate else " It may have had effects."
        return pb.Result(
            outcome=pb.OUTCOME_FAILED, reason=stop_reason or Reason.EXECUTOR_FAILED, summary=summary
        )
    reason = stop_reason or Reason.CUT_OFF
    effects = "and may have had effects" if outcome else "but has not stopped, and may still have effects"
    summary = f"{_STOP_SUMMARIES.get(reason, 'The executor was asked to stop the run')}, {effects}."
    return pb.Result(outcome=pb.OUTCOME_INTERRUPTED, reason=reason, summary=summary)


def _as_json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, default=str, skipkeys=True)


def _as_bytes(value: object) -> bytes:
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    try:
        text = value if isinstance(value, str) else _as_json(value) + "\n"
    except (ValueError, RecursionError):  # The run succeeded, even if its value can't be serialized.
        text = repr(value)
    return text.encode(errors="replace")
