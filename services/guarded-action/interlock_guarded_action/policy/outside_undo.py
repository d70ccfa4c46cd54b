"""The built-in rule that a reviewer decides on an agent's undo of paths outside the workspace."""

from interlock.v1 import action_pb2 as pb
from interlock.v1.executor_pb2 import Facts, Job
from interlock.v1.identity_pb2 import ROLE_REVIEWER
from interlock_guarded_action.policy.evaluator import FLAGGED, PolicyResult


def evaluate_outside_undo(job: Job, facts: Facts) -> list[PolicyResult]:
    """Returns an ASK result for such an undo. No allow rule or grant can apply: `facts` lacks the paths."""
    is_agent_undo = job.proposal.HasField("undo") and job.requester.role != ROLE_REVIEWER
    if is_agent_undo and pb.FLAG_OUTSIDE_WORKSPACE in facts.flags:
        reason = "It undoes changes outside the workspace."
        return [PolicyResult(pb.DECISION_ASK, FLAGGED, reason, ignores_grants=True)]
    return []
