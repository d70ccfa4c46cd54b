"""Interlock's own git processes run no program that the repository's configuration names."""

import os
import subprocess

import pytest

from interlock import proposals
from interlock.v1.git_pb2 import Git
from support.checks import require_available
from support.repositories import RepositoryHarness
from support.subprocess_server import SubprocessServer

HOOK_EVENTS = ("post-index-change", "reference-transaction")
PROGRAM_KEYS = [
    "core.fsmonitor",
    "filter.f.clean",
    "filter.f.smudge",
    "filter.lfs.process",
    "merge.m.driver",
    "diff.d.textconv",
    "diff.d.command",
    "diff.external",
    "gpg.program",
]


@pytest.fixture(scope="module")
def new_git_server(tmp_path_factory):
    """A server that runs the git named by `$NEW_GIT`, which supports hooks in configuration."""
    program = os.environ.get("NEW_GIT", "")
    require_available(os.access(program, os.X_OK), "git 2.54 or later, named by $NEW_GIT,")
    directory = tmp_path_factory.mktemp("new_git")
    (directory / "bin").mkdir()
    (directory / "bin/git").symlink_to(program)
    server = SubprocessServer(directory)
    server.env["PATH"] = f"{directory / 'bin'}{os.pathsep}{server.env['PATH']}"
    with server:
        yield server


@pytest.fixture
def new_git_repo(new_git_server, tmp_path):
    repo = RepositoryHarness(new_git_server, tmp_path / "repo")
    repo.add_workspace(repo.worktree)
    repo.commit({"a.txt": "1\n", "b.txt": "1\n", ".gitattributes": "*.txt filter=f merge=m diff=d\n"})
    return repo


def configure_hook(repo, marker, name, *config_options):
    repo.run_git("config", *config_options, f"hook.{name}.command", f"touch {marker}; true")
    for event in HOOK_EVENTS:
        repo.run_git("config", *config_options, "--add", f"hook.{name}.event", event)


def assert_hook_is_effective(repo, marker):
    """Fails if plain `$NEW_GIT` ignores the hook, since its absence elsewhere would then prove nothing."""
    subprocess.run([os.environ["NEW_GIT"], "tag", "control"], cwd=repo.worktree, check=True)
    assert marker.exists()


@pytest.mark.parametrize("name", ["lint", "a=b.c d", os.fsdecode(b"caf\xe9")], ids=ascii)
@pytest.mark.parametrize("is_included", [False, True], ids=["direct", "included"])
def test_preview_does_not_run_configured_hook(new_git_repo, tmp_path, name, is_included):
    repo, marker = new_git_repo, tmp_path / "marker"
    repo.create_branch("side", {"b.txt": "side\n"})
    repo.write_files({"a.txt": "2\n"})
    repo.run_git("config", "includeIf.onbranch:main.path", tmp_path / "included")
    configure_hook(repo, marker, name, *(["--file", tmp_path / "included"] if is_included else []))
    for operation in (
        Git.Diff(),
        Git.Commit(message="m", all=True),
        Git.StashPush(),
        Git.Merge(revision="side"),
    ):
        assert repo.agent.preview(proposals.git(operation)).action.paths
    assert not marker.exists()
    assert_hook_is_effective(repo, marker)


def test_undo_and_scan_do_not_run_configured_programs(new_git_repo, tmp_path):
    repo, marker = new_git_repo, tmp_path / "marker"
    repo.write_files({"a.txt": "stashed\n"})
    repo.run_git("stash")
    repo.write_files({"a.txt": "2\n"})
    head = repo.run_git("rev-parse", "HEAD")
    action = repo.server.approve_action(
        repo.agent.run("git commit -am second && git stash drop && git switch -c other")
    )
    configure_hook(repo, marker, "lint")
    for key in PROGRAM_KEYS:
        repo.run_git("config", key, f"touch {marker}; cat")
    os.utime(repo.worktree / "b.txt", (2**32, 2**32))  # Makes git compare the content, through the filter.
    repo.reviewer.undo(action.id)
    repo.server.approve_action(repo.agent.run("true"))
    assert not marker.exists()
    assert repo.run_git("rev-parse", "HEAD") == head
    assert_hook_is_effective(repo, marker)


def test_approved_commit_runs_configured_hook(new_git_repo):
    repo = new_git_repo
    repo.run_git("config", "hook.lint.command", "touch marker; true")
    repo.run_git("config", "hook.lint.event", "pre-commit")
    repo.write_files({"a.txt": "2\n"})
    repo.run_operation(Git.Commit(message="m", all=True))
    assert (repo.worktree / "marker").exists()


def test_preview_in_partial_clone_does_not_fetch(repo, tmp_path):
    marker = tmp_path / "marker"
    repo.create_branch("side", {"b.txt": "side\n"})
    blob_id = repo.run_git("rev-parse", "side:b.txt")
    (repo.worktree / ".git/objects" / blob_id[:2] / blob_id[2:]).unlink()
    repo.run_git("remote", "add", "origin", repo.worktree)
    repo.run_git("config", "remote.origin.promisor", "true")
    repo.run_git("config", "remote.origin.uploadpack", f"touch {marker}; false")
    repo.agent.preview(proposals.git(Git.BranchDelete(name="side", force=True)))
    assert not marker.exists()
    repo.run_git("cat-file", "-p", blob_id, check=False)
    assert marker.exists()
