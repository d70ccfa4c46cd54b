"""A command's file changes are captured, and can be undone like an edit."""

import os
import random

import pytest

from interlock.v1.action_pb2 import FLAG_INTENT_BREACH, FLAG_IRREVERSIBLE
from support.checks import assert_raises_reason, read_tree, wait_until

SETUP = """
mkdir -p src/deep empty out; echo a > src/a; echo b > src/deep/b; echo K=1 > .env; echo 7 > out/r.csv
echo old > f; chmod 750 src/a; chmod 700 empty; ln -s src/a link; head -c 1500000 /dev/urandom > blob
printf odd > "$(printf 'a\\377\\\\b\\nc')"
"""
COMMAND_LINES = [
    "rm -rf ./* .env",
    "sed -i s/old/new/ f; echo more >> src/a",
    "mv src lib; mv f src",
    "rm -r src; echo file > src; rm f; mkdir f; touch f/inner",
    "chmod 644 src/a; chmod 755 empty; ln -sfn f link",
    "rm link; mkdir link; rm -r out; ln -s /etc out",
    ": > blob",
    "head -c 3000000 /dev/zero > blob",
    "mkdir -p x/y/z; cp -a src x/y/z",
    "touch -r f stamp; echo new > f; touch -r stamp f; rm stamp",
]


@pytest.mark.parametrize("line", COMMAND_LINES)
def test_undo_and_redo_of_command_restore_tree(harness, line):
    harness.run_shell(SETUP)
    before = read_tree(harness.root)
    action_id, captured = harness.run_captured(line)
    after = read_tree(harness.root)
    assert after != before
    assert captured.facts.undoable
    undone = harness.undo_actions(action_id)
    assert read_tree(harness.root) == before
    harness.undo_actions(undone.id)
    assert read_tree(harness.root) == after


def test_undo_of_command_without_changes_is_rejected(harness):
    harness.run_shell(SETUP)
    action_id, captured = harness.run_captured("touch f; cp f g; mv g f")
    assert (harness.format_paths(captured), captured.facts.undoable) == ([], False)
    with assert_raises_reason("NOTHING_TO_UNDO"):
        harness.undo_actions(action_id)


def test_capture_detects_rapid_same_size_writes(harness):
    for number in range(20):
        (harness.root / "f").write_text(f"mine {number:02}")
        action_id = harness.begin_capture()
        (harness.root / "f").write_text(f"yours{number:02}")
        harness.end_capture(action_id)
        harness.undo_actions(action_id)
        assert (harness.root / "f").read_text() == f"mine {number:02}"


def test_capture_summary_names_uncovered_paths(harness):
    harness.run_shell(
        "mkdir -p node_modules target/in; touch node_modules/a; head -c 3000000 /dev/zero > big; echo 1 > f"
    )
    action_id, captured = harness.run_captured(
        "rm -r node_modules big f; touch target/in/a; mkfifo pipe; mkdir __pycache__"
    )
    assert harness.format_paths(captured) == ["f"]
    assert captured.summary.endswith("big, node_modules, pipe.")
    harness.undo_actions(action_id)
    assert sorted(os.listdir(harness.root)) == ["__pycache__", "f", "pipe", "target"]


def test_capture_with_full_baseline_leaves_largest_files_uncovered(create_harness):
    harness = create_harness(capture__workspace_bytes="500KiB")
    harness.run_shell("for n in 1 2 4; do head -c ${n}00000 /dev/urandom > f$n; done")
    _, captured = harness.run_captured("rm f*")
    assert harness.format_paths(captured) == ["f1", "f2"]
    assert "f4" in captured.summary


def test_undo_of_root_removal_restores_tree(harness):
    harness.run_shell(SETUP)
    before = read_tree(harness.root)
    action_id, _ = harness.run_captured('rm -rf "$PWD"')
    harness.undo_actions(action_id)
    assert read_tree(harness.root) == before


def test_capture_lists_concurrent_save_and_undo_can_exclude_it(harness):
    harness.run_shell("echo 1 > mine; echo 1 > f")
    action_id, captured = harness.run_captured("echo 2 > f; echo 2 > mine")
    assert harness.format_paths(captured) == ["f", "mine"]
    harness.undo_actions(action_id, except_paths=["mine"])
    assert harness.server.read_files() == {"f": b"1\n", "mine": b"2\n"}


def test_capture_excludes_concurrent_file_actions(harness):
    harness.run_shell("for f in before after both alone; do seq 9 > $f; done")
    action_id = harness.begin_capture()
    harness.run_shell("sed -i s/1/one/ before both")
    for name in ("before", "after", "both", "alone"):
        harness.agent.edit(name, "5", "five")
    harness.agent.write("new/kept", "1")
    harness.agent.write("removed", "1")
    harness.run_shell("sed -i s/9/nine/ after both; rm removed")
    assert harness.format_paths(harness.end_capture(action_id)) == ["after", "before", "both?", "removed"]
    harness.undo_actions(action_id, except_paths=["both"])
    files = harness.server.read_files()
    assert files["before"] == files["after"] == files["alone"] == b"1\n2\n3\n4\nfive\n6\n7\n8\n9\n"
    assert files["new/kept"] == files["removed"] == b"1"


def test_overlapping_captures_mark_only_shared_changes_uncertain(harness):
    first = harness.begin_capture()
    harness.run_shell("echo 1 > first")
    second = harness.begin_capture("bo")
    harness.run_shell("echo 1 > either")
    assert harness.format_paths(harness.end_capture(first)) == ["either?", "first"]
    harness.run_shell("echo 1 > second")
    assert harness.format_paths(harness.end_capture(second)) == ["either?", "second"]
    with assert_raises_reason("UNDO_CONFLICT"):
        harness.undo_actions(first)
    harness.undo_actions(first, except_paths=["either"])
    harness.undo_actions(second, paths=["either"])
    assert harness.server.read_files() == {"second": b"1\n"}


def test_capture_of_named_paths_takes_precedence_over_command(harness):
    command = harness.begin_capture()
    tool = harness.begin_capture(paths=["new/f"])
    harness.run_shell("mkdir new; echo 1 > new/f; echo 1 > other")
    assert harness.format_paths(harness.end_capture(tool)) == ["new", "new/f"]
    assert harness.format_paths(harness.end_capture(command)) == ["other"]


def test_capture_survives_server_kill_and_ends_once(create_harness):
    harness = create_harness()
    harness.run_shell("echo 1 > f")
    action_id = harness.begin_capture()
    harness.run_shell("echo 2 > f")
    harness.server.restart()
    captured = harness.end_capture(action_id, unobserved=True)
    assert harness.format_paths(captured) == ["f?"]
    harness.run_shell("echo 1 > later")
    assert harness.end_capture(action_id) == captured
    harness.undo_actions(action_id, paths=["f"])
    assert harness.server.read_files() == {"f": b"1\n", "later": b"1\n"}


def test_expired_capture_stops_making_others_uncertain(harness):
    harness.begin_capture(limit={"nanos": 1})
    names = iter(range(1000))
    wait_until(lambda: "?" not in harness.format_paths(harness.run_captured(f"touch {next(names)}")[1])[0])


def test_capture_flags_change_to_claimed_path(harness):
    harness.server.create_client("bo", "agent", workspace=harness.root).claim(["src"])
    assert FLAG_INTENT_BREACH in harness.run_captured("mkdir src; touch src/a")[1].facts.flags
    assert not harness.run_captured("touch other")[1].facts.flags


def test_baseline_over_quota_keeps_backups_and_is_dropped_with_workspace(create_harness):
    harness = create_harness(backups__quota="300KiB")
    harness.run_shell("head -c 1000000 /dev/urandom > large; echo 1 > f")
    small, _ = harness.run_captured("echo 2 > f")
    assert harness.reviewer.storage().backup_bytes < 1000 < harness.reviewer.storage().baseline_bytes
    assert FLAG_IRREVERSIBLE in harness.run_captured("rm large")[1].facts.flags
    harness.undo_actions(small)
    harness.reviewer.remove_workspace(harness.root)
    wait_until(lambda: not harness.reviewer.storage().baseline_bytes)
    wait_until(lambda: os.listdir(harness.server.home / "backups") == ["incoming"])


def test_undo_of_random_commands_restores_each_earlier_tree(harness):
    rng = random.Random(7)
    names = ["a", "b", "a/a", "a/b", "b/a", "a/a/b"]
    templates = [
        "echo $RANDOM > {}",
        "rm -rf {}",
        "mkdir -p {}",
        "mv {} {}",
        "ln -s {} {}",
        "cp -a {} {}",
        "chmod 700 {}",
    ]
    history = []
    for _ in range(40):
        steps = [rng.choice(templates).format(*rng.sample(names, 2)) for _ in range(4)]
        before = read_tree(harness.root)
        action_id, captured = harness.run_captured(
            f"RANDOM={rng.randrange(99)}; set +e; {'; '.join(steps)}; true"
        )
        assert captured.facts.undoable == (read_tree(harness.root) != before)
        if captured.facts.undoable:
            history.append((action_id, before))
    assert len(history) > 20
    for action_id, before in reversed(history):
        harness.undo_actions(action_id)
        assert read_tree(harness.root) == before
