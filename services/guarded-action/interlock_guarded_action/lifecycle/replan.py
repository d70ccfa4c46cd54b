"""Recomputes the plan of an open action, and classifies the errors of doing so."""

from interlock.errors import InterlockError, Reason, RequestError
from interlock_guarded_action.executors.client import ExecutorClient, PlannedJob, ResolvedExecutor
from interlock_guarded_action.store.actions import ActionRecord

# These errors don't imply that the files changed, so a PENDING action stays PENDING.
TRANSIENT_REASONS = (
    Reason.UNAVAILABLE,
    Reason.TIMED_OUT,
    Reason.STORAGE_FAILED,
    Reason.INTERNAL,
    Reason.EXECUTOR_NOT_READY,
    Reason.INTENT_CONFLICT,
)
_STALE_REASONS = (
    Reason.NOT_FOUND,
    Reason.ALREADY_EXISTS,
    Reason.HASH_REQUIRED,
    Reason.NO_MATCH,
    Reason.AMBIGUOUS_MATCH,
    Reason.ENCODING_REQUIRED,
    Reason.INVALID_PATCH,
    Reason.INVALID_PATH,
    Reason.PATH_OUTSIDE_WORKSPACE,
    Reason.PATH_PROTECTED,
)


async def recompute_plan(
    executors: ExecutorClient, record: ActionRecord, executor: ResolvedExecutor
) -> PlannedJob:
    """Returns a new plan for `record`. Raises FILE_CHANGED if the state that its plan pinned has changed."""
    if not executor.can_run(record.action.executor_version):
        message = (
            "The executor that planned this action is not registered. Nothing was done. Propose it again."
        )
        raise RequestError(Reason.EXECUTOR_NOT_READY, message)
    job, plan = await executors.plan_job(record.job, executor)
    if plan.done_by:
        raise RequestError(Reason.NOTHING_TO_UNDO, f"The action {plan.done_by[:8]} has already done this.")
    if plan.HasField("refusal"):
        plan.pinned = record.plan.pinned  # The pin applies again if a later plan succeeds.
    was_never_applicable = record.plan.HasField("refusal") and not record.plan.pinned
    if record.plan.pinned not in (plan.pinned, plan.digest) and not was_never_applicable:
        message = (
            "A file or git state that the preview depends on has changed, and nothing was done. "
            "Propose it again."
        )
        raise RequestError(Reason.FILE_CHANGED, message)
    return PlannedJob(job, plan)


def to_stale_error(error: InterlockError) -> InterlockError:
    """Converts `error` to FILE_CHANGED if, for a proposal that was planned before, it implies a change."""
    if not error.has_reason(*_STALE_REASONS):
        return error
    message = f"The action's files changed after its proposal, and nothing was written. {error.message}"
    return RequestError(Reason.FILE_CHANGED, message)
