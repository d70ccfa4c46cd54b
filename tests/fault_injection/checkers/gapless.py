"""Every monitor's stream is ordered, unique, complete and the same as the others'."""

from collections import defaultdict


def check_history(history):
    first = next(iter(history.streams.values()))
    for monitor, events in history.streams.items():
        if not len(events) == len({event.id for event in events}) == len({event.cursor for event in events}):
            yield "event repeated", monitor
        if events != first:
            yield "streams differ", monitor

        revisions_by_id = defaultdict(list)
        for event in events:
            if event.HasField("action"):
                revisions_by_id[event.action_id].append(event.action)
        for action in history.record:
            versions = revisions_by_id.pop(action.id, [])
            revisions = [version.revision for version in versions]
            if revisions != sorted(revisions):
                yield "out of order", (monitor, action.title)
            elif set(revisions) != set(range(1, action.revision + 1)):
                yield "incomplete", (monitor, action.title)
            elif versions[-1:] != [action]:
                yield "differs from the record", (monitor, action.title)
        for id in revisions_by_id:
            yield "not in the record", (monitor, id)
