"""A delivery's state transitions. These functions modify a record and do no I/O."""

import time
from dataclasses import dataclass

from interlock.errors import InterlockError, Reason, RequestError
from interlock.v1 import delivery_pb2 as pb
from interlock_common.redaction import redact_text
from interlock_common.workflows.schema import (
    MAX_ATTEMPTS,
    ActionStep,
    AgentStep,
    Checkpoint,
    PersonStep,
    Step,
    Workflow,
)
from interlock_delivery.store.model import Attempt, DeliveryRecord, Phase


@dataclass(frozen=True)
class StepFailure:
    """Why an attempt at a step failed, and in which tier."""

    summary: str  # For lists and events.
    details: str = ""  # For the next attempt's prompt.
    tier: pb.Tier.ValueType = pb.TIER_UNSPECIFIED

    def __str__(self) -> str:
        return f"{self.summary}\n\n{self.details}".strip()


def get_current_step(record: DeliveryRecord, workflow: Workflow) -> Step:
    """Returns the definition in `workflow` of the step that `record` is at."""
    return workflow.steps[_get_step_index(workflow, record.delivery.step)]


def has_later_checkpoint(step: Step, workflow: Workflow) -> bool:
    """Returns whether `workflow` has a checkpoint after `step`."""
    return any(
        isinstance(later, Checkpoint) for later in workflow.steps[_get_step_index(workflow, step.id) + 1 :]
    )


def is_last_step(record: DeliveryRecord) -> bool:
    """Whether the delivery succeeds if its current step passes."""
    return record.delivery.step == record.delivery.steps[-1].id


def begin_step(record: DeliveryRecord, index: int) -> None:
    """Starts a new attempt at the step at `index`."""
    step, now = record.delivery.steps[index], time.time_ns()
    step.state, step.failed_tier = pb.STEP_STATE_RUNNING, pb.TIER_UNSPECIFIED
    step.attempt += 1
    step.started_at.FromNanoseconds(now)
    step.ClearField("ended_at")
    record.delivery.step = step.id
    record.progress.attempt = Attempt()
    record.progress.begun.append((now, step.id))
    resume_delivery(record)


def complete_step(record: DeliveryRecord, workflow: Workflow, failure: StepFailure | None) -> None:
    """Ends the current step, then begins the next step, retries after `failure` or closes the delivery."""
    index, progress = _get_step_index(workflow, record.delivery.step), record.step
    progress.ended_at.GetCurrentTime()
    if not failure:
        progress.state = pb.STEP_STATE_PASSED
        if record.progress.failure.startswith(_format_failure_prefix(progress.id)):
            record.progress.failure = ""
        if index + 1 < len(workflow.steps):
            return begin_step(record, index + 1)
        record.delivery.step = ""
        return begin_closing(record, pb.DELIVERY_STATE_SUCCEEDED)

    progress.state, progress.failed_tier = pb.STEP_STATE_FAILED, failure.tier
    record.progress.failure = f"{_format_failure_prefix(progress.id)} {failure}"
    if (retry_index := _find_retry_index(record, workflow, index)) is None:
        guidance = (
            f"{_format_failure_prefix(progress.id)} {failure.summary} No attempt is left. The changes "
            f"stay until you run `interlock delivery abandon {record.id[:8]} --undo`."
        )
        return begin_closing(record, pb.DELIVERY_STATE_FAILED, Reason.Name(Reason.STEP_FAILED), guidance)
    for passed in record.delivery.steps[retry_index:index]:
        passed.state = pb.STEP_STATE_UNSPECIFIED
    return begin_step(record, retry_index)


def wait_for_answer(workflow: Workflow, step: PersonStep, record: DeliveryRecord) -> None:
    """Sets `record` to WAITING on the question of `step`."""
    attempt = record.progress.attempt
    if attempt.passes is not None:  # The answer arrived during revalidation after a restart.
        return
    record.step.state, attempt.question = pb.STEP_STATE_WAITING, step.question
    attempt.may_send_back = (
        _find_retry_index(record, workflow, _get_step_index(workflow, step.id)) is not None
    )
    guidance = (
        f"Step {record.step.id} waits for you. Answer with `interlock delivery finish {record.id[:8]}`."
    )
    _set_state(record, pb.DELIVERY_STATE_WAITING, "", guidance)


def apply_answer(record: DeliveryRecord, passes: bool, explanation: str) -> None:
    """Stores a person's verdict and resumes. Raises DELIVERY_STATE if not `passes` and no retry is left."""
    attempt = record.progress.attempt
    if not (passes or attempt.may_send_back):
        message = (
            f"The workflow allows no other attempt from step {record.step.id}. "
            f"Finish the step, or run `interlock delivery abandon {record.id[:8]}`."
        )
        raise RequestError(Reason.DELIVERY_STATE, message)
    attempt.passes, attempt.grounds, attempt.question = passes, explanation, ""
    record.step.state = pb.STEP_STATE_RUNNING
    resume_delivery(record)


def resume_delivery(record: DeliveryRecord) -> None:
    """Sets `record` to RUNNING, and clears its reason and guidance."""
    _set_state(record, pb.DELIVERY_STATE_RUNNING)


def stop_delivery(record: DeliveryRecord, cause: InterlockError) -> None:
    """Sets `record` to STOPPED, with the reason and message of `cause`."""
    _set_state(record, pb.DELIVERY_STATE_STOPPED, cause.reason, cause.message)


def begin_closing(
    record: DeliveryRecord, state: pb.DeliveryState.ValueType, reason: str = "", guidance: str = ""
) -> None:
    """Stores the final `state` unpublished, so that no client sees a closed delivery that holds its slot."""
    record.phase, record.progress.ending = Phase.FREEING_SLOT, (state, reason, guidance)


def finish_closing(record: DeliveryRecord) -> None:
    """Publishes the state that `begin_closing` stored. Call it after releasing the slot."""
    tampered_outcome = (
        pb.DELIVERY_STATE_ABANDONED,
        Reason.Name(Reason.TAMPERED),
        "Its stored state had been altered.",
    )
    state, reason, guidance = (
        record.progress.ending if record.is_intact and record.progress.ending else tampered_outcome
    )
    _set_state(record, pb.DeliveryState.ValueType(state), reason, guidance)
    if record.step.state in (pb.STEP_STATE_RUNNING, pb.STEP_STATE_WAITING):
        record.step.state = pb.STEP_STATE_FAILED
        record.step.ended_at.GetCurrentTime()
    record.phase, record.progress.attempt, record.progress.failure = Phase.CLOSED, Attempt(), ""
    record.delivery.closed_at.GetCurrentTime()


def _find_retry_index(record: DeliveryRecord, workflow: Workflow, index: int) -> int | None:
    step, steps = workflow.steps[index], record.delivery.steps
    is_exhausted = isinstance(step, Checkpoint) and steps[index].attempt >= step.attempts
    if is_exhausted or isinstance(step, ActionStep):
        return None
    if not (target := step.id if isinstance(step, AgentStep) else step.retry):
        return None
    retry_index = _get_step_index(workflow, target)
    return (
        retry_index
        if all(repeated.attempt < MAX_ATTEMPTS for repeated in steps[retry_index : index + 1])
        else None
    )


def _set_state(
    record: DeliveryRecord, state: pb.DeliveryState.ValueType, reason: str = "", guidance: str = ""
) -> None:
    record.delivery.state, record.delivery.reason, record.delivery.guidance = (
        state,
        reason,
        redact_text(guidance),
    )
    if state != pb.DELIVERY_STATE_STOPPED:
        record.delivery.interrupted_action = ""


def _format_failure_prefix(step_id: str) -> str:
    return f"Step {step_id} failed."


def _get_step_index(workflow: Workflow, step_id: str) -> int:
    return [step.id for step in workflow.steps].index(step_id)
