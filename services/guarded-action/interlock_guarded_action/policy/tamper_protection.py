"""The built-in rule that denies agents access to Interlock's set-up.

No policy, grant or approval overrides it.
"""

from interlock.v1 import action_pb2 as pb
from interlock.v1.executor_pb2 import Facts, Job
from interlock.v1.identity_pb2 import ROLE_REVIEWER
from interlock_common.workspace.hook_files import is_hook_file
from interlock_guarded_action.policy.evaluator import PolicyResult

_REASON = (
    "Only the operator may act through Interlock's command line, use its home or change an agent's hooks, "
    "so ask the user to do it. Commands that only report, such as `interlock status`, are open to you. "
    "To try others, put INTERLOCK_HOME= and a scratch directory's path right before each."
)


def evaluate_tampering(job: Job, facts: Facts) -> list[PolicyResult]:
    """Returns a DENY result if an agent changes a hook file or `facts` has FLAG_SET_UP.

    A command's paths are only those that it names, so for a command the executor's flag decides.
    """
    changes_hooks = job.proposal.family == "file" and any(
        touched.effect != pb.EFFECT_READ and _is_hook_file(touched) for touched in facts.paths
    )
    if job.requester.role != ROLE_REVIEWER and (changes_hooks or pb.FLAG_SET_UP in facts.flags):
        return [PolicyResult(pb.DECISION_DENY, "(set-up)", _REASON, ignores_grants=True)]
    return []


def _is_hook_file(touched: pb.TouchedPath) -> bool:
    """Only file names need a test: the facts list the files of a deleted or moved directory."""
    return any(
        name.lower().endswith((".json", ".toml")) and is_hook_file(name)
        for name in (touched.path, touched.via)
    )
