"""Combines the policy, the grants and the freeze into a verdict and an action's next revisions."""

import hmac
import time
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from interlock.units import to_nanoseconds
from interlock.v1 import action_pb2 as pb
from interlock.v1.executor_pb2 import Facts, Job, Plan
from interlock.v1.identity_pb2 import ROLE_REVIEWER
from interlock_guarded_action.authorization.freeze import FreezeState
from interlock_guarded_action.authorization.grants import GrantStore
from interlock_guarded_action.executors.client import ResolvedExecutor
from interlock_guarded_action.policy.active import ActivePolicy
from interlock_guarded_action.policy.evaluator import PolicyResult
from interlock_guarded_action.state_machine import (
    WAITING_STATES,
    advance_state,
    copy_facts,
    dispatch_approved,
)

_FROZEN = PolicyResult(pb.DECISION_ASK, "(frozen)", "A reviewer has frozen all agents.")
_ALREADY_ASKED = PolicyResult(
    pb.DECISION_ASK, "(already-asked)", "A reviewer has been asked about it, so only an approval runs it."
)
_CONCEALED = PolicyResult(
    pb.DECISION_ASK, "(unreadable)", "It depends on a file that the agent may not read without asking."
)
_BURST = PolicyResult(pb.DECISION_ALLOW, "(exec)", "A reviewer started its agent with `interlock exec`.")


class Evaluation(NamedTuple):
    """An action's next revisions, and its plan with the flags that the policy added."""

    revisions: list[pb.Action]
    plan: Plan


class Authorizer:
    """Computes verdicts from cached state. It stores nothing."""

    def __init__(
        self,
        policy: ActivePolicy,
        grants: GrantStore,
        freeze: FreezeState,
        digest_key: bytes,
        pending_for: timedelta,
    ) -> None:
        self._policy = policy
        self._grants = grants
        self._freeze = freeze
        self._digest_key = digest_key
        self._pending_for = pending_for

    def evaluate_facts(self, job: Job, flagged_facts: Facts) -> PolicyResult:
        """Returns the combined result of the policy, the grants and the freeze for `flagged_facts`."""
        result = self._grants.apply_grants(
            job, flagged_facts, self._policy.evaluate_flagged(job, flagged_facts)
        )
        if self._freeze.current.frozen and result.decision == pb.DECISION_ALLOW:
            return replace(_FROZEN, offline=result.offline)
        return result

    def evaluate_policy(
        self, action: pb.Action, job: Job, plan: Plan, executor: ResolvedExecutor, *, thaw: bool = False
    ) -> Evaluation:
        """Returns the revisions that follow `action` when the policy is applied to its new `plan`.

        An action that has been PENDING is never allowed here, unless the freeze held it and `thaw` is set.
        """
        plan = self.flag_plan(job.place.workspace.name, plan)
        is_burst = job.proposal.HasField("burst")
        result = _BURST if is_burst else self.evaluate_facts(job, plan.facts)
        is_allowed = result.decision == pb.DECISION_ALLOW or result.rule == _FROZEN.rule
        hold = _CONCEALED if plan.HasField("concealment") else _get_hold(action, thaw)
        if is_allowed and hold and not is_burst:
            result = replace(hold, offline=result.offline)
        is_by_reviewer = job.requester.role == ROLE_REVIEWER
        verdict = pb.Verdict(decision=result.decision, rule=result.rule, grants=result.grants)
        verdict.reviewer = job.proposal.burst.reviewer
        # A reviewer's undo overrides even a deny rule.
        if is_by_reviewer and (result.decision != pb.DECISION_DENY or plan.facts.reverses):
            verdict = pb.Verdict(decision=pb.DECISION_ALLOW, reviewer=job.requester.name, self_approved=True)
        verdict.offline, verdict.explicit = result.offline, result.explicit or verdict.self_approved
        self._set_decision_time(verdict)

        if verdict.decision == pb.DECISION_ALLOW:
            revision = advance_state(action, pb.ACTION_STATE_APPROVED)
        elif verdict.decision == pb.DECISION_DENY:
            guidance = f"The policy's rule {result.rule} denies it. Find another way, or ask the operator."
            revision = advance_state(action, pb.ACTION_STATE_DENIED, result.reason, guidance)
        else:
            revision = advance_state(
                action, pb.ACTION_STATE_PENDING, result.reason, "It waits for a reviewer."
            )
        expiring_states = WAITING_STATES if revision.delegated else (pb.ACTION_STATE_PENDING,)
        if revision.state in expiring_states and not revision.HasField("expires_at"):
            revision.expires_at.FromNanoseconds(time.time_ns() + to_nanoseconds(self._pending_for))
        revision.verdict.CopyFrom(verdict)
        self.attach_plan(revision, plan)
        is_approved = verdict.decision == pb.DECISION_ALLOW
        return Evaluation(dispatch_approved(revision, executor) if is_approved else [revision], plan)

    def approve_action(self, action: pb.Action, reviewer: str, executor: ResolvedExecutor) -> list[pb.Action]:
        """Returns the revisions that follow `action` when `reviewer` approves it."""
        approved = advance_state(action, pb.ACTION_STATE_APPROVED)
        approved.verdict.decision = pb.DECISION_ALLOW
        approved.verdict.reviewer, approved.verdict.explicit = reviewer, True
        self._set_decision_time(approved.verdict)
        return dispatch_approved(approved, executor)

    def flag_plan(self, workspace: str, plan: Plan) -> Plan:
        """Returns a copy of `plan` with the policy's flags, or `plan` itself if the policy adds none."""
        facts = self._policy.with_flags(workspace, plan.facts)
        if facts == plan.facts:
            return plan
        flagged_plan = Plan()
        flagged_plan.CopyFrom(plan)
        flagged_plan.facts.CopyFrom(facts)
        return flagged_plan

    def compute_digest(self, workspace: str, action_id: str, plan: Plan) -> str:
        """Returns the digest of `plan` for one action, or for a dry run if `action_id` is empty.

        It is keyed, so that an agent can't test a guess at a file's content by recomputing it. Dry runs
        can be compared with each other, so a concealed one gets the digest of its outline.
        """
        plan_digest = plan.digest if action_id else plan.concealment.outline_digest or plan.digest
        return hmac.digest(
            self._digest_key, f"{workspace} {action_id} {plan_digest}".encode(), "sha256"
        ).hex()

    def attach_plan(self, action: pb.Action, plan: Plan) -> None:
        """Sets the digest and the facts of `action` from `plan`."""
        action.digest = self.compute_digest(action.workspace, action.id, plan)
        action.background = plan.background
        copy_facts(action, plan.facts)

    def _set_decision_time(self, verdict: pb.Verdict) -> None:
        verdict.decided_at.GetCurrentTime()
        if self._freeze.is_frozen_after(verdict):  # The replica that froze has a clock that is ahead.
            verdict.decided_at.CopyFrom(self._freeze.current.changed_at)


def is_held_by_freeze(action: pb.Action) -> bool:
    """Returns whether `action` is PENDING only because of a freeze."""
    return action.state == pb.ACTION_STATE_PENDING and action.verdict.rule == _FROZEN.rule


def _get_hold(action: pb.Action, thaw: bool) -> PolicyResult | None:
    """Returns the result that keeps `action` PENDING although the policy or a grant allows it, if any."""
    if is_held_by_freeze(action):
        return None if thaw else _FROZEN
    approved_by_reviewer = action.verdict.reviewer and not action.verdict.self_approved
    return _ALREADY_ASKED if action.state == pb.ACTION_STATE_PENDING or approved_by_reviewer else None
