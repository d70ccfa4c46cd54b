"""A command's changes to HEAD, refs, the stash and the index are captured."""

import pytest

from support.checks import assert_raises_reason, read_tree

SETUP = """
git init -q -b main; mkdir sub
for n in 1 2; do echo $n > a; echo $n > sub/é; git add .; git commit -qm $n; done
git tag -a v1 -m v1; git switch -qc side HEAD~1; echo side > a; git commit -qam side; git switch -q main
for n in 1 2; do echo stashed $n > a; git stash -q -m "stash $n"; done
git pack-refs --all
"""
DIRTY = "echo unsaved > a; echo s > staged; git add staged"
READ_STATE = """
git symbolic-ref -q HEAD || true; git rev-parse HEAD; git for-each-ref; git ls-files -sv
git stash list --format='%H %gs'; git status | grep -v 'HEAD detached'
"""
COMMAND_LINES = [
    (DIRTY, "git reset -q --hard HEAD~1"),
    (DIRTY, "git commit -qam three"),
    (DIRTY, "git commit -q --amend -m changed"),
    (DIRTY, "git stash -q"),
    (DIRTY, "git checkout -q .; git rm -q --cached sub/é"),
    ("true", "git stash pop -q"),
    ("true", "git stash drop -q stash@{1}"),
    ("true", "git stash clear"),
    ("true", "git branch -qD side; git tag -d v1; git branch side/x"),
    ("true", "git switch -qc new; git commit -q --allow-empty -m new"),
    ("true", "git switch -q --detach side"),
    ("git switch -q --detach side", "git switch -q main"),
    ("true", "git merge -q side || true"),
    ("true", "git rebase -q side || true"),
    ("git merge -q side || true", "git merge --abort"),
    ("git update-index --skip-worktree a", "git update-index --no-skip-worktree a"),
    ("git switch -q --orphan unborn; echo 1 > n; git add n", "git commit -qm first; git gc -q"),
]


@pytest.mark.parametrize(("prepare", "line"), COMMAND_LINES, ids=[line for _, line in COMMAND_LINES])
def test_undo_and_redo_of_git_command_restore_state(harness, run_in_capture, prepare, line):
    def read_state():
        return read_tree(harness.root), harness.run_shell(f"set +e\n{READ_STATE}")

    harness.run_shell(SETUP + prepare)
    before = read_state()
    action_id, _ = run_in_capture(line)
    after = read_state()  # `git status` refreshes the index, which must not count as a change.
    assert after != before
    undone = harness.undo_actions(action_id)
    assert read_state() == before
    harness.undo_actions(undone.id)
    assert read_state() == after


def test_capture_ignores_git_maintenance(harness):
    harness.run_shell(SETUP + "git branch loose; touch a")
    assert (
        harness.format_paths(
            harness.run_captured("git status; git gc -q; git update-ref refs/remotes/o/main HEAD")[1]
        )
        == []
    )


@pytest.mark.parametrize("later", ["git commit -q --allow-empty -m mine", "echo m > mine; git add mine"])
def test_undo_after_later_git_change_conflicts_unless_git_is_excluded(harness, later):
    harness.run_shell(SETUP)
    action_id, _ = harness.run_captured("echo 3 > a; git commit -qam three")
    harness.run_shell(later)
    before = read_tree(harness.root), harness.run_shell(READ_STATE)
    with assert_raises_reason("UNDO_CONFLICT"):
        harness.undo_actions(action_id)
    assert (read_tree(harness.root), harness.run_shell(READ_STATE)) == before
    harness.undo_actions(action_id, except_paths=[".git"])
    assert harness.server.read_files()["a"] == b"2\n"


def test_undo_with_index_lock_changes_nothing(harness):
    harness.run_shell(SETUP + DIRTY)
    action_id, _ = harness.run_captured("git reset -q --hard HEAD~1")
    before = read_tree(harness.root), harness.run_shell(READ_STATE)
    (harness.root / ".git/index.lock").touch()
    harness.undo_actions(action_id, expect="FAILED")
    (harness.root / ".git/index.lock").unlink()
    assert (read_tree(harness.root), harness.run_shell(READ_STATE)) == before
    harness.undo_actions(action_id)


def test_undo_of_command_that_pruned_staged_content_restores_only_files(harness):
    harness.run_shell(SETUP + DIRTY)
    action_id, _ = harness.run_captured("git reset -q --hard; git gc -q --prune=now")
    assert harness.undo_actions(action_id, expect="FAILED").reason == "BACKUP_EXPIRED"
    harness.undo_actions(action_id, except_paths=[".git"])
    assert harness.server.read_files()["staged"] == b"s\n"


def test_undo_of_git_init_leaves_repository_intact(harness):
    action_id, captured = harness.run_captured("echo 1 > a; git init -q; git add a; git commit -qm one")
    assert (harness.format_paths(captured), captured.summary.endswith(".git.")) == (["a"], True)
    harness.undo_actions(action_id)
    assert harness.run_shell("git log --format=%s") == b"one\n"


@pytest.mark.parametrize("directory", ["tree", "main/sub"])
def test_undo_in_linked_worktree_or_subdirectory_restores_git_state(harness, directory):
    harness.run_shell(f"mkdir main; cd main\n{SETUP}git worktree add -q ../tree side")
    inner = type(harness)(harness.server, harness.root / directory)
    other = harness.root / ("main" if directory == "tree" else "tree")
    before = inner.run_shell("git rev-parse HEAD; git status")
    action_id = inner.begin_capture()
    inner.run_shell("echo 1 > new; git add new; git commit -qm new")
    inner.run_shell("git commit -q --allow-empty -m theirs", cwd=other)
    inner.end_capture(action_id)
    inner.undo_actions(action_id)
    assert inner.run_shell("git rev-parse HEAD; git status") == before
    assert inner.run_shell("git log -1 --format=%s", cwd=other) == b"theirs\n"
