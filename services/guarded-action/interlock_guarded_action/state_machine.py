"""The legal transitions between an action's states, and the functions that compute each next revision.

Nothing here stores anything: `ActionLifecycle` commits the revisions.
"""

import time

from interlock.errors import InterlockError, Reason
from interlock.states import OPEN_STATES
from interlock.v1 import action_pb2 as pb
from interlock.v1 import executor_pb2 as executor_pb
from interlock_common.redaction import redact_text
from interlock_guarded_action.executors.client import ResolvedExecutor
from interlock_guarded_action.executors.validation import sanitize_touched_path

_MAX_LISTED_PATHS = 100
_VERDICT_STATES = {pb.ACTION_STATE_PENDING, pb.ACTION_STATE_APPROVED, pb.ACTION_STATE_DENIED}
# Only a delegated action is stored as APPROVED.
WAITING_STATES = (pb.ACTION_STATE_PENDING, pb.ACTION_STATE_APPROVED)

LEGAL_TRANSITIONS = {
    pb.ACTION_STATE_UNSPECIFIED: _VERDICT_STATES,
    pb.ACTION_STATE_PENDING: {
        *_VERDICT_STATES,  # By a reviewer, or by a new evaluation after its plan became stale.
        pb.ACTION_STATE_REJECTED,
        pb.ACTION_STATE_EXPIRED,
        pb.ACTION_STATE_CANCELLED,
        pb.ACTION_STATE_SUPERSEDED,
        pb.ACTION_STATE_FAILED,
    },
    pb.ACTION_STATE_APPROVED: {
        pb.ACTION_STATE_EXECUTING,
        pb.ACTION_STATE_APPROVED_NOT_EXECUTING,
        *_VERDICT_STATES,  # These and the following states are for a delegated action that hasn't started.
        pb.ACTION_STATE_EXPIRED,
        pb.ACTION_STATE_CANCELLED,
        pb.ACTION_STATE_FAILED,
    },
    pb.ACTION_STATE_EXECUTING: {
        *_VERDICT_STATES,  # Only after the executor has declared that it did nothing.
        pb.ACTION_STATE_EXECUTED,
        pb.ACTION_STATE_FAILED,
        pb.ACTION_STATE_INTERRUPTED,
        pb.ACTION_STATE_CANCELLED,
    },
}
_STATE_BY_OUTCOME = {
    executor_pb.OUTCOME_SUCCEEDED: pb.ACTION_STATE_EXECUTED,
    executor_pb.OUTCOME_INTERRUPTED: pb.ACTION_STATE_INTERRUPTED,
}


def is_overdue(action: pb.Action) -> bool:
    """Returns whether `action` is waiting and its `expires_at` has passed."""
    return action.state in WAITING_STATES and action.expires_at.ToNanoseconds() <= time.time_ns()


def is_running_in_agent(action: pb.Action) -> bool:
    """Returns whether `action` is delegated and its proposer is performing it."""
    return (
        action.delegated and action.state == pb.ACTION_STATE_EXECUTING and action.run.HasField("started_at")
    )


def advance_state(
    action: pb.Action, state: pb.ActionState.ValueType, reason: str = "", guidance: str = ""
) -> pb.Action:
    """Returns the next revision of `action`, in `state`, with `reason` and `guidance` redacted."""
    if state not in LEGAL_TRANSITIONS.get(action.state, ()):
        raise AssertionError(f"{pb.ActionState.Name(action.state)} can't become {pb.ActionState.Name(state)}")
    revision = _make_next_revision(action)
    revision.state = state
    revision.reason = reason and redact_text(reason)
    revision.guidance = guidance and redact_text(guidance)
    if state != pb.ACTION_STATE_PENDING and not (action.delegated and state in OPEN_STATES):
        revision.ClearField("expires_at")
    if action.state == pb.ACTION_STATE_EXECUTING:
        revision.run.completed_at.GetCurrentTime()
    return revision


def fail_action(action: pb.Action, error: InterlockError) -> pb.Action:
    """Returns the FAILED revision, with the reason and message of `error`."""
    return advance_state(action, pb.ACTION_STATE_FAILED, error.reason, error.message)


def cancel_action(action: pb.Action, cancelled_by: str) -> pb.Action:
    """Returns the CANCELLED revision of an action that has had no effect."""
    guidance = f"{cancelled_by} withdrew it, and nothing was done."
    cancelled = advance_state(action, pb.ACTION_STATE_CANCELLED, Reason.Name(Reason.CANCELLED), guidance)
    cancelled.cancelled_by = cancelled_by
    return cancelled


def interrupt_action(action: pb.Action, cancelled_by: str) -> pb.Action:
    """Returns the INTERRUPTED revision for a forced cancellation that the executor didn't confirm."""
    guidance = (
        f"{cancelled_by} forced the cancellation before the executor responded. Its effects are unknown."
    )
    interrupted = advance_state(action, pb.ACTION_STATE_INTERRUPTED, Reason.Name(Reason.CUT_OFF), guidance)
    interrupted.cancelled_by = cancelled_by
    return interrupted


def reject_action(action: pb.Action, reviewer: str, comment: str) -> pb.Action:
    """Returns the REJECTED revision, with `comment` as its reason."""
    guidance = "A reviewer rejected it. Don't propose it again as it is."
    rejected = advance_state(action, pb.ACTION_STATE_REJECTED, comment, guidance)
    rejected.verdict.decision = pb.DECISION_DENY
    rejected.verdict.reviewer = reviewer
    rejected.verdict.decided_at.GetCurrentTime()
    return rejected


def expire_action(action: pb.Action) -> pb.Action:
    """Returns the EXPIRED revision of an overdue action."""
    cause = "Nobody decided" if action.state == pb.ACTION_STATE_PENDING else "Its agent didn't start it"
    guidance = f"{cause} in time. Propose it again if it is still needed."
    return advance_state(action, pb.ACTION_STATE_EXPIRED, guidance=guidance)


def end_restored_action(action: pb.Action) -> pb.Action:
    """Returns the final revision of an action that was open in a restored backup."""
    state = pb.ACTION_STATE_EXPIRED if action.state in WAITING_STATES else pb.ACTION_STATE_INTERRUPTED
    guidance = (
        "Interlock was restored from a backup in which this was still open. It may have run since: "
        "check before you propose it again."
    )
    return advance_state(action, state, Reason.Name(Reason.RESTORED), guidance)


def expire_backup(action: pb.Action) -> pb.Action:
    """Returns the revision of a final action that can no longer be shown or undone."""
    revision = _make_next_revision(action)
    revision.backup_expired, revision.undoable = True, False
    return revision


def dispatch_approved(approved: pb.Action, executor: ResolvedExecutor) -> list[pb.Action]:
    """Returns `approved` and the revision of `begin_run`. A delegated action waits for its proposer."""
    if approved.delegated:
        approved.guidance = "It waits for its agent to perform it."
        return [approved]
    return [approved, begin_run(approved, executor)]


def begin_run(approved: pb.Action, executor: ResolvedExecutor) -> pb.Action:
    """Returns the EXECUTING revision, or APPROVED_NOT_EXECUTING if `executor` can't run the plan."""
    if executor.can_run(approved.executor_version):
        executing = advance_state(approved, pb.ACTION_STATE_EXECUTING)
        executing.executor_version = executor.version
        attempt = approved.run.attempt + 1
        executing.run.CopyFrom(pb.Run(id=f"{approved.id}.{attempt}", attempt=attempt))
        executing.run.queued_at.GetCurrentTime()
        return executing
    cause = "The executor that is ready now did not plan it." if executor.version else executor.entry.guidance
    guidance = f"Nothing ran, and this action never will. {cause} Propose it again once an executor is ready."
    reason = Reason.Name(Reason.EXECUTOR_NOT_READY)
    return advance_state(approved, pb.ACTION_STATE_APPROVED_NOT_EXECUTING, reason, guidance)


def start_in_agent(action: pb.Action) -> pb.Action:
    """Returns the revision from which the proposer may perform the delegated `action`."""
    started = _make_next_revision(action)
    started.run.started_at.GetCurrentTime()
    return started


def complete_run(action: pb.Action, result: executor_pb.Result) -> pb.Action:
    """Returns the final revision for `result`. An unknown reason or implausible start time is replaced."""
    state = _STATE_BY_OUTCOME.get(result.outcome, pb.ACTION_STATE_FAILED)
    if state == pb.ACTION_STATE_FAILED and result.reason == Reason.CANCELLED:
        state = pb.ACTION_STATE_CANCELLED
    if state == pb.ACTION_STATE_EXECUTED:
        guidance = action.supersedes and _format_amendment_guidance(action.supersedes)
        final = advance_state(action, state, guidance=guidance)
    else:
        is_known_reason = result.reason and result.reason in Reason.values()
        reason = Reason.Name(result.reason if is_known_reason else Reason.EXECUTOR_FAILED)
        final = advance_state(action, state, reason, result.summary)
    final.run.summary = redact_text(result.summary)
    is_plausible = action.run.queued_at.seconds <= result.started_at.seconds <= final.run.completed_at.seconds
    if not is_running_in_agent(action):
        final.run.started_at.CopyFrom(result.started_at if is_plausible else action.run.queued_at)
    if result.HasField("exit_code"):
        final.exit_code = result.exit_code
    if state != pb.ACTION_STATE_EXECUTED:
        final.undoable = False  # `copy_facts` overrides this if the result's facts report a change.
    return final


def copy_facts(action: pb.Action, facts: executor_pb.Facts, *, with_hashes: bool = False) -> None:
    """Copies into `action` the `facts` that monitors may see. `with_hashes` keeps restricted hashes."""
    for field in ("paths", "flags", "reverses", "hashes_withheld"):
        action.ClearField(field)
    action.paths.extend(facts.paths[:_MAX_LISTED_PATHS])
    for touched in action.paths:
        sanitize_touched_path(touched)
    if facts.read_restricted and not with_hashes:
        withhold_hashes(action)
    action.path_count = len(facts.paths)
    action.flags.extend(sorted({*facts.flags, *(flag for path in facts.paths for flag in path.flags)}))
    action.undoable, action.read_only = facts.undoable, facts.read_only
    action.reverses.extend(facts.reverses)


def withhold_hashes(action: pb.Action) -> None:
    """Removes all hashes from `action`, since a moved or copied file has its hash under another path too."""
    action.hashes_withheld = True
    for touched in action.paths:
        touched.before_sha256 = touched.after_sha256 = ""


def _make_next_revision(action: pb.Action) -> pb.Action:
    revision = pb.Action()
    revision.CopyFrom(action)
    revision.revision += 1
    return revision


def _format_amendment_guidance(original_id: str) -> str:
    return (
        f"A reviewer accepted only part of {original_id[:8]}, or amended it. "
        "This action's preview shows what was applied, and that one's reason is the reviewer's comment."
    )
