"""The git executor's input validation, pins and redaction, and unusual repository layouts."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from interlock import InterlockError, proposals
from interlock.v1.action_pb2 import FLAG_SENSITIVE, FLAG_UNCONFINED
from interlock.v1.change_set_pb2 import OMISSION_BINARY, OMISSION_NOT_READABLE
from interlock.v1.git_pb2 import Git
from support.checks import assert_raises_reason, get_state, read_tree
from support.commands import require_bubblewrap
from support.repositories import RepositoryHarness
from support.subprocess_server import SubprocessServer


def test_propose_invalid_operation_raises_specific_reason(repo):
    names = ["--force", "-D", "a..b", "@{-1}", "HEAD", "a b", "a\0", "", "x.lock", "a//b"]
    revisions = ["--all", "^HEAD", "HEAD:a.txt", "main..main", "@{upstream}", "nothing"]
    cases = [
        *((Git.BranchCreate(name=name), "INVALID_REQUEST") for name in names),
        *((Git.Diff(base=revision), "NOT_FOUND") for revision in revisions),
        *((Git.Diff(paths=[path]), "INVALID_PATH") for path in ["", "/etc", "../x"]),
        (Git.Commit(message=" \n", all=True), "INVALID_REQUEST"),
        (Git.Commit(message="nothing staged"), "REPOSITORY_STATE"),
        (Git.Commit(message="m", paths=["*.txt"]), "NOT_FOUND"),
        (Git.BranchCreate(name="main"), "ALREADY_EXISTS"),
        (Git.BranchDelete(name="main"), "REPOSITORY_STATE"),
        (Git.Switch(), "INVALID_REQUEST"),
        (Git.StashPush(), "REPOSITORY_STATE"),
        (Git.StashPush(paths=["a.txt", "missing"]), "NOT_FOUND"),
        (Git.StashPop(index=2**31), "NOT_FOUND"),
        (Git.Merge(revision="main"), "REPOSITORY_STATE"),
        (Git.MergeAbort(), "REPOSITORY_STATE"),
        (Git.Push(), "NOT_FOUND"),
    ]
    for operation, reason in cases:
        with assert_raises_reason(reason):
            repo.agent.git(operation)


def test_propose_operation_under_other_kind_is_rejected(repo):
    proposal = proposals.git(Git.BranchCreate(name="x"))
    proposal.kind = "status"
    with assert_raises_reason("INVALID_REQUEST"):
        repo.agent.propose(proposal)


def test_commit_treats_paths_as_literal(repo):
    special_names = ["*.txt", ":(top)a.txt", "--all", "two\nlines", "é"]
    repo.write_files({"a.txt": "not this\n", **dict.fromkeys(special_names, "x\n")})
    repo.run_operation(Git.Commit(message="odd", paths=special_names))
    assert repo.run_git("status", "-s") == " M a.txt"


def test_preview_shows_symlinks_binaries_and_undecodable_names(repo):
    (repo.worktree / os.fsdecode(b"caf\xe9")).write_bytes(b"\0\xff")
    (repo.worktree / "a.txt").unlink()
    repo.write_files({"a.txt/inner": "now a directory\n"})
    (repo.worktree / "link").symlink_to("b.txt")
    action = repo.agent.git(Git.Commit(message="odd", paths=["."]))
    diffs = {diff.path: diff for diff in repo.get_preview(action).diffs}
    assert (diffs["caf\\xe9"].omission, diffs["link"].after.target) == (OMISSION_BINARY, b"b.txt")
    repo.server.approve_action(action)
    assert repo.run_git("status", "-s") == ""


def test_commit_after_rm_cached_excludes_ignored_file(repo):
    repo.commit({".env": "KEY=old\n"})
    repo.run_git("rm", "--cached", ".env")
    repo.write_files({".env": "KEY=hunter2\n", ".gitignore": ".env\n", "a.txt": "staged\n"})
    repo.run_git("add", "a.txt")
    with assert_raises_reason("REPOSITORY_STATE"):
        repo.agent.git(Git.Commit(message="m", paths=[".env", ".gitignore"]))
    repo.run_operation(Git.Commit(message="m", paths=["."]))
    assert repo.run_git("ls-tree", "--name-only", "HEAD").split() == [".gitignore", "a.txt", "b.txt"]


def test_preview_modifies_nothing_and_runs_no_configured_program(repo, tmp_path):
    repo.commit({".gitattributes": "* filter=f merge=m diff=d\n"})
    repo.create_branch("work", {"b.txt": "work\n"})
    repo.commit({"b.txt": "main\n"})
    repo.write_files({"a.txt": "edited\n", "new.txt": "new\n"})
    marker = tmp_path / "ran"
    for key in ("filter.f.clean", "merge.m.driver", "diff.d.textconv", "diff.external", "core.fsmonitor"):
        repo.run_git("config", key, f"touch {marker}; cat")
    repo.install_hook("post-index-change", f"touch {marker}")
    before = read_tree(repo.worktree / ".git"), read_tree(repo.worktree)
    for operation in (
        Git.Diff(),
        Git.Commit(message="m", paths=["."]),
        Git.StashPush(include_untracked=True),
        Git.Merge(revision="work"),
        Git.Revert(revision="HEAD"),
    ):
        assert repo.agent.preview(proposals.git(operation)).action.paths
    assert (read_tree(repo.worktree / ".git"), read_tree(repo.worktree)) == before
    assert not marker.exists()


@pytest.mark.parametrize(
    ("operation", "change_state"),
    [
        (Git.Commit(message="m", all=True), lambda repo: repo.write_files({"a.txt": "swapped\n"})),
        (Git.Commit(message="m", paths=["."]), lambda repo: repo.write_files({"more.txt": "x"})),
        (Git.Commit(message="m", all=True), lambda repo: repo.run_git("switch", "-c", "other")),
        (Git.BranchCreate(name="x"), lambda repo: repo.run_git("add", "a.txt")),
        (Git.StashPush(), lambda repo: repo.run_git("commit", "--allow-empty", "-m", "moved")),
        (Git.Switch(branch="work"), lambda repo: repo.run_git("branch", "-f", "work", "main")),
    ],
    ids=["content", "new-file", "branch", "staged-tree", "head", "target"],
)
def test_approve_after_pinned_state_changed_fails_without_changes(repo, operation, change_state):
    repo.create_branch("work", {"w.txt": "w\n"})
    repo.write_files({"a.txt": "shown\n"})
    action = repo.agent.git(operation)
    change_state(repo)
    before = repo.read_state()
    with assert_raises_reason("FILE_CHANGED"):
        repo.reviewer.approve(action.id, action.digest)
    failed = repo.agent.get(action.id)
    assert (get_state(failed), "git" in failed.guidance, repo.read_state()) == ("FAILED", True, before)


def test_approve_commit_after_unrelated_edit_succeeds(repo):
    repo.write_files({"a.txt": "shown\n"})
    action = repo.agent.git(Git.Commit(message="m", paths=["a.txt"]))
    repo.write_files({"b.txt": "elsewhere\n"})
    repo.server.approve_action(action)
    assert repo.run_git("status", "-s") == " M b.txt"


def test_approve_concurrent_commits_on_same_head_executes_one(repo):
    repo.write_files({"a.txt": "x\n", "b.txt": "y\n"})
    repo.install_hook("pre-commit", "sleep 0.3")
    actions = [repo.agent.git(Git.Commit(message=name, paths=[name])) for name in ("a.txt", "b.txt")]

    def try_approve(action):
        try:
            return repo.reviewer.approve(action.id, action.digest).reason
        except InterlockError as error:
            return error.reason

    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(try_approve, actions)) == ["", "FILE_CHANGED"]
    assert repo.run_git("rev-list", "--count", "HEAD") == "2"


def test_commit_of_secret_is_flagged_and_hidden_from_agent(repo):
    repo.commit({".env": "KEY=old\n"})
    repo.write_files({".env": "KEY=hunter2\n"})
    assert FLAG_SENSITIVE in repo.agent.git(Git.Diff()).flags
    action = repo.agent.git(Git.Commit(message="m", all=True))
    preview = repo.agent.detail(action.id).preview
    assert (preview.diffs[0].omission, "hunter2" in str(preview)) == (OMISSION_NOT_READABLE, False)
    assert FLAG_SENSITIVE in repo.server.approve_action(action).flags


def test_approve_diff_with_new_secret_is_reevaluated(repo):
    repo.commit({".env": "KEY=old\n"})
    repo.write_files({"a.txt": "edited\n"})
    action = repo.agent.git(Git.Diff(base="HEAD"))
    repo.write_files({".env": "KEY=hunter2\n"})
    with pytest.raises(InterlockError):
        repo.reviewer.approve(action.id, action.digest)
    action = repo.agent.get(action.id)
    assert (get_state(action), list(action.flags)) == ("PENDING", [FLAG_SENSITIVE])


def test_commit_reports_hook_failure_and_hook_modification(repo):
    repo.write_files({"a.txt": "edited\n"})
    repo.install_hook("pre-commit", "echo lint failed; exit 1")
    action = repo.run_operation(Git.Commit(message="m", all=True), "FAILED")
    assert (action.reason, repo.get_output(action)) == ("EXIT_CODE", "lint failed\n")
    repo.install_hook("pre-commit", "echo formatted > a.txt; git add '*.txt'")
    assert "differ from the preview" in repo.run_operation(Git.Commit(message="m")).run.summary
    assert repo.run_git("show", "HEAD:a.txt") == "formatted"


def test_hook_is_confined_unless_unconfined_is_requested(repo, tmp_path):
    require_bubblewrap()
    repo.install_hook("post-checkout", f"touch {tmp_path}/outside; true")
    repo.run_operation(Git.Switch(branch="one", create=True))
    assert not (tmp_path / "outside").exists()
    assert FLAG_UNCONFINED in repo.run_operation(Git.Switch(branch="two", create=True), unconfined=True).flags
    assert (tmp_path / "outside").exists()


def test_status_outside_repository_is_rejected(git_server, tmp_path):
    git_server.reviewer.add_workspace(tmp_path)
    with assert_raises_reason("NOT_A_REPOSITORY"):
        git_server.create_client("ada", "agent", workspace=tmp_path).git(Git.Status())


def test_first_commit_executes_and_is_undoable(empty_repo):
    empty_repo.write_files({"a.txt": "one\n"})
    for operation in (Git.BranchCreate(name="x"), Git.StashPush(), Git.Revert(revision="HEAD")):
        with assert_raises_reason("REPOSITORY_STATE"):
            empty_repo.agent.git(operation)
    assert empty_repo.get_output(empty_repo.run_operation(Git.Diff(staged=True))) == ""
    empty_repo.run_operation(Git.Switch(branch="trunk", create=True))
    before = empty_repo.read_state()
    action = empty_repo.run_operation(Git.Commit(message="first", paths=["."]))
    assert empty_repo.run_git("show", "trunk:a.txt") == "one"
    empty_repo.server.undo_action(action)
    assert empty_repo.read_state() == before


def test_commit_in_linked_worktree_uses_its_branch(repo, tmp_path):
    repo.run_git("worktree", "add", "-b", "side", tmp_path / "side")
    repo.worktree = tmp_path / "side"
    repo.agent = repo.server.create_client("ada", "agent", workspace=repo.worktree)
    repo.write_files({"a.txt": "side\n"})
    before = repo.read_state()
    action = repo.run_operation(Git.Commit(message="m", all=True))
    assert repo.run_git("show", "side:a.txt", "main:a.txt") == "side\none"
    with assert_raises_reason("REPOSITORY_STATE"):
        repo.agent.git(Git.Switch(branch="main"))
    repo.server.undo_action(action)
    assert repo.read_state() == before


def test_operations_in_subdirectory_workspace_exclude_outside_files(git_server, tmp_path):
    repo = RepositoryHarness(git_server, tmp_path / "repo")
    repo.commit({"app/a.txt": "one\n", "other.txt": "two\n"})
    repo.create_branch("wide", {"other.txt": "wide\n"})
    repo.add_workspace(repo.worktree / "app")
    repo.write_files({"app/a.txt": "inside\n", "other.txt": "outside\n"})
    assert repo.get_output(repo.run_operation(Git.Status())) == "## main\n M a.txt\n"
    output = repo.get_output(repo.run_operation(Git.Diff()))
    assert ("+++ b/a.txt" in output, "outside" in output) == (True, False)
    repo.run_operation(Git.StashPush())
    assert repo.run_git("status", "-s") == " M other.txt"
    repo.run_operation(Git.StashPop())
    repo.run_operation(Git.Commit(message="m", all=True))
    assert repo.run_git("status", "-s") == " M other.txt"
    repo.run_git("add", "other.txt")
    for operation in (Git.Commit(message="m"), Git.Switch(branch="wide", discard=True)):
        with assert_raises_reason("PATH_OUTSIDE_WORKSPACE"):
            repo.agent.git(operation)


def test_propose_commit_without_author_is_rejected(tmp_path):
    server = SubprocessServer(tmp_path)
    server.env = {name: value for name, value in server.env.items() if not name.endswith(("_NAME", "EMAIL"))}
    with server:
        server.run_git("init", "-q")
        server.run_git("config", "user.useConfigOnly", "true")
        server.write_files({"a.txt": b"one\n"})
        with assert_raises_reason("REPOSITORY_STATE") as caught:
            server.agent.git(Git.Commit(message="m", paths=["a.txt"]))
        assert "user.name" in caught.value.message


def test_cli_git_subcommands_return_output_and_exit_codes(repo):
    repo.write_files({"src/new.py": "new\n"})
    cli, subdirectory = repo.server.run_cli, repo.worktree / "src"
    assert cli("git", "commit", "-m", "Add", "new.py", "-m", "Why", cwd=subdirectory).returncode == 0
    assert repo.run_git("log", "-1", "--format=%B") == "Add\n\nWhy"
    assert cli("git", "diff", "--base", "HEAD~").stdout.decode() == repo.run_git("diff", "HEAD~") + "\n"
    assert cli("git", "switch", "-c", "x", token=repo.server.issue_token("ada", "agent")).returncode == 3
    assert cli("git", "merge", "--abort").returncode == 1
