"""A policy rule for a git command line also applies to the same operation in the git family."""

import pytest

from interlock.v1.git_pb2 import Git
from support.checks import get_state
from support.repositories import RepositoryHarness
from support.subprocess_server import SubprocessServer

# A denied pattern, an operation that it matches, and a similar operation that it doesn't match.
CASES = [
    ("git status", Git.Status(), Git.BranchList()),
    ("git diff --cached", Git.Diff(staged=True), Git.Diff()),
    ("git commit -am", Git.Commit(message="m", all=True), Git.Commit(message="m", paths=["a.txt"])),
    ("git add b.txt", Git.Commit(message="m", paths=["b.txt"]), Git.Commit(message="m", paths=["a.txt"])),
    ("git branch release-*", Git.BranchCreate(name="release-1"), Git.BranchCreate(name="topic")),
    ("git branch -D", Git.BranchDelete(name="merged", force=True), Git.BranchDelete(name="merged")),
    ("git checkout -b", Git.Switch(branch="topic", create=True), Git.Switch(branch="merged")),
    ("git switch --discard-changes", Git.Switch(branch="merged", discard=True), Git.Switch(branch="merged")),
    ("git stash -u", Git.StashPush(include_untracked=True), Git.StashPush()),
    ("git stash drop", Git.StashDrop(), Git.StashApply()),
    ("git merge --no-ff", Git.Merge(revision="side", no_fast_forward=True), Git.Merge(revision="side")),
    ("git revert", Git.Revert(revision="HEAD"), Git.StashList()),
    ("git push -f", Git.Push(branch="side", force=True), Git.Push(branch="side")),
    ("git push origin main", Git.Push(), Git.Push(branch="side")),
    ("git push origin :merged", Git.Push(branch="merged", delete=True), Git.Push(branch="merged")),
]


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    directory = tmp_path_factory.mktemp("rules")
    rules = (
        f'[[rule]]\nname = "rule-{index}"\ndecision = "deny"\ncommands = ["{pattern}"]\n'
        for index, (pattern, _, _) in enumerate(CASES)
    )
    allow_rule = '[[rule]]\nname = "allow-branch"\ndecision = "allow"\ncommands = ["git branch"]\n'
    (directory / "policy.toml").write_text("\n".join(['extends = "review"', *rules, allow_rule]))
    with SubprocessServer(directory, policy=str(directory / "policy.toml")) as server:
        repo = RepositoryHarness(server, directory / "repo")
        repo.add_workspace(repo.worktree)
        repo.commit({"a.txt": "1\n", "b.txt": "1\n", "c.txt": "1\n"})
        repo.commit({"d.txt": "1\n"})
        repo.run_git("branch", "merged")
        repo.create_branch("side", {"e.txt": "1\n"})
        repo.run_git("init", "-q", "--bare", directory / "origin.git")
        repo.run_git("remote", "add", "origin", directory / "origin.git")
        repo.run_git("push", "-q", "origin", "merged")
        repo.write_files({"c.txt": "stashed\n"})
        repo.run_git("stash")
        repo.write_files({"a.txt": "2\n", "b.txt": "2\n"})
        yield repo


@pytest.mark.parametrize("index", range(len(CASES)), ids=[case[0] for case in CASES])
def test_deny_rule_for_command_denies_equivalent_operation(repo, index):
    _, matching_operation, other_operation = CASES[index]
    action = repo.agent.git(matching_operation)
    assert (get_state(action), action.verdict.rule) == ("DENIED", f"rule-{index}")
    assert get_state(repo.agent.git(other_operation)) == "PENDING"


def test_allow_rule_for_command_does_not_allow_operation(repo):
    assert get_state(repo.agent.git(Git.BranchCreate(name="other"))) == "PENDING"
