"""Pushes to a local bare repository."""

import socket

import pytest

from interlock.v1.action_pb2 import FLAG_FORCE_PUSH, FLAG_IRREVERSIBLE, FLAG_SENSITIVE
from interlock.v1.git_pb2 import Git
from support.checks import assert_raises_reason
from support.commands import PYTHON
from support.repositories import RepositoryHarness
from support.subprocess_server import SubprocessServer


@pytest.fixture
def run_remote_git(repo, tmp_path):
    """Returns a function that runs git in the remote `origin`, which has the branch main."""
    repo.run_git("init", "-q", "--bare", tmp_path / "origin.git")
    repo.run_git("remote", "add", "origin", tmp_path / "origin.git")
    repo.run_git("push", "-q", "origin", "main")
    return lambda *arguments: repo.run_git("-C", tmp_path / "origin.git", *arguments)


def test_push_sends_pinned_commit_and_is_not_undoable(repo, run_remote_git):
    repo.run_git("switch", "-qc", "work")
    tip = repo.commit({"a.txt": "work\n"})
    repo.run_git("tag", "-am", "private", "v1")
    repo.run_git("config", "push.followTags", "true")
    action = repo.agent.git(Git.Push(set_upstream=True))
    assert (list(action.flags), action.undoable) == ([FLAG_IRREVERSIBLE], False)
    assert repo.get_changed_lines(action) == {"a.txt": ["-one", "+work"]}
    repo.server.approve_action(action)
    assert (run_remote_git("rev-parse", "work"), run_remote_git("tag")) == (tip, "")
    assert repo.run_git("status", "-sb") == "## work...origin/work"
    with assert_raises_reason("NOTHING_TO_UNDO"):
        repo.reviewer.undo(action.id)


def test_approve_push_after_new_commit_fails(repo, run_remote_git):
    initial_commit = run_remote_git("rev-parse", "main")
    repo.commit({"a.txt": "shown\n"})
    action = repo.agent.git(Git.Push())
    repo.commit({"a.txt": "not shown\n"})
    with assert_raises_reason("FILE_CHANGED"):
        repo.reviewer.approve(action.id, action.digest)
    assert run_remote_git("rev-parse", "main") == initial_commit


def test_push_with_secret_only_in_history_is_flagged(repo, run_remote_git):
    repo.commit({".env": "KEY=1\n"})
    repo.run_git("rm", "-q", ".env")
    repo.commit({})
    assert FLAG_SENSITIVE in repo.agent.git(Git.Push()).flags


def test_force_push_fails_if_remote_moved_since_preview(repo, run_remote_git):
    previewed_commit = run_remote_git("rev-parse", "main")
    repo.run_git("commit", "-q", "--amend", "-m", "rewritten")
    with assert_raises_reason("REPOSITORY_STATE"):
        repo.agent.git(Git.Push())
    action = repo.agent.git(Git.Push(force=True))
    assert FLAG_FORCE_PUSH in action.flags
    concurrent_commit = run_remote_git("commit-tree", "-p", "main", "-m", "someone else's", "main^{tree}")
    run_remote_git("update-ref", "refs/heads/main", concurrent_commit)
    repo.server.approve_action(action, "FAILED")
    assert run_remote_git("rev-parse", "main") == concurrent_commit
    run_remote_git("update-ref", "refs/heads/main", previewed_commit)
    repo.run_operation(Git.Push(force=True))
    assert run_remote_git("rev-parse", "main") == repo.run_git("rev-parse", "HEAD")


def test_push_delete_is_flagged_and_lists_dropped_commits(repo, run_remote_git):
    repo.create_branch("old", {"o.txt": "o\n"})
    repo.run_git("push", "-q", "origin", "old")
    action = repo.run_operation(Git.Push(branch="old", delete=True))
    assert (FLAG_FORCE_PUSH in action.flags, "on old" in repo.get_preview(action).text) == (True, True)
    assert run_remote_git("branch", "--format=%(refname:short)") == "main"


def test_push_redacts_url_password_everywhere(repo, run_remote_git, tmp_path):
    url = "ssh://ada:hunter2@localhost/origin.git"
    repo.run_git("remote", "set-url", "origin", url)
    repo.run_git("config", "ssh.variant", "simple")
    repo.run_git("config", "core.sshCommand", f"git receive-pack {tmp_path}/origin.git #")
    repo.install_hook("pre-push", 'printf "to %s" "$2"')
    tip = repo.commit({"a.txt": "x\n"})
    action = repo.run_operation(Git.Push(), unconfined=True)
    assert run_remote_git("rev-parse", "main") == tip
    assert "to ssh://ada:[redacted]@localhost" in repo.get_output(action)
    with assert_raises_reason("NOT_FOUND") as caught:
        repo.agent.git(Git.Push(remote=url))
    outputs = (
        repo.reviewer.detail(action.id),
        repo.get_output(action),
        caught.value,
        repo.server.log.read_text(),
    )
    assert "hunter2" not in str(outputs)


def test_ssh_agent_is_reachable_only_during_push(tmp_path, tmp_path_factory):
    address = str(tmp_path_factory.mktemp("agent") / "s")
    server = SubprocessServer(tmp_path)
    server.env["SSH_AUTH_SOCK"] = address
    with socket.socket(socket.AF_UNIX) as agent, server:
        agent.bind(address)
        agent.listen()
        repo = RepositoryHarness(server, tmp_path / "repo")
        repo.add_workspace(repo.worktree)
        repo.commit({"a.txt": "one\n"})
        repo.run_git("init", "-q", "--bare", tmp_path / "origin.git")
        repo.run_git("remote", "add", "origin", tmp_path / "origin.git")
        connect = "import os,socket; socket.socket(socket.AF_UNIX).connect(os.environ['SSH_AUTH_SOCK'])"
        for hook in ("pre-push", "pre-commit"):
            repo.install_hook(hook, f'{PYTHON} -ISc "{connect}"')
        repo.run_operation(Git.Push())
        repo.write_files({"a.txt": "two\n"})
        repo.run_operation(Git.Commit(message="m", all=True), "FAILED")
