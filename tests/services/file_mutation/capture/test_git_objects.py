"""Undo survives `git gc`, and a failed undo leaves git's state intact."""

import os
import shutil

import pytest

from interlock.v1.action_pb2 import FLAG_IRREVERSIBLE
from support.checks import read_tree
from support.repositories import RepositoryHarness
from support.subprocess_server import SubprocessServer

SETUP = """
git init -q -b main
for n in 1 2; do echo $n > a; git add .; git commit -qm $n; done
git tag -a v1 -m v1; git switch -qc side; echo side > a; git commit -qam side; git switch -q main
for n in old keep1 keep2; do echo $n > a; echo $n > untracked; git stash -qu -m $n; done
"""
PRUNE = "git reflog expire --expire=now HEAD $(git for-each-ref --format='%(refname)' refs/heads)\n"
PRUNE += "git gc -q --prune=now\n"
READ_STATE = "git for-each-ref; git rev-parse HEAD; git ls-files -s; git stash list --format='%H %gs'"
CLONE = "git update-ref refs/remotes/o/main main~; git symbolic-ref refs/remotes/o/HEAD refs/remotes/o/main"


def read_state(harness):
    harness.run_shell("git fsck --no-dangling")
    return read_tree(harness.root), harness.run_shell(READ_STATE)


@pytest.mark.parametrize(
    ("setup", "line"),
    [
        ("", "git stash drop -q stash@{2}"),
        ("", "git stash clear"),
        ("", "git stash pop -q"),
        ("", "git branch -qD side; git tag -d v1"),
        ("git branch -qD side; git tag -d v1; git stash clear", "git reset -q --hard HEAD~"),
        (f"git stash clear; {CLONE}", "echo 3 > a; git commit -qa --amend -m amended"),
        ("echo staged > a; git add a; echo unstaged > a", "git add a"),
        ("git switch -q --detach; git commit -q --allow-empty -m detached", "git switch -q main"),
        ("echo 3 > a; git commit -qam 3; git merge side || git branch -qD side", "git merge --abort"),
        ("", "echo 3 > a; git commit -qam 3"),
    ],
)
def test_undo_and_redo_after_gc_restore_objects(harness, setup, line):
    harness.run_shell(SETUP + setup)
    before = read_state(harness)
    action_id, response = harness.run_captured(line)
    assert not response.facts.flags
    after = read_state(harness)
    harness.run_shell(PRUNE)
    undo = harness.undo_actions(action_id)
    assert read_state(harness) == before
    harness.run_shell(PRUNE)
    harness.undo_actions(undo.id)
    assert read_state(harness) == after


def test_undo_after_gc_restores_base_branch_that_user_deleted(harness):
    harness.run_shell(
        SETUP + "git switch -qc topic side; git commit -q --allow-empty -m topic; git switch -q main"
    )
    action_id, _ = harness.run_captured("git branch -qD topic")
    harness.run_shell(f"git branch -qD side\n{PRUNE}")
    harness.undo_actions(action_id)
    assert (
        harness.run_shell("git fsck --no-dangling; git log --format=%s topic").split()
        == b"topic side 2 1".split()
    )


def test_undo_after_gc_takes_only_required_objects_from_later_backup(harness):
    harness.run_shell(SETUP + "git branch -qD side; git tag -d v1")
    other_stash_id = harness.run_shell("git rev-parse stash@{1}").decode().strip()
    harness.run_captured("git branch topic stash; git stash clear")
    action_id, _ = harness.run_captured("git branch -qD topic")
    harness.run_captured("git reset -q --hard HEAD~")
    harness.run_shell(PRUNE)
    harness.undo_actions(action_id)
    assert harness.run_shell("git fsck --no-dangling; git show topic:a topic~:a") == b"keep2\n2\n"
    assert b"missing" in harness.run_shell(f"echo {other_stash_id} | git cat-file --batch-check")


def test_pruning_within_command_is_flagged_and_undo_changes_nothing(harness):
    harness.run_shell(SETUP)
    action_id, response = harness.run_captured(f"git branch -qD side; git stash drop -q stash@{{2}}\n{PRUNE}")
    assert list(response.facts.flags) == [FLAG_IRREVERSIBLE]
    before = read_state(harness), read_tree(harness.root / ".git/logs")
    assert harness.undo_actions(action_id, expect="FAILED").reason == "BACKUP_EXPIRED"
    assert (read_state(harness), read_tree(harness.root / ".git/logs")) == before


@pytest.mark.parametrize("lock", ["refs/stash", "index", "HEAD", "packed-refs", "refs/heads/side"])
def test_undo_with_held_lock_writes_nothing(harness, lock):
    harness.run_shell(SETUP)
    line = "git stash drop -q stash@{2}; git branch -qD side; git branch new; git reset -q --hard HEAD~"
    action_id, _ = harness.run_captured(line)
    before = read_state(harness), read_tree(harness.root / ".git/logs")
    (harness.root / f".git/{lock}.lock").touch()
    assert harness.undo_actions(action_id, expect="FAILED").reason == "STORAGE_FAILED"
    (harness.root / f".git/{lock}.lock").unlink()
    assert (read_state(harness), read_tree(harness.root / ".git/logs")) == before
    harness.undo_actions(action_id)


def test_undo_with_conflicting_ref_name_writes_nothing(harness):
    harness.run_shell(SETUP)
    action_id, _ = harness.run_captured("git branch -qD side; git branch new")
    harness.run_shell("git branch side/x")
    before = read_state(harness), read_tree(harness.root / ".git/logs")
    assert harness.undo_actions(action_id, expect="FAILED").reason == "UNDO_CONFLICT"
    assert (read_state(harness), read_tree(harness.root / ".git/logs")) == before


def test_stash_rewrite_failing_at_any_step_keeps_stash_list(tmp_path):
    countdown = tmp_path / "countdown"
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").write_text(
        f"""#!/bin/sh
        case "$*" in *"update-ref --create-reflog"*|*"stash drop --quiet"*)
            count=$(cat {countdown}); echo $((count - 1)) > {countdown}; test $count != 0 || exit 128
        esac
        exec {shutil.which("git")} "$@"
        """
    )
    (tmp_path / "bin/git").chmod(0o755)
    server = SubprocessServer(tmp_path, "flow")
    server.env["PATH"] = f"{tmp_path / 'bin'}{os.pathsep}{server.env['PATH']}"
    with server:
        repo = RepositoryHarness(server, tmp_path / "repo")
        repo.add_workspace(repo.worktree)
        repo.commit({"a": "1\n"})
        for name in ("old", "keep1", "keep2"):
            repo.write_files({"a": name})
            repo.run_git("stash", "-m", name)
        original_list = repo.run_git("stash", "list")
        action = server.approve_action(repo.agent.run("git stash drop stash@{2}"))
        list_after_drop = repo.run_git("stash", "list")
        for step_index in range(5):  # Three entries are added, then two are dropped.
            countdown.write_text(str(step_index))
            assert repo.reviewer.undo(action.id).reason == "STORAGE_FAILED"
            assert repo.run_git("stash", "list") == list_after_drop
        repo.reviewer.undo(action.id)
        assert repo.run_git("stash", "list") == original_list


def test_git_pack_counts_against_quota(create_harness):
    harness = create_harness(backups__quota="1MiB")
    harness.run_shell(SETUP + "head -c 2000000 /dev/urandom > a; git stash -q")
    _, response = harness.run_captured("git stash drop -q")
    assert (response.facts.undoable, list(response.facts.flags)) == (False, [FLAG_IRREVERSIBLE])
