"""The executor's side of an action that an agent performs itself: check, capture and compare."""

import re
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import PurePosixPath
from typing import Protocol

from interlock.errors import Reason, RequestError, format_truncated_list
from interlock.executor import LiveRun
from interlock.v1 import executor_pb2 as pb
from interlock.v1.action_pb2 import EFFECT_READ, FLAG_DIFFERS_FROM_PREVIEW, FLAG_IRREVERSIBLE
from interlock.v1.capture_pb2 import BeginCaptureRequest, EndCaptureRequest, EndCaptureResponse

BACKGROUND_TIMEOUT = timedelta(hours=8)  # For a background task whose agent never reports the turn's end.
_MAX_REPORT_DELAY_NS = 5 * 10**9  # After a longer delay, anyone may have saved a file since the report.
_CAPTURE_TIMEOUT_MARGIN = timedelta(minutes=5)  # guarded-action ends the run first, unless it is down.
_EXEC_SPOOL_ID = re.compile(r"exec-[0-9a-f]{1,32}-[0-9]{1,12}")


class CaptureBackend(Protocol):
    """The capture RPCs of file-mutation, called directly or through a channel."""

    async def begin_capture(self, run: LiveRun, request: BeginCaptureRequest) -> None:
        """Records the state of the requested paths before `run`. Idempotent."""

    async def end_capture(self, request: EndCaptureRequest) -> EndCaptureResponse:
        """Returns the changes since `begin_capture`. Idempotent."""


@dataclass(frozen=True)
class CaptureScope:
    """The paths to capture for a delegated run."""

    paths: Sequence[str] = ()
    whole_workspace: bool = False
    expects_report: bool = True  # If False, the run ends as soon as it starts.


def mark_delegated(plan: pb.Plan) -> pb.Plan:
    """Marks `plan` as delegated, in place, and returns it."""
    plan.delegated, plan.divisible, plan.background = True, False, False
    plan.timeout.FromSeconds(0)  # Interlock can't stop an agent's tool.
    plan.preview.notes.insert(0, "The agent performs this itself.")
    return plan


def plan_burst(job: pb.Job) -> pb.Plan:
    """Returns the plan that records `job.proposal.burst`. Raises INVALID_REQUEST for an invalid spool id."""
    spool_id = job.proposal.burst.spool_id
    if not _EXEC_SPOOL_ID.fullmatch(spool_id):
        raise RequestError(Reason.INVALID_REQUEST, "`burst.spool_id` must have the form exec-HEX-NUMBER.")
    preview = pb.Preview(notes=["The agent's processes made these changes under `interlock exec`."])
    plan = pb.Plan(digest=spool_id, facts=pb.Facts(kinds=["run"], undoable=True), preview=preview)
    plan.timeout.FromSeconds(0)  # A timeout would leave the writes unrecorded.
    return plan


class DelegatedRuns:
    """Runs delegated actions. Stateless, since beginning and ending a capture are idempotent."""

    def __init__(self, captures: CaptureBackend, limit: timedelta) -> None:
        self._captures = captures
        self._limit = limit

    async def execute(
        self, run: LiveRun, check: Callable[[], Awaitable[CaptureScope | None]], *, previews_changes: bool
    ) -> pb.Result:
        """Implements `Executor.execute`. `check` returns None if the approved plan is stale."""
        is_traced = run.request.job.proposal.traced
        if run.request.HasField("report"):
            return await (self._end_traced_run if is_traced else self._end_run)(run, previews_changes)
        scope = None if run.stop_reason.done() else await check()
        if scope and (scope.whole_workspace or scope.paths) and not is_traced:
            request = BeginCaptureRequest(run_id=run.request.run_id, job=run.request.job, paths=scope.paths)
            is_command = run.request.job.proposal.HasField("command")  # It may move to the background.
            timeout = max(self._limit, BACKGROUND_TIMEOUT) if is_command else self._limit
            request.limit.FromTimedelta(timeout + _CAPTURE_TIMEOUT_MARGIN)
            await self._captures.begin_capture(run, request)
        if scope is None or run.stop_reason.done():
            # An interrupted call may have left a capture open.
            await self._captures.end_capture(EndCaptureRequest(run_id=run.request.run_id, unobserved=True))
            return pb.Result(outcome=pb.OUTCOME_STALE)
        if not scope.expects_report:
            return pb.Result(outcome=pb.OUTCOME_SUCCEEDED, summary="The agent was told to go ahead.")
        return pb.Result(outcome=pb.OUTCOME_BEGUN)

    async def record_burst(self, run: LiveRun) -> pb.Result:
        """Implements `Executor.execute` for a burst, whose writes have already happened."""
        await self._begin_spool_capture(run, run.request.job.proposal.burst.spool_id)
        capture = await self._captures.end_capture(EndCaptureRequest(run_id=run.request.run_id))
        facts = merge_captured_facts(run.request.facts, capture.facts)
        return pb.Result(outcome=pb.OUTCOME_SUCCEEDED, facts=facts, summary=capture.summary)

    async def _begin_spool_capture(self, run: LiveRun, spool_id: str) -> None:
        request = BeginCaptureRequest(
            run_id=run.request.run_id, job=run.request.job, traced=True, spool_id=spool_id
        )
        await self._captures.begin_capture(run, request)

    async def _end_traced_run(self, run: LiveRun, previews_changes: bool) -> pb.Result:
        request, report = run.request, run.request.report
        if _EXEC_SPOOL_ID.fullmatch(report.spool_id) and not request.facts.read_only:
            await self._begin_spool_capture(run, report.spool_id)
            return await self._end_run(run, previews_changes)
        run.write(report.output)
        result = _make_result(request, None, changed=False)
        result.facts.CopyFrom(
            merge_captured_facts(request.facts, pb.Facts(read_only=request.facts.read_only))
        )
        if not request.facts.read_only:
            result.summary += " Any changes are recorded in the session's other actions."
        return result

    async def _end_run(self, run: LiveRun, previews_changes: bool) -> pb.Result:
        request, report = run.request, run.request.report
        capture = await self._captures.end_capture(
            EndCaptureRequest(
                run_id=request.run_id,
                unobserved=report.background
                or time.time_ns() - report.received_at.ToNanoseconds() > _MAX_REPORT_DELAY_NS,
                previewed=request.facts if previews_changes else None,
                irreversible=FLAG_IRREVERSIBLE in request.facts.flags,
            )
        )
        run.write(report.output)
        differing = list_differing_paths(request.facts, capture.facts) if previews_changes else None
        result = _make_result(request, differing, changed=bool(capture.facts.paths))
        if not capture.HasField("facts"):  # The run was read-only.
            result.facts.CopyFrom(request.facts)
            result.facts.undoable = False
            return result
        result.facts.CopyFrom(merge_captured_facts(request.facts, capture.facts))
        if differing and (capture.facts.paths or result.outcome == pb.OUTCOME_SUCCEEDED):
            result.facts.flags.append(FLAG_DIFFERS_FROM_PREVIEW)
            result.summary += (
                f" The result differs from the preview at {format_truncated_list(differing, 3)}."
            )
        if report.background and not report.task_ended and FLAG_IRREVERSIBLE not in result.facts.flags:
            result.facts.flags.append(FLAG_IRREVERSIBLE)
        if request.job.proposal.HasField("command") and result.outcome == pb.OUTCOME_INTERRUPTED:
            result.summary += " Any later change is not recorded and can't be undone. During the capture:"
        result.summary += f" {capture.summary}"
        return result


def merge_captured_facts(planned: pb.Facts, captured: pb.Facts) -> pb.Facts:
    """Returns the `captured` facts, plus the flagged reads, kinds, flags and commands of `planned`."""
    facts = pb.Facts()
    facts.CopyFrom(captured)
    changed = {touched.path for touched in facts.paths}
    facts.paths.extend(
        touched
        for touched in planned.paths
        if touched.effect == EFFECT_READ and touched.flags and touched.path not in changed
    )
    facts.kinds[:] = dict.fromkeys([*planned.kinds, *facts.kinds])
    facts.flags[:] = sorted({*planned.flags, *facts.flags})
    facts.commands.extend(planned.commands)
    return facts


def list_differing_paths(previewed: pb.Facts, captured: pb.Facts) -> list[str]:
    """Returns the paths that differ between `previewed` and `captured`, ignoring parent directories."""
    expected, actual = (
        {p.path: (p.effect, p.before_sha256, p.after_sha256) for p in facts.paths if p.effect != EFFECT_READ}
        for facts in (previewed, captured)
    )
    ancestors = {str(parent) for path in expected for parent in PurePosixPath(path).parents}
    compared = expected.keys() | (actual.keys() - ancestors)
    return sorted(path for path in compared if expected.get(path) != actual.get(path))


def _make_result(request: pb.ExecuteRequest, differing: list[str] | None, changed: bool) -> pb.Result:
    report = request.report
    if not report.HasField("received_at"):
        return _make_unreported_result(request.stop_reason or Reason.CUT_OFF, differing, changed)
    result = pb.Result(outcome=pb.OUTCOME_SUCCEEDED, summary="The agent performed it.")
    if report.task_ended:
        result.summary = "It ended in the background, with an unknown exit code."
    if report.HasField("exit_code"):
        result.exit_code, result.summary = report.exit_code, f"Exited with code {report.exit_code}."
    if report.exit_code:
        result.outcome, result.reason = pb.OUTCOME_FAILED, Reason.EXIT_CODE
    elif report.failed:
        result.outcome, result.reason = pb.OUTCOME_FAILED, Reason.EXECUTOR_FAILED
        result.summary = "The agent's tool failed."
    if report.background and not report.task_ended:
        result.outcome, result.reason = pb.OUTCOME_INTERRUPTED, Reason.CUT_OFF
        result.summary = "Its background process may still be running after the agent's turn."
    return result


def _make_unreported_result(
    reason: Reason.ValueType, differing: list[str] | None, changed: bool
) -> pb.Result:
    summary = "The agent didn't report the end."
    if reason == Reason.CANCELLED:
        summary = "It was cancelled, which ends the capture but can't stop the agent's tool."
    if differing == [] and changed:
        return pb.Result(outcome=pb.OUTCOME_SUCCEEDED, summary=f"{summary} Its files are as previewed.")
    did_nothing = bool(differing) and not changed
    outcome = pb.OUTCOME_FAILED if did_nothing or reason == Reason.CANCELLED else pb.OUTCOME_INTERRUPTED
    return pb.Result(outcome=outcome, reason=reason, summary=summary)
