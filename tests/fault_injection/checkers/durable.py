"""No acknowledged action, outcome or decision is lost."""

from interlock.states import is_final
from support.checks import get_state


def check_history(history):
    record = {action.id: action for action in history.record}
    for request in history.requests:
        if not request.responses:
            yield "unanswered", request.tag
        for answer in request.responses:
            stored = record.get(answer.id)
            if stored is None:
                yield "lost", request.tag
            elif stored.revision < answer.revision:
                yield "went back", request.tag
            elif is_final(answer) and _get_outcome(stored) != _get_outcome(answer):
                yield "outcome changed", request.tag

    for decision in history.decisions:
        stored = record.get(decision.action_id)
        if stored and (stored.verdict.reviewer, get_state(stored) != "REJECTED") != (
            decision.reviewer,
            decision.approved,
        ):
            yield "decision lost", stored.title

    for action in history.record:
        if not is_final(action):
            yield "never ended", action.title


def _get_outcome(action):
    return action.state, action.reason, action.run.id, action.paths
