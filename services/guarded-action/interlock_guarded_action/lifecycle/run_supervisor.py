"""Supervises each run until its executor reports the outcome."""

import asyncio
import time
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from datetime import timedelta
from weakref import WeakValueDictionary

from interlock.errors import InterlockError, Reason, RequestError
from interlock.rpc.channel import open_stream
from interlock.rpc.retry import RETRY_INTERVAL_SECONDS
from interlock.rpc.server import to_public_error
from interlock.v1 import action_pb2 as pb
from interlock.v1 import executor_pb2 as executor_pb
from interlock.v1.delegation_pb2 import Report
from interlock.v1.identity_pb2 import Identity
from interlock_common.concurrency import stop_task
from interlock_common.database import Database
from interlock_common.service.delegated_runs import BACKGROUND_TIMEOUT
from interlock_guarded_action import state_machine
from interlock_guarded_action.executors.client import ExecutorClient, ResolvedExecutor
from interlock_guarded_action.executors.validation import sanitize_error, sanitize_facts
from interlock_guarded_action.lifecycle.lifecycle import ActionLifecycle
from interlock_guarded_action.policy.active import ActivePolicy
from interlock_guarded_action.store.actions import (
    ActionRecord,
    ActionStore,
    RevisionConflictError,
    get_cancel_requester,
    list_by_state,
)
from interlock_guarded_action.store.background_tasks import load_background_tasks
from interlock_guarded_action.store.output import OutputStore

_MAX_ATTEMPTS = 50
_CANCEL_TIMEOUT_SECONDS = 5
_MAX_OUTPUT_OFFSET = 2**62
# After these errors the run may still be in progress, or its executor has restarted with another secret.
_REATTACH_REASONS = (Reason.UNAVAILABLE, Reason.UNAUTHENTICATED)


class SupervisedRun:
    """The in-memory state of one EXECUTING action, across all its attempts."""

    task: asyncio.Task[pb.Action | None]

    def __init__(self, record: ActionRecord, executor: ResolvedExecutor | None) -> None:
        self.record = record
        self.executor = executor
        self.stop_reason = Reason.REASON_UNSPECIFIED
        self.cancelled_by = ""
        self.has_lost_output = False
        # By run id, on the monotonic clock, so that reattaching after a wall-clock jump keeps the deadline.
        self.deadlines: dict[str, float] = {}
        self.cancel_task: asyncio.Task[None] | None = None
        self.report: asyncio.Future[Report] = asyncio.get_running_loop().create_future()

    def set_report(self, report: Report) -> None:
        """Sets the agent's report on a delegated run. The first report wins."""
        if not self.report.done():
            self.report.set_result(report)

    def compute_stale_outcome(self) -> pb.Action | None:
        """Returns the final revision after a stale attempt, or None if another attempt should follow."""
        action = self.record.action
        if self.stop_reason == Reason.CANCELLED:
            return state_machine.cancel_action(action, self.cancelled_by)
        if self.stop_reason:
            message = f"Action {action.id[:8]} timed out before it started. Nothing was done."
            return state_machine.fail_action(action, RequestError(self.stop_reason, message))
        if action.run.attempt >= _MAX_ATTEMPTS:
            message = (
                f"Action {action.id[:8]} failed: its files changed in all {action.run.attempt} attempts. "
                "Nothing was written."
            )
            return state_machine.fail_action(action, RequestError(Reason.FILE_CHANGED, message))
        return None


class RunSupervisor:
    """Calls the executor for each EXECUTING action, stores its output, and commits the outcome."""

    def __init__(
        self,
        database: Database,
        actions: ActionStore,
        output: OutputStore,
        policy: ActivePolicy,
        executors: ExecutorClient,
        lifecycle: ActionLifecycle,
        delegated_for: timedelta,
    ) -> None:
        self._database = database
        self._actions = actions
        self._output = output
        self._policy = policy
        self._executors = executors
        self._lifecycle = lifecycle
        self._delegated_for = delegated_for
        self._runs: dict[str, SupervisedRun] = {}
        self._retry_locks = WeakValueDictionary[tuple[str, str], asyncio.Lock]()
        self._is_closed = False

    def start_run(self, record: ActionRecord, executor: ResolvedExecutor | None = None) -> None:
        """Supervises the run of `record`, if it has one, in a task that no request can cancel."""
        action = record.action
        if action.state != pb.ACTION_STATE_EXECUTING or self._is_closed:
            return
        if previous := self._runs.get(action.id):
            if previous.record.action.revision >= action.revision and not previous.task.done():
                return
            previous.task.cancel()
        run = self._runs[action.id] = SupervisedRun(record, executor)
        run.task = asyncio.create_task(self._supervise_run(run))
        run.task.add_done_callback(lambda _task: self._remove_run(run))

    def resume_runs(self) -> None:
        """Reattaches to the runs that were in progress when the service stopped."""
        with self._database.open_snapshot() as tx:
            records = list_by_state(tx, [pb.ACTION_STATE_EXECUTING], include_plan=True)
        for record in records:
            self.start_run(record)

    async def wait_for_outcome(
        self, record: ActionRecord, caller: Identity, detach: bool = False
    ) -> pb.Action:
        """Returns the action once it has left EXECUTING, or at once with `detach` or a background plan."""
        if detach or record.plan.background or record.action.state != pb.ACTION_STATE_EXECUTING:
            return record.action
        if run := self._runs.get(record.action.id):
            await asyncio.wait([run.task])
            if not run.task.cancelled() and (action := run.task.result()):
                return action
        record = await self._actions.wait_until(
            record.action.id, caller, lambda action: action.state != pb.ACTION_STATE_EXECUTING
        )
        return record.action

    async def stop_run(self, action_id: str, reason: Reason.ValueType, cancelled_by: str = "") -> None:
        """Asks the executor to stop the run of `action_id`. Doesn't wait for the outcome."""
        if run := await self._attach_run(action_id):
            self._request_stop(run, reason, cancelled_by)

    async def submit_report(self, action_id: str, report: Report) -> None:
        """Passes the agent's `report` to the delegated run of `action_id`, which can then end."""
        if run := await self._attach_run(action_id):
            run.set_report(report)

    async def abandon_run(self, action_id: str) -> None:
        """Stops supervising the run of `action_id`, without stopping its executor."""
        if run := self._runs.get(action_id):
            await stop_task(run.task)

    async def close(self) -> None:
        """Waits a second for runs to end, and leaves the rest to another replica or the next start."""
        if self._runs:
            await asyncio.wait([run.task for run in self._runs.values()], timeout=1)
        self._is_closed = True
        for action_id in list(self._runs):
            await self.abandon_run(action_id)

    async def _attach_run(self, action_id: str) -> SupervisedRun | None:
        return self._runs.get(action_id) or await self._load_run(action_id)

    async def _load_run(self, action_id: str) -> SupervisedRun | None:
        if record := await self._actions.find_action(action_id, include_plan=True):
            self.start_run(record)
        return self._runs.get(action_id)

    async def _on_unsuccessful_result(self, run: SupervisedRun) -> None:
        """Called before a result other than SUCCEEDED is handled."""

    def _request_stop(self, run: SupervisedRun, reason: Reason.ValueType, cancelled_by: str = "") -> None:
        if not run.cancel_task:
            run.stop_reason, run.cancelled_by = reason, cancelled_by
            run.cancel_task = asyncio.create_task(_send_cancel_requests(run))
            run.set_report(Report())

    def _remove_run(self, run: SupervisedRun) -> None:
        action_id = run.record.action.id
        if self._runs.get(action_id) is run:
            del self._runs[action_id]
        if run.cancel_task:
            run.cancel_task.cancel()
        if run.task.cancelled():  # Possibly between a commit of output and its notification.
            self._actions.notify_waiters(action_id)

    async def _supervise_run(self, run: SupervisedRun) -> pb.Action | None:
        while run.record.action.state == pb.ACTION_STATE_EXECUTING:
            try:
                if run.executor is None:
                    await self._load_cancel_request(run)
                if not await self._run_attempt(run):
                    await self._retry_stale_run(run)
            except RevisionConflictError:
                return None
            except Exception as error:
                # Only the executor knows the outcome, so the call is retried without a limit.
                to_public_error(error)
                run.executor = None
                await asyncio.sleep(RETRY_INTERVAL_SECONDS)
        return run.record.action

    async def _load_cancel_request(self, run: SupervisedRun) -> None:
        """Applies a stored cancel request. Raises RevisionConflictError if `run.record` is outdated."""
        action = run.record.action
        if cancelled_by := await self._database.read(lambda tx: get_cancel_requester(tx, action)):
            self._request_stop(run, Reason.CANCELLED, cancelled_by)

    async def _run_attempt(self, run: SupervisedRun) -> bool:
        """Calls the executor and commits its result. Returns False if the plan was stale and nothing ran."""
        record = run.record
        if state_machine.is_running_in_agent(record.action):
            await _wait_for_report(run, self._delegated_for)
            if not run.report.done() and record.action.id in await self._database.read(load_background_tasks):
                await _wait_for_report(run, BACKGROUND_TIMEOUT)
            run.set_report(Report())
        timer = self._schedule_timeout(run)
        try:
            result = await self._call_executor(run)
        finally:
            if timer:
                timer.cancel()
        if result.outcome != executor_pb.OUTCOME_SUCCEEDED:
            await self._on_unsuccessful_result(run)
        if result.outcome == executor_pb.OUTCOME_STALE:
            return False
        if result.outcome == executor_pb.OUTCOME_BEGUN and record.action.delegated:
            run.record = await self._lifecycle.commit_revision(
                record, state_machine.start_in_agent(record.action)
            )
            return True
        if run.has_lost_output:
            result.summary += " Part of its output was dropped, because Interlock's home is full."
            # The output is the entire result of a read, so partial output must not count as success.
            is_read = record.action.read_only or record.action.kind == "read"
            if is_read and result.outcome == executor_pb.OUTCOME_SUCCEEDED:
                result.outcome, result.reason = executor_pb.OUTCOME_FAILED, Reason.STORAGE_FAILED
        plan = None
        final = state_machine.complete_run(record.action, result)
        if final.state != pb.ACTION_STATE_EXECUTED:
            final.cancelled_by = run.cancelled_by
        if result.HasField("facts"):
            self._policy.add_flags(final.workspace, result.facts)
            state_machine.copy_facts(final, result.facts)
            plan = executor_pb.Plan()
            plan.CopyFrom(record.plan)
            plan.facts.CopyFrom(result.facts)
        run.record = await self._lifecycle.commit_revision(record, final, plan)
        return True

    def _schedule_timeout(self, run: SupervisedRun) -> asyncio.TimerHandle | None:
        if not (timeout_ns := run.record.plan.timeout.ToNanoseconds()):
            return None
        attempt, now = run.record.action.run, time.monotonic()
        remaining_seconds = (attempt.queued_at.ToNanoseconds() + timeout_ns - time.time_ns()) / 1e9
        remaining_seconds = run.deadlines.setdefault(attempt.id, now + remaining_seconds) - now
        if (
            remaining_seconds <= 0
        ):  # Before the call, or an executor that was unavailable would start the run.
            self._request_stop(run, Reason.TIMED_OUT)
        return asyncio.get_running_loop().call_later(
            remaining_seconds, self._request_stop, run, Reason.TIMED_OUT
        )

    async def _call_executor(self, run: SupervisedRun) -> executor_pb.Result:
        record = run.record
        request = executor_pb.ExecuteRequest(
            run_id=record.action.run.id, job=record.job, digest=record.plan.digest, facts=record.plan.facts
        )
        request.offline = record.action.verdict.offline
        if state_machine.is_running_in_agent(record.action):
            request.report.CopyFrom(run.report.result())
        if run.executor is None:
            request.output_offset = await self._output.get_size(record)
            with suppress(InterlockError):  # Only the result's flags need it, so it must not block the run.
                await self._executors.refresh_policy(record.action.workspace)
            run.executor = await self._executors.resolve_executor(record.job)
        if run.executor.stub is None:
            raise RequestError(Reason.UNAVAILABLE, "The executor is not registered.")
        if not (run.executor.is_outside or record.job.proposal.family == "file" or record.action.delegated):
            request.write_rules.extend(self._policy.list_write_rules(record.job))
            with suppress(InterlockError):  # A cancellation must arrive while file-mutation is unavailable.
                request.write_rules.extend(await self._executors.list_intent_rules(record.job))
        is_other_version = run.executor.entry.version != record.action.executor_version
        request.stop_reason = Reason.EXECUTOR_NOT_READY if is_other_version else run.stop_reason
        async with open_stream(run.executor.stub.Execute(request)) as responses:
            while True:
                try:
                    response = await anext(responses, None)
                except InterlockError as error:
                    if error.has_reason(*_REATTACH_REASONS):
                        raise
                    return _make_failed_result(f"The executor failed with {sanitize_error(error).reason}.")
                if response is None:
                    return _make_failed_result("The executor ended the run without a result.")
                if response.HasField("result"):
                    if run.executor.is_outside and response.result.HasField("facts"):
                        sanitize_facts(response.result.facts)
                    return response.result
                if not self._output.has_space_for(response.output):
                    run.has_lost_output = True
                elif response.output.offset < _MAX_OUTPUT_OFFSET:
                    await self._output.append_output(record, response.output)

    async def _retry_stale_run(self, run: SupervisedRun) -> None:
        async with self._get_retry_lock(run.record):
            while run.record.action.state == pb.ACTION_STATE_EXECUTING:
                if final := run.compute_stale_outcome():
                    run.record = await self._lifecycle.commit_revision(run.record, final)
                else:
                    run.record, run.executor = await self._lifecycle.replan_action(run.record)
                    if run.record.action.state == pb.ACTION_STATE_EXECUTING:
                        await self._run_attempt(run)

    def _get_retry_lock(self, record: ActionRecord) -> AbstractAsyncContextManager[object]:
        """Serializes the retries for one path. Concurrent retries would invalidate each other again."""
        if not record.action.paths:
            return nullcontext()
        key = record.action.workspace, record.action.paths[0].path
        return self._retry_locks.setdefault(key, asyncio.Lock())


async def _send_cancel_requests(run: SupervisedRun) -> None:
    """Repeats Cancel, since the executor ignores one that arrives before the Execute call."""
    while True:
        if run.executor and run.executor.stub:
            request = executor_pb.CancelRequest(run_id=run.record.action.run.id, reason=run.stop_reason)
            with suppress(InterlockError):
                await run.executor.stub.Cancel(request, timeout=_CANCEL_TIMEOUT_SECONDS)
        await asyncio.sleep(RETRY_INTERVAL_SECONDS)


async def _wait_for_report(run: SupervisedRun, timeout: timedelta) -> None:
    """Returns once `run` has its report, or `timeout` after it started."""
    elapsed_seconds = (time.time_ns() - run.record.action.run.started_at.ToNanoseconds()) / 1e9
    await asyncio.wait([run.report], timeout=timeout.total_seconds() - elapsed_seconds)


def _make_failed_result(summary: str) -> executor_pb.Result:
    return executor_pb.Result(
        outcome=executor_pb.OUTCOME_FAILED, reason=Reason.EXECUTOR_FAILED, summary=summary
    )
