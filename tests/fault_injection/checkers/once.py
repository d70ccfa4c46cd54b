"""No request becomes two actions, no action is decided twice, and none runs twice."""

from collections import Counter


def check_history(history):
    for tag in _list_duplicates(action.title for action in history.record):
        yield "two actions", tag
    for id in _list_duplicates(decision.action_id for decision in history.decisions):
        yield "decided twice", id
    for workspace, path in history.files:
        for tag in _list_duplicates(history.list_tags(workspace, path)):
            yield "ran twice", tag


def _list_duplicates(items):
    return [item for item, count in Counter(items).items() if count > 1]
