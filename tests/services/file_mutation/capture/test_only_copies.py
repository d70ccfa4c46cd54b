"""Undo deletes and overwrites nothing that may be the only copy of content without a backup."""

import os
import sqlite3
from contextlib import closing

import pytest

from interlock import proposals
from interlock.v1.change_set_pb2 import ChangeSet
from interlock.v1.executor_pb2 import Result
from support.checks import assert_raises_reason, get_state, read_tree

SETUP = """
head -c 3000000 /dev/zero > big; echo old > existing; echo covered > removed
mkdir -p .venv/lib/empty node_modules/x/lib target ../outside/docs
echo fix > .venv/lib/patched.py; touch .venv/lib/__init__.py; echo covered > .venv/same; ln -s lib .venv/lib64
echo fix > node_modules/x/lib/patched.js; echo built > target/out
echo report > ../outside/report; echo letter > ../outside/docs/letter; touch -d 2020-01-01 ../outside/report
"""


@pytest.mark.parametrize(
    ("command", "copy_path"),
    [
        ("mv .venv .venv.bak", ".venv.bak"),
        ("gzip big", "big.gz"),
        ("split -b 1000000 big part-; rm big", "part-ac"),
        ("gzip -c big > existing; rm big", "existing"),
        ("gzip -c big > big.gz; : > big", "big.gz"),
        ("tar czf x.tgz node_modules/x; rm -r node_modules/x", "x.tgz"),
        ("tar czf target.tgz target; rm -r target; mkdir target; touch target/out", "target.tgz"),
        ("mv node_modules/x/lib/patched.js .", "patched.js"),
        ("mv node_modules/x/lib/patched.js .; echo more >> patched.js", "patched.js"),
        ("mv ../outside/report .", "report"),
        ("mv ../outside/report existing", "existing"),
        ("mv ../outside/docs .", "docs"),
        ("cp -p ../outside/report .; rm ../outside/report", "report"),  # As `mv` between file systems does.
    ],
)
def test_undo_retains_possible_copy_and_restores_deleted_file(harness, command, copy_path):
    harness.run_shell(SETUP)
    action_id, captured = harness.run_captured(f"{command}; rm removed")
    expected = read_tree(harness.root)
    preview = harness.reviewer.preview(proposals.undo([action_id])).preview
    undone = harness.undo_actions(action_id)
    assert (harness.root / "removed").read_text() == "covered\n"
    (harness.root / "removed").unlink()
    assert read_tree(harness.root) == expected
    assert all(copy_path in text for text in (captured.summary, undone.run.summary, " ".join(preview.notes)))


@pytest.mark.parametrize(
    "command",
    [
        "mkdir node_modules/y; echo new > existing; echo new > lockfile",
        "head -c 3000000 /dev/zero > another; echo new > existing",
        "mv existing renamed; echo more >> renamed",
        "cp -p existing duplicate",
        "rm pipe; echo new > existing",
    ],
)
def test_undo_without_uncovered_removal_reverses_all_covered_changes(harness, command):
    harness.run_shell(f"{SETUP}mkfifo pipe")
    action_id, captured = harness.run_captured(command)
    undone = harness.undo_actions(action_id)
    assert [path.path for path in undone.paths] == harness.format_paths(captured)
    assert (harness.root / "existing").read_text() == "old\n"


def test_undo_with_unchanged_large_file_open_for_writing_reverses_changes(harness):
    harness.run_shell(SETUP)
    with (harness.root / "big").open("r+b"):
        action_id, captured = harness.run_captured("echo new > existing")
        harness.undo_actions(action_id)
    assert "big" not in captured.summary
    assert (harness.root / "existing").read_text() == "old\n"


def test_undo_with_only_retained_paths_is_rejected_until_reviewer_names_them(harness):
    harness.run_shell(SETUP)
    action_id, captured = harness.run_captured("gzip big")
    assert not captured.facts.undoable
    for selected_paths in (None, ["."]):
        with assert_raises_reason("UNDO_CONFLICT"):
            harness.undo_actions(action_id, paths=selected_paths)
    with assert_raises_reason("UNDO_CONFLICT"):
        harness.agent.propose(proposals.undo([action_id], ["big.gz"]))
    harness.undo_actions(action_id, paths=["big.gz"])
    assert not (harness.root / "big.gz").exists()


def test_undo_of_copy_and_later_removal_retains_copy(harness):
    harness.run_shell(SETUP)
    copy_id, _ = harness.run_captured("gzip -k big")
    removal_id, _ = harness.run_captured("rm big removed")
    harness.undo_actions(copy_id, removal_id)
    assert {"big.gz", "removed"} <= set(os.listdir(harness.root))


def test_undo_of_irreversible_command_retains_new_file(harness):
    harness.run_shell(SETUP)
    action_id = harness.begin_capture()
    harness.run_shell("tar czf docs.tgz -C ../outside docs; rm -r ../outside/docs removed")
    harness.end_capture(action_id, irreversible=True)
    harness.undo_actions(action_id)
    assert {"docs.tgz", "removed"} <= set(os.listdir(harness.root))


def test_undo_retains_stash_that_holds_large_file(harness):
    harness.run_shell(
        "git init -q; git commit -q --allow-empty -m init; head -c 3000000 /dev/zero > big; echo 1 > f"
    )
    harness.undo_actions(harness.run_captured("git stash -qu")[0])
    assert (harness.root / "f").exists()
    assert len(harness.run_shell("git show stash^3:big")) == 3_000_000


def test_undo_summary_names_every_unrestored_path(harness):
    names = [f"large-{index}" for index in range(8)]
    harness.run_shell(f"truncate -s 3000000 {' '.join(names)}; echo 1 > f")
    summary = harness.undo_actions(harness.run_captured("rm large-* f")[0]).run.summary
    assert all(name in summary for name in names)


def test_undo_of_entry_without_scan_report_retains_copy_and_asks(create_harness):
    harness = create_harness()
    if not (harness.server.home / "file-mutation.sqlite").exists():
        pytest.skip("the test edits the SQLite journal")
    harness.run_shell(SETUP)
    action_id, _ = harness.run_captured("mv .venv .venv.bak; rm removed")
    with closing(sqlite3.connect(harness.server.home / "file-mutation.sqlite")) as database, database:
        (stored,) = database.execute("SELECT change_set FROM journal").fetchone()
        (result,) = database.execute("SELECT result FROM journal").fetchone()
        change_set, result = ChangeSet.FromString(stored), Result.FromString(result)
        change_set.ClearField("scan")
        for change in change_set.changes:
            change.external_origin = False
        result.summary = "Changed 8 paths. Undo doesn't cover what happened to .venv."
        row = change_set.SerializeToString(), result.SerializeToString()
        database.execute("UPDATE journal SET change_set = ?, result = ?", row)
    undo = harness.agent.propose(proposals.undo([action_id]))
    assert get_state(undo) == "PENDING"
    assert [path.path for path in undo.paths] == ["removed"]
