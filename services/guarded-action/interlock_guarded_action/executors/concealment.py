"""Plans whose outcome depends on a file that their proposer may not read without asking.

Until such a plan is approved, its `facts` are those of an outline that depends on no file's content. The
verdict, the action's record, its events and the index of changed paths all derive from those facts.
"""

from interlock.v1.action_pb2 import TouchedPath
from interlock.v1.executor_pb2 import Plan


def conceal_plan(plan: Plan, outline: Plan, restricted: TouchedPath) -> None:
    """Replaces the facts of `plan` with those of `outline` plus `restricted`, and stores the actual facts."""
    if all(touched.path != restricted.path for touched in outline.facts.paths):
        outline.facts.paths.append(restricted)
    outline.facts.read_restricted = True
    if plan.HasField("refusal"):
        plan.facts.CopyFrom(outline.facts)
        plan.preview.notes.append(f"It can't be applied. {plan.refusal.reason}: {plan.refusal.message}")
        plan.preview.notes.append(
            f"The agent may not read {restricted.path} without asking. Approving tells it that this failed."
        )
    plan.concealment.actual_facts.CopyFrom(plan.facts)
    plan.concealment.actual_facts.read_restricted = True
    plan.concealment.outline_preview.CopyFrom(outline.preview)
    plan.concealment.outline_digest = outline.digest
    plan.facts.CopyFrom(outline.facts)


def reveal_plan(plan: Plan) -> Plan:
    """Returns a copy of a concealed `plan` with its actual facts, or else `plan` itself."""
    if not plan.HasField("concealment"):
        return plan
    revealed = Plan()
    revealed.CopyFrom(plan)
    revealed.facts.CopyFrom(plan.concealment.actual_facts)
    revealed.ClearField("concealment")
    return revealed
