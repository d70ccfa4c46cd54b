"""Performs one attempt at a step. After a crash, the same call resumes from the stored progress."""

from dataclasses import replace

from interlock.errors import format_truncated_list
from interlock.v1 import delivery_pb2 as pb
from interlock.v1.action_pb2 import ACTION_STATE_EXECUTED
from interlock.v1.command_pb2 import Command
from interlock.v1.guarded_action_pb2 import ActionFilter
from interlock_common.concurrency import run_in_thread
from interlock_common.config.settings import Capture
from interlock_common.workflows.archive import Package
from interlock_common.workflows.schema import ActionStep, AgentStep, Checkpoint, Step, Workflow
from interlock_delivery.clients.actions import ActionClient, UnfinishedCommandError, ran_to_completion
from interlock_delivery.engine import state_machine
from interlock_delivery.engine.agent_turn import AgentTurnRunner
from interlock_delivery.engine.goal_evaluator import GoalEvaluator, describe_outcome, format_output_tail
from interlock_delivery.engine.scope_check import check_scope
from interlock_delivery.engine.state_machine import StepFailure
from interlock_delivery.engine.uncaptured_changes import WorktreeSnapshot
from interlock_delivery.store.deliveries import DeliveryStore
from interlock_delivery.store.model import DeliveryRecord

_MAX_RECHECKS = 2  # Goals that each write a file would make one another stale forever.


class StepRunner:
    """Performs a step of any kind, including the goal and scope checks that follow it."""

    def __init__(
        self,
        store: DeliveryStore,
        actions: ActionClient,
        turn_runner: AgentTurnRunner,
        evaluator: GoalEvaluator,
        capture: Capture,
    ) -> None:
        self._store = store
        self._actions = actions
        self._turn_runner = turn_runner
        self._evaluator = evaluator
        self._capture = capture

    async def perform_step(self, record: DeliveryRecord, step: Step, package: Package) -> StepFailure | None:
        """Returns the failure of `step`, if any, with no action left open.

        Raises InterlockError to stop the delivery.
        """
        if isinstance(step, Checkpoint):
            failure = await self._run_checkpoint(record, step, package)
        else:
            failure = await self._perform_work(record, step, package)
        if failure or not state_machine.is_last_step(record):
            return failure
        return await self._recheck_stale_goals(record, package.workflow)

    async def _perform_work(self, record: DeliveryRecord, step: Step, package: Package) -> StepFailure | None:
        failure = None
        if isinstance(step, AgentStep):
            await self._run_agent_turn(record, step, package)
        elif isinstance(step, ActionStep):
            failure = await self._run_action_step(record, step)
        elif not record.progress.attempt.passes:
            failure = StepFailure("A reviewer sent the work back.", record.progress.attempt.grounds)
        await self._evaluator.cancel_open_work(record)
        if failure or state_machine.has_later_checkpoint(step, package.workflow):
            return failure
        # Also after a checkpoint: a later step may have changed anything that a goal depends on.
        if state_machine.is_last_step(record) and (await self._store.get(record.id)).goals:
            failure = await self._check_goals(record)
        return failure or await self._check_scope(record, package.workflow)

    async def _recheck_stale_goals(self, record: DeliveryRecord, workflow: Workflow) -> StepFailure | None:
        """Reruns each goal that passed before a file changed, as during a verifier's turn or a restart."""
        for recheck_index in range(_MAX_RECHECKS):
            record = await self._store.get(record.id)
            if not (record.goals and (names := await self._evaluator.find_stale_goals(record))):
                break
            key = f"{record.progress.attempt.reruns} recheck {recheck_index}"
            record = await self._evaluator.evaluate_goals(record, key, names, strict=True)
            if failure := _describe_unmet_goals(record) or await self._check_scope(record, workflow):
                return failure
        return None

    async def _run_action_step(self, record: DeliveryRecord, step: ActionStep) -> StepFailure | None:
        if record.progress.attempt.turn_over:  # A rerun is then for a goal, and must not repeat the command.
            return None
        command = Command(line=step.command)
        if step.timeout:
            command.timeout.FromTimedelta(step.timeout)
        key = str(record.progress.attempt.reruns)
        action = await self._actions.run_command(record, f"step {step.id}", key, command, "person")
        if not ran_to_completion(action):
            raise UnfinishedCommandError(f"step {step.id}", action)
        if action.state == ACTION_STATE_EXECUTED:
            await self._store.update_record(record.id, _mark_command_succeeded)
            return None
        output = format_output_tail(record, await self._actions.read_output(record, action))
        return StepFailure(f"Its command {describe_outcome(action)}.", output)

    async def _run_checkpoint(
        self, record: DeliveryRecord, step: Checkpoint, package: Package
    ) -> StepFailure | None:
        workflow = package.workflow
        if not record.progress.attempt.verifying:
            failure = await self._check_goals(record) or await self._check_scope(record, workflow)
            if failure or not step.role:
                return failure
        record = await self._store.update_record(record.id, _begin_verifying)
        attempt = (await self._run_agent_turn(record, step, package)).progress.attempt
        if failure := await self._check_goals(record):  # Only a goal that was added meanwhile runs.
            return failure
        if failure := await self._check_scope(record, workflow):
            return replace(failure, tier=pb.TIER_VERIFICATION)
        if attempt.passes is None:
            return StepFailure(f"The {step.role} gave no verdict.", tier=pb.TIER_VERIFICATION)
        if not attempt.passes:
            return StepFailure(
                f"The {step.role} did not pass the work.", attempt.grounds, pb.TIER_VERIFICATION
            )
        return None

    async def _check_goals(self, record: DeliveryRecord) -> StepFailure | None:
        record, evaluated = await self._store.get(record.id), None
        while (goals := [status.goal for status in record.goals]) != evaluated:
            record = await self._evaluator.evaluate_goals(
                record, str(record.progress.attempt.reruns), strict=True
            )
            evaluated = goals
        await self._evaluator.cancel_open_work(record)
        if not goals:
            details = "Add a goal with `set_goal`: a command that succeeds only once the task is done."
            return StepFailure(
                "There is no goal, so nothing shows that the task is done.", details, pb.TIER_EXECUTION
            )
        return _describe_unmet_goals(record)

    async def _check_scope(self, record: DeliveryRecord, workflow: Workflow) -> StepFailure | None:
        effects = await self._actions.list_effects(record)
        return await run_in_thread(check_scope, await self._store.get(record.id), workflow, effects)

    async def _run_agent_turn(
        self, record: DeliveryRecord, step: AgentStep | Checkpoint, package: Package
    ) -> DeliveryRecord:
        snapshot = WorktreeSnapshot(
            record, self._turn_runner.get_state_directory(record) / "survey.json", self._capture
        )
        if not record.progress.attempt.surveyed:
            await run_in_thread(snapshot.save)
            await self._store.update_record(record.id, _mark_snapshot_saved)
        if not record.progress.attempt.turn_over:
            await self._turn_runner.run_turn(record, step, package)
        await self._evaluator.cancel_open_work(record)
        record = await self._store.get(record.id)
        started_actions = await self._actions.list_actions(
            record, ActionFilter(since=record.step.started_at, with_run=True)
        )
        effects, has_background_run = (
            await self._actions.list_effects(record),
            any(action.background for action in started_actions),
        )
        await run_in_thread(snapshot.check_changes, record, package.workflow, effects, has_background_run)
        return record


def _describe_unmet_goals(record: DeliveryRecord) -> StepFailure | None:
    if not (unmet := [status for status in record.goals if not status.met]):
        return None
    summary = f"Not met: {format_truncated_list([status.goal.name for status in unmet])}."
    details = "\n\n".join(f"Goal {status.goal.name}: {status.failure}" for status in unmet)
    return StepFailure(summary, details, pb.TIER_EXECUTION)


def _mark_snapshot_saved(record: DeliveryRecord) -> None:
    record.progress.attempt.surveyed = True


def _mark_command_succeeded(record: DeliveryRecord) -> None:
    record.progress.attempt.turn_over = True


def _begin_verifying(record: DeliveryRecord) -> None:
    record.progress.attempt.verifying = True
