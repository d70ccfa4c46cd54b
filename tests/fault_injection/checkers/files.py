"""The files contain the effects of the recorded actions, and nothing else."""

from collections import Counter, defaultdict

from fault_injection.history import END
from support.checks import compute_sha256, get_state


def check_history(history):
    yield from _check_lines(history)
    yield from _check_hashes(history)


def _check_lines(history):
    record = {action.id: get_state(action) for action in history.record}
    states = {
        request.tag: record.get(answer.id) for request in history.requests for answer in request.responses
    }
    undone = {request.undoes for request in history.requests if states.get(request.tag) == "EXECUTED"}
    certain, possible = defaultdict(set), defaultdict(set)
    for request in history.requests:
        for path in request.paths:
            if states.get(request.tag) == "EXECUTED" and request.tag not in undone:
                certain[request.workspace, path].add(request.tag)
            elif states.get(request.tag) == "INTERRUPTED" and request.kind == "command":
                possible[request.workspace, path].add(request.tag)

    for file in history.files.keys() - {
        (request_entry.workspace, path) for request_entry in history.requests for path in request_entry.paths
    }:
        if history.files[file] != END.encode():
            yield "stray file", file
    for file in history.files.keys() | certain.keys():
        tags = set(history.list_tags(*file))
        for tag in certain[file] - tags:
            yield "recorded but not there", tag
        for tag in tags - certain[file] - possible[file]:
            yield "there but not recorded", tag


def _check_hashes(history):
    """Each version of a file was created as often as it was replaced, except the first and the last."""
    created, replaced = defaultdict(Counter), defaultdict(Counter)
    for action in history.record:
        if action.family == "file" and get_state(action) == "EXECUTED":
            for touched in action.paths:
                created[action.workspace, touched.path][touched.after_sha256] += 1
                replaced[action.workspace, touched.path][touched.before_sha256] += 1
    for file in created:
        first, last = compute_sha256(END.encode()), compute_sha256(history.files.get(file, b""))
        if created[file] + Counter([first]) != replaced[file] + Counter([last]):
            yield "hashes don't chain", file
