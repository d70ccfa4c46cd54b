"""A tracer's spool becomes a change set that holds exactly the writes of its processes."""

import os
from datetime import timedelta

import grpc
import pytest

from interlock import proposals
from interlock.v1.action_pb2 import FLAG_IRREVERSIBLE, FLAG_OUTSIDE_WORKSPACE, FLAG_UNATTRIBUTED
from support.checks import assert_raises_reason, get_state, read_tree, wait_until

pytestmark = pytest.mark.usefixtures("require_tracing")

SETUP = """
mkdir -p src/deep node_modules/a; echo 1 > src/a; echo 2 > src/deep/b; echo 3 > node_modules/a/index.js
ln -s src/a link; head -c 3000000 /dev/zero > large
"""
COMMAND_LINES = [
    "echo new > src/a; echo more >> src/deep/b; echo x > created",
    "rm -r src node_modules link large",
    "mv src lib; echo edit >> lib/a",
    "mv src/a src/deep/b; chmod 700 src/deep; chmod +x large",
    "rm -r src; echo file > src; rm link; mkdir link",
    "mkdir node_modules/b; echo new > node_modules/b/index.js; echo new > node_modules/a/index.js",
    r"echo x > $'caf\xe9\\'; truncate -s 5 large",
]


def start_paused(harness, line, **options):
    """Starts a traced capture whose shell runs `line` and then waits for its standard input to close."""
    action_id = harness.begin_capture(traced=True, **options)
    marker = harness.root / f"ready-{action_id[-4:]}"
    tracer = harness.start_traced(f"{action_id}.1", f"{line}; mkfifo {marker.name}; cat")
    wait_until(marker.exists)
    marker.unlink()
    return action_id, tracer


def finish_paused(harness, action_id, tracer):
    tracer.communicate()
    return harness.end_capture(action_id)


def list_spools(harness):
    return os.listdir(harness.server.home / "spools")


@pytest.mark.parametrize("line", COMMAND_LINES)
def test_undo_and_redo_of_traced_command_restore_tree(harness, line):
    harness.run_shell(SETUP)
    before = read_tree(harness.root)
    action_id, _ = harness.run_traced(line)
    after = read_tree(harness.root)
    assert f"{action_id}.1" not in list_spools(harness)
    undo = harness.agent.propose(proposals.undo([action_id]))
    assert (get_state(undo), read_tree(harness.root)) == ("EXECUTED", before)
    harness.undo_actions(undo.id)
    assert read_tree(harness.root) == after


def test_end_capture_omits_failed_and_reverted_writes(harness):
    harness.run_shell("mkdir full; echo 1 > full/a")
    _, response = harness.run_traced("rmdir full || true; echo 1 > full/a; touch t; rm t")
    assert harness.format_paths(response) == []


def test_undo_of_traced_move_keeps_later_edit(harness):
    harness.run_shell("echo 1 > old")
    action_id, _ = harness.run_traced("mv old new")
    harness.run_shell("echo 2 >> new")
    harness.undo_actions(action_id)
    assert harness.server.read_files() == {"old": b"1\n2\n"}


def test_end_capture_counts_outside_path_without_naming_it(harness):
    harness.run_shell("echo only copy > ../letter")
    action_id, response = harness.run_traced("rm ../letter")
    assert FLAG_OUTSIDE_WORKSPACE in response.facts.flags
    assert b"letter" not in response.SerializeToString()
    harness.undo_actions(action_id)
    assert (harness.root.parent / "letter").read_text() == "only copy\n"


def test_end_capture_names_untraced_change_in_summary_only(harness):
    harness.run_shell("mkdir docs; echo old > docs/notes")
    paused = start_paused(harness, "echo 1 > mine")
    harness.run_shell("echo new > docs/notes")
    harness.agent.write("written", "1")
    response = finish_paused(harness, *paused)
    assert harness.format_paths(response) == ["mine"]
    assert ["docs/notes" in response.summary, "written" in response.summary] == [True, False]


def test_two_tracers_writing_one_file_make_only_that_file_uncertain(harness):
    paused = start_paused(harness, "echo 1 > first; exec 3>> log; echo a >&3")
    _, response = harness.run_traced("echo b >> log; echo 2 > second")
    assert harness.format_paths(response) == ["log?", "second"]
    assert harness.format_paths(finish_paused(harness, *paused)) == ["first", "log?"]


@pytest.mark.parametrize("ends_first", ["trace", "scan"])
@pytest.mark.parametrize("begins_first", ["trace", "scan"])
def test_overlapping_scan_excludes_traced_changes(harness, begins_first, ends_first):
    harness.run_shell(SETUP + "git init -q; git commit -q --allow-empty -m one; echo 0 > log")
    line = "echo new > src/a; rm -r node_modules/a; git branch traced; exec 3>> log; echo 1 >&3"
    scan_id = harness.begin_capture() if begins_first == "scan" else None
    paused = start_paused(harness, line)
    scan_id = scan_id or harness.begin_capture()
    harness.run_shell("echo 1 > hooked")
    if ends_first == "trace":
        finish_paused(harness, *paused)
    response = harness.end_capture(scan_id)
    assert (harness.format_paths(response), response.summary) == (["hooked"], "Changed 1 path.")
    if ends_first == "scan":
        finish_paused(harness, *paused)
    harness.undo_actions(paused[0])
    assert (harness.root / "src/a").read_text() == "1\n"


def test_scan_after_traced_command_starts_from_current_tree(harness):
    harness.run_captured("echo 1 > a")
    harness.run_traced("echo 2 > a; echo 2 > b")
    action_id, response = harness.run_captured("echo 3 > a")
    assert harness.format_paths(response) == ["a"]
    harness.undo_actions(action_id)
    assert harness.server.read_files() == {"a": b"2\n", "b": b"2\n"}


def test_also_scan_adds_untraced_change_as_unattributed(harness):
    action_id, tracer = start_paused(harness, "echo 1 > traced", also_scan=True)
    harness.run_shell("echo 1 > daemon")
    assert harness.format_paths(finish_paused(harness, action_id, tracer)) == ["daemon", "traced"]
    assert FLAG_UNATTRIBUTED in harness.agent.propose(proposals.undo([action_id])).flags


def test_also_scan_without_untraced_change_needs_no_review(harness):
    action_id, _ = harness.run_traced("echo 1 > traced", also_scan=True)
    assert get_state(harness.agent.propose(proposals.undo([action_id]))) == "EXECUTED"


def test_spool_written_before_its_capture_is_journaled_once(harness):
    harness.start_traced("exec-ab-1", "echo 1 > a").communicate()
    responses = [harness.end_capture(harness.begin_capture(traced=True, spool_id="exec-ab-1")) for _ in "12"]
    assert [*map(harness.format_paths, responses)] == [["a"], []]


def test_begin_capture_with_path_as_spool_id_is_refused(harness):
    with pytest.raises(grpc.RpcError) as error:
        harness.begin_capture(traced=True, spool_id="../backups")
    assert error.value.code() == grpc.StatusCode.INVALID_ARGUMENT


@pytest.mark.parametrize("is_orphan", [False, True])
def test_spool_survives_kill_of_tracer_and_server(create_harness, is_orphan):
    harness = create_harness()
    harness.run_shell("echo 1 > removed; echo 2 > open")
    limit = timedelta(seconds=3 if is_orphan else 600)
    action_id, tracer = start_paused(harness, "rm removed; exec 3> open; echo new >&3", limit=limit)
    tracer.kill()
    tracer.communicate()
    harness.server.restart()
    if is_orphan:
        wait_until(lambda: not list_spools(harness))
    assert "open?" in harness.format_paths(harness.end_capture(action_id))
    harness.undo_actions(action_id, paths=["."])
    assert harness.server.read_files() == {"removed": b"1\n", "open": b"2\n"}


def test_quota_evicts_other_session_and_keeps_running_session(create_harness):
    harness = create_harness(backups__quota="1MiB")
    harness.run_shell("for name in a b c; do head -c 600000 /dev/urandom > $name; done")
    old_id, _ = harness.run_traced("rm a", session="old")
    kept_id, _ = harness.run_traced("rm b", session="running")
    _, response = harness.run_traced("! rm c", session="running")
    assert (harness.format_paths(response), "backups.quota" in response.summary) == ([], True)
    wait_until(lambda: len([*(harness.server.home / "backups").glob("?" * 64)]) == 1)
    with assert_raises_reason("BACKUP_EXPIRED"):
        harness.undo_actions(old_id)
    harness.undo_actions(kept_id)
    assert sorted(harness.server.read_files()) == ["b", "c"]


def test_undo_keeps_new_file_if_before_image_was_skipped(harness):
    harness.run_shell("head -c 100000 /dev/urandom > data")
    action_id = harness.begin_capture(traced=True)
    config = {"byte_budget": 1000, "allow_missing_images": True}
    harness.start_traced(f"{action_id}.1", "gzip data; mkdir empty", **config).communicate()
    assert FLAG_IRREVERSIBLE in harness.end_capture(action_id).facts.flags
    harness.undo_actions(action_id)
    assert os.listdir(harness.root) == ["data.gz"]


def test_commit_by_other_process_is_not_attributed_to_traced_command(harness):
    harness.run_shell("git init -q -b main; echo 1 > a; git add a; git commit -qm one; touch a")
    paused = start_paused(harness, "git status -s; git branch agent")
    harness.run_shell("echo 2 > a; git commit -qam two")
    assert harness.format_paths(finish_paused(harness, *paused)) == [".git/refs/heads/agent"]


@pytest.mark.parametrize(
    "line",
    [
        "rm -rf .git",
        "rm -rf .git; git init -q",
        "rm -rf .git/*; git init -q",
        "rm .git/HEAD",
        "rm -rf .git/objects/*",
        "rm -rf .git/refs",
        "git config user.name other; echo exit > .git/hooks/pre-commit",
        "git branch -qD side; git reflog expire --expire=now --all; git gc -q --prune=now",
        "git worktree add -q nested -b task; cd nested; echo 2 > a; git commit -qam two",
    ],
)
def test_undo_of_traced_command_restores_repository(harness, line):
    read_state = "git fsck --no-dangling; git log --all; git worktree list; cat .git/config; ls . .git/hooks"
    harness.run_shell(
        "git init -q -b main; echo 1 > a; git add a; git commit -qm one; git switch -qc side;"
        "echo side > a; git commit -qam side; git switch -q main"
    )
    before = harness.run_shell(read_state)
    action_id, response = harness.run_traced(line)
    assert FLAG_IRREVERSIBLE not in response.facts.flags
    harness.undo_actions(action_id)
    assert harness.run_shell(read_state) == before


def test_undo_removes_repository_created_by_traced_command(harness):
    action_id, _ = harness.run_traced("git init -q; echo 1 > a; git add a; git commit -qm one")
    harness.undo_actions(action_id)
    assert os.listdir(harness.root) == []
