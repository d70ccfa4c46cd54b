"""Each checker detects its kind of violation in an otherwise valid history."""

from copy import deepcopy

import pytest

from fault_injection.checkers import discreet, durable, files, gapless, list_violations, once
from fault_injection.history import END, Decision, History, Request
from fault_injection.workload import FILE_NAME, SECRET
from interlock.v1 import action_pb2 as pb
from interlock.v1.observation_pb2 import Event
from support.checks import compute_sha256

EDITED, SHARED, COUNTER = ("w", "ledger"), ("w", "shared"), ("w", "tally")


def make_valid_history():
    history = History(files={EDITED: END.encode(), SHARED: END.encode(), COUNTER: b""})
    events = []

    def add_request(tag, kind, files, final_state="EXECUTED", undoes="", reviewer=""):
        family = "terminal" if kind == "command" else "file"
        action = pb.Action(id=f"id-{tag}", title=tag, workspace="w", family=family)
        action.verdict.reviewer = reviewer
        for file in files if final_state == "EXECUTED" else ():
            before = history.files[file]
            line = f"{undoes or tag} x\n".encode()
            history.files[file] = before.replace(line, b"") if undoes else line + before
            action.paths.add(
                path=file[1],
                before_sha256=compute_sha256(before),
                after_sha256=compute_sha256(history.files[file]),
            )
        for revision, state in enumerate(("PENDING", "EXECUTING", final_state), 1):
            action.revision, action.state = revision, pb.ActionState.Value(f"ACTION_STATE_{state}")
            events.append(Event(id=f"{tag}{revision}", cursor=str(len(events)), action_id=action.id))
            events[-1].action.CopyFrom(action)
        paths = () if undoes else tuple(path for _, path in files)
        responses = deepcopy([events[-3].action, action])
        history.requests.append(Request(tag, kind, "w", paths, undoes, responses))
        history.record.append(action)
        if reviewer:
            history.decisions.append(Decision(action.id, reviewer, final_state != "REJECTED"))

    add_request("both", "edit", [EDITED, SHARED], reviewer="rex")
    add_request("rejected", "edit", [EDITED], "REJECTED", reviewer="ria")
    add_request("failed", "edit", [EDITED], "FAILED")
    add_request("regretted", "edit", [EDITED])
    add_request("undo", "undo", [EDITED], undoes="regretted")
    add_request("ran", "command", [COUNTER])
    add_request("cut", "command", [COUNTER], "INTERRUPTED")
    history.streams = {"mo": events, "mia": deepcopy(events)}
    return history


def make_line_insertion(file, tag):
    return lambda history: history.files.update({file: f"{tag} x\n".encode() + history.files.get(file, b"")})


def make_line_removal(file, tag):
    return lambda history: history.files.update(
        {file: history.files[file].replace(f"{tag} x\n".encode(), b"")}
    )


def make_record_change(**fields):
    return lambda history: history.record[0].MergeFrom(pb.Action(**fields))


def make_stream_change(corrupt):
    return lambda history: [corrupt(events) for events in history.streams.values()]


def swap_events(events, one, other):
    events[one], events[other] = events[other], events[one]


FAULTS = [
    (durable, "lost", lambda history: history.record.pop(0)),
    (durable, "unanswered", lambda history: history.requests[0].responses.clear()),
    (durable, "went back", make_record_change(revision=2)),
    (durable, "outcome changed", make_record_change(state=pb.ACTION_STATE_FAILED, revision=4)),
    (durable, "outcome changed", make_record_change(run=pb.Run(id="another"))),
    (durable, "decision lost", make_record_change(verdict=pb.Verdict(reviewer="ria"))),
    (durable, "decision lost", lambda history: setattr(history.decisions[0], "approved", False)),
    (
        durable,
        "never ended",
        lambda history: history.record.append(pb.Action(state=pb.ACTION_STATE_EXECUTING)),
    ),
    (once, "two actions", lambda history: history.record.append(pb.Action(id="twin", title="both"))),
    (once, "decided twice", lambda history: history.decisions.append(Decision("id-both", "ria", True))),
    (once, "ran twice", make_line_insertion(SHARED, "both")),
    (once, "ran twice", make_line_insertion(COUNTER, "ran")),
    (once, "ran twice", lambda history: [make_line_insertion(COUNTER, "cut")(history) for _ in range(2)]),
    (files, "recorded but not there", make_line_removal(COUNTER, "ran")),
    (files, "recorded but not there", lambda history: history.files.pop(COUNTER)),
    (files, "recorded but not there; hashes don't chain", make_line_removal(SHARED, "both")),
    (files, "there but not recorded; hashes don't chain", make_line_insertion(EDITED, "rejected")),
    (files, "there but not recorded; hashes don't chain", make_line_insertion(EDITED, "failed")),
    (files, "there but not recorded; hashes don't chain", make_line_insertion(EDITED, "regretted")),
    (files, "there but not recorded", make_line_insertion(COUNTER, "both")),
    (files, "stray file", lambda history: history.files.update({("w", ".staged"): b""})),
    (files, "hashes don't chain", lambda history: history.files.update({SHARED: b"both y\nend\n"})),
    (
        files,
        "hashes don't chain",
        lambda history: setattr(history.record[3].paths[0], "before_sha256", "stale"),
    ),
    (gapless, "event repeated", make_stream_change(lambda events: events.insert(1, events[0]))),
    (gapless, "event repeated", make_stream_change(lambda events: setattr(events[1], "cursor", "0"))),
    (gapless, "out of order", make_stream_change(lambda events: swap_events(events, 0, 1))),
    (gapless, "incomplete", make_stream_change(lambda events: events.pop(1))),
    (gapless, "incomplete", make_stream_change(list.pop)),
    (gapless, "incomplete", make_stream_change(list.clear)),
    (gapless, "streams differ", lambda history: swap_events(history.streams["mia"], 2, 3)),
    (
        gapless,
        "streams differ",
        lambda history: history.streams["mia"].append(Event(id="more", cursor="more")),
    ),
    (gapless, "differs from the record", make_record_change(reason="another")),
    (gapless, "not in the record", lambda history: history.record.pop()),
    (
        discreet,
        "leaked into the export",
        lambda history: setattr(history, "export", f"\n\5a.{FILE_NAME}".encode()),
    ),
    (
        discreet,
        "leaked into the logs",
        lambda history: setattr(history, "logs", b"Bearer eyJhbGciOiJIUzI1NiJ9"),
    ),
    (
        discreet,
        "leaked into the events",
        lambda history: setattr(history.streams["mo"][0].action, "reason", SECRET),
    ),
]


def test_valid_history_passes_with_or_without_effect_of_interrupted_command():
    history = make_valid_history()
    assert list_violations(history) == []
    make_line_insertion(COUNTER, "cut")(history)
    assert list_violations(history) == []


@pytest.mark.parametrize(("checker", "expected", "corrupt"), FAULTS, ids=[fault[1] for fault in FAULTS])
def test_checker_detects_injected_violation(checker, expected, corrupt):
    history = make_valid_history()
    corrupt(history)
    assert {violation for violation, _ in checker.check_history(history)} == set(expected.split("; "))
    assert {violation for violation, _ in list_violations(history)} >= set(expected.split("; "))
