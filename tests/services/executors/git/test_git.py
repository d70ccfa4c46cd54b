"""The preview, effect and undo of each git operation."""

import pytest

from interlock.v1.action_pb2 import FLAG_DISCARDS_WORK
from interlock.v1.git_pb2 import Git
from support.checks import assert_raises_reason, read_tree


def test_status_and_list_operations_print_output_and_are_not_undoable(repo):
    repo.write_files({"a.txt": "aside\n"})
    repo.run_git("stash", "push", "-m", "later")
    repo.write_files({"b.txt": "edited\n", "new.txt": "x"})
    status = repo.run_operation(Git.Status())
    assert repo.get_output(status) == "## main\n M b.txt\n?? new.txt\n"
    assert not status.undoable
    assert repo.get_output(repo.run_operation(Git.BranchList())).startswith("* main ")
    assert repo.get_output(repo.run_operation(Git.StashList())) == "stash@{0}: On main: later\n"


def test_diff_matches_git_output_and_lists_every_path(repo):
    repo.commit({"c.txt": "three\n"})
    repo.write_files({"a.txt": "staged\n"})
    repo.run_git("add", "a.txt")
    repo.write_files({"b.txt": "unstaged\n", "new.txt": "x"})
    for request, words in [
        (Git.Diff(), []),
        (Git.Diff(staged=True), ["--staged"]),
        (Git.Diff(base="HEAD~", paths=["a.txt", "c.txt"]), ["HEAD~", "a.txt", "c.txt"]),
        (Git.Diff(base="HEAD~", target="HEAD"), ["HEAD~", "HEAD"]),
    ]:
        action = repo.run_operation(request)
        assert repo.get_output(action).rstrip("\n") == repo.run_git("diff", *words)
        assert [touched.path for touched in action.paths] == repo.run_git(
            "diff", "--name-only", *words
        ).split()


@pytest.mark.parametrize(
    ("options", "committed", "expected_remaining"),
    [
        ({}, ["a.txt"], " D b.txt\n?? src/"),
        ({"all": True}, ["a.txt", "b.txt"], "?? src/"),
        ({"paths": ["src", "b.txt"]}, ["b.txt", "src/new.py"], "M  a.txt"),
    ],
)
def test_commit_matches_preview_and_is_undoable(repo, options, committed, expected_remaining):
    repo.write_files(
        {"a.txt": "staged\n", "src/new.py": "new\n", "src/x.log": "", ".git/info/exclude": "*.log\n"}
    )
    repo.run_git("add", "a.txt")
    (repo.worktree / "b.txt").unlink()
    before = repo.read_state()
    action = repo.agent.git(Git.Commit(message="--amend $(x)\n\n#12 is fixed", **options))
    assert list(repo.get_changed_lines(action)) == [touched.path for touched in action.paths] == committed
    preview_text = repo.get_preview(action).text
    action = repo.server.approve_action(action)
    assert repo.run_git("rev-parse", "HEAD^{tree}") in preview_text
    assert repo.run_git("log", "-1", "--format=%B") == "--amend $(x)\n\n#12 is fixed"
    assert repo.run_git("status", "-s") == expected_remaining
    assert not list(repo.worktree.glob(".git/INTERLOCK*"))
    repo.server.undo_action(action)
    assert repo.read_state() == before


def test_undo_commit_after_branch_moved_conflicts(repo):
    repo.write_files({"a.txt": "mine\n"})
    action = repo.run_operation(Git.Commit(message="mine", all=True))
    later = repo.commit({"c.txt": "later\n"})
    with assert_raises_reason("UNDO_CONFLICT"):
        repo.reviewer.undo(action.id)
    assert repo.run_git("rev-parse", "HEAD") == later


def test_branch_create_and_delete_are_undoable(repo):
    tip = repo.create_branch("work", {"w.txt": "work\n"})
    before = repo.read_state()
    created = repo.run_operation(Git.BranchCreate(name="copy", start="work"))
    assert repo.run_git("rev-parse", "copy") == tip
    repo.server.undo_action(created)
    with assert_raises_reason("REPOSITORY_STATE"):
        repo.agent.git(Git.BranchDelete(name="work"))
    deleted = repo.agent.git(Git.BranchDelete(name="work", force=True))
    assert list(deleted.flags) == [FLAG_DISCARDS_WORK]
    assert repo.get_changed_lines(deleted) == {"w.txt": ["-work"]}
    repo.server.approve_action(deleted)
    assert repo.run_git("branch") == "* main"
    repo.server.undo_action(deleted)
    assert repo.read_state() == before
    repo.run_git("branch", "merged")
    assert not repo.run_operation(Git.BranchDelete(name="merged")).flags


def test_switch_keeps_uncommitted_changes_unless_discard_is_set(repo):
    repo.create_branch("work", {"a.txt": "work\n"})
    repo.write_files({"b.txt": "carried\n"})
    before = repo.read_state()
    action = repo.run_operation(Git.Switch(branch="work"))
    assert repo.run_git("status", "-sb") == "## work\n M b.txt"
    repo.server.undo_action(action)
    assert repo.read_state() == before

    repo.write_files({"a.txt": "precious\n"})
    before = repo.read_state()
    with assert_raises_reason("REPOSITORY_STATE"):
        repo.agent.git(Git.Switch(branch="work"))
    action = repo.agent.git(Git.Switch(branch="work", discard=True))
    assert list(action.flags) == [FLAG_DISCARDS_WORK]
    assert repo.get_changed_lines(action) == {"a.txt": ["-precious", "+work"], "b.txt": ["-carried", "+two"]}
    repo.server.approve_action(action)
    assert repo.run_git("status", "-sb") == "## work"
    repo.server.undo_action(action)
    assert repo.read_state() == before


def test_switch_over_ignored_file_requires_discard(repo):
    repo.create_branch("work", {"local.cfg": "theirs\n"})
    repo.write_files({"local.cfg": "mine\n", ".git/info/exclude": "local.cfg\n"})
    with assert_raises_reason("REPOSITORY_STATE"):
        repo.agent.git(Git.Switch(branch="work"))
    assert FLAG_DISCARDS_WORK in repo.agent.git(Git.Switch(branch="work", discard=True)).flags


def test_switch_from_detached_commits_is_flagged(repo):
    repo.run_operation(Git.Switch(start="main"))
    repo.write_files({"a.txt": "detached\n"})
    repo.run_operation(Git.Commit(message="adrift", all=True))
    assert FLAG_DISCARDS_WORK in repo.agent.git(Git.Switch(branch="main")).flags
    assert not repo.run_operation(Git.Switch(branch="kept", create=True)).flags
    assert repo.run_git("log", "-1", "--format=%s", "kept") == "adrift"


def test_stash_operations_are_undoable(repo):
    repo.write_files({"a.txt": "aside\n", "new.txt": "new\n"})
    dirty = repo.read_state()
    pushed = repo.run_operation(Git.StashPush(message="--all", include_untracked=True))
    assert (repo.run_git("status", "-s"), repo.run_git("stash", "list")) == ("", "stash@{0}: On main: --all")
    stashed = repo.read_state()
    for operation, expected_remaining in [(Git.StashApply(), 1), (Git.StashPop(), 0)]:
        action = repo.agent.git(operation)
        assert repo.get_changed_lines(action) == {"a.txt": ["-one", "+aside"], "new.txt": ["+new"]}
        repo.server.approve_action(action)
        assert (read_tree(repo.worktree), len(repo.run_git("stash", "list").splitlines())) == (
            dirty[0],
            expected_remaining,
        )
        repo.server.undo_action(action)
        assert repo.read_state() == stashed
    dropped = repo.agent.git(Git.StashDrop())
    assert list(dropped.flags) == [FLAG_DISCARDS_WORK]
    assert repo.get_changed_lines(dropped) == {"a.txt": ["-aside", "+one"], "new.txt": ["-new"]}
    repo.server.approve_action(dropped)
    assert not repo.run_git("stash", "list")
    repo.server.undo_action(dropped)
    repo.server.undo_action(pushed)
    assert repo.read_state() == dirty


def test_stash_pop_with_conflict_keeps_stash(repo):
    repo.write_files({"a.txt": "aside\n"})
    repo.run_git("stash")
    repo.commit({"a.txt": "moved on\n"})
    assert repo.run_operation(Git.StashPop(), "FAILED").reason == "MERGE_CONFLICT"
    with assert_raises_reason("MERGE_CONFLICT"):
        repo.agent.git(Git.Commit(message="markers", all=True))
    repo.write_files({"a.txt": "both\n"})
    repo.run_operation(Git.Commit(message="resolved", paths=["a.txt"]))
    assert (repo.run_git("show", "HEAD:a.txt"), repo.run_git("status", "-s")) == ("both", "")
    assert repo.run_git("stash", "list")


def test_revert_matches_preview_and_is_undoable(repo):
    bad_commit = repo.commit({"a.txt": "wrong\n"})
    repo.commit({"b.txt": "later\n"})
    before = repo.read_state()
    action = repo.agent.git(Git.Revert(revision=bad_commit))
    assert repo.get_changed_lines(action) == {"a.txt": ["-wrong", "+one"]}
    repo.server.approve_action(action)
    assert repo.run_git("show", "HEAD:a.txt", "HEAD:b.txt") == "one\nlater"
    repo.server.undo_action(action)
    assert repo.read_state() == before


@pytest.mark.parametrize(("diverged", "forced", "parents"), [(0, 0, 1), (0, 1, 2), (1, 0, 2)])
def test_merge_matches_preview_and_is_undoable(repo, diverged, forced, parents):
    repo.create_branch("work", {"a.txt": "work\n"})
    if diverged:
        repo.commit({"b.txt": "main\n"})
        with assert_raises_reason("REPOSITORY_STATE"):
            repo.agent.git(Git.Merge(revision="work", fast_forward_only=True))
    before = repo.read_state()
    action = repo.agent.git(Git.Merge(revision="work", no_fast_forward=bool(forced)))
    assert repo.get_changed_lines(action) == {"a.txt": ["-one", "+work"]}
    repo.server.approve_action(action)
    assert len(repo.run_git("rev-parse", "HEAD^@").split()) == parents
    repo.server.undo_action(action)
    assert repo.read_state() == before


@pytest.mark.parametrize(
    ("start", "continue_operation", "abort", "subject"),
    [
        (Git.Merge(revision="work"), Git.MergeContinue(), Git.MergeAbort(), "Merge work into main"),
        (Git.Revert(revision="HEAD~"), Git.RevertContinue(), Git.RevertAbort(), 'Revert "early"'),
    ],
    ids=["merge", "revert"],
)
def test_conflicted_operation_can_be_undone_aborted_or_continued(
    repo, start, continue_operation, abort, subject
):
    repo.create_branch("work", {"a.txt": "work\n", "w.txt": "w\n"})
    repo.commit({"a.txt": "early\n"}, "early")
    repo.commit({"a.txt": "late\n"})
    repo.write_files({"b.txt": "unrelated\n"})
    before = repo.read_state()
    failed = repo.run_operation(start, "FAILED")
    assert (failed.reason, "a.txt" in failed.guidance) == ("MERGE_CONFLICT", True)
    repo.server.undo_action(failed)
    assert repo.read_state() == before

    repo.run_operation(start, "FAILED")
    with assert_raises_reason("MERGE_CONFLICT"):
        repo.agent.git(continue_operation)
    repo.write_files({"a.txt": "resolved\n"})
    resolving = repo.read_state()
    aborted = repo.agent.git(abort)
    assert list(aborted.flags) == [FLAG_DISCARDS_WORK]
    assert repo.get_changed_lines(aborted)["a.txt"] == ["-resolved", "+late"]
    repo.server.approve_action(aborted)
    assert repo.read_state() == before
    repo.server.undo_action(aborted)
    assert repo.read_state() == resolving

    repo.run_operation(continue_operation)
    assert repo.run_git("log", "-1", "--format=%s") == subject
    assert (repo.run_git("show", "HEAD:a.txt"), repo.run_git("status", "-s")) == ("resolved", " M b.txt")


def test_commit_in_directory_with_backslash_resolves_relative_paths(repo):
    repo.write_files({"a\\b/f": "new\n"})
    repo.agent = repo.server.create_client("ada", "agent", workspace=repo.worktree / "a\\b")
    repo.run_operation(Git.Commit(message="add", paths=["f"]))
    assert repo.run_git("show", "HEAD:a\\b/f") == "new"
