"""Repository fixtures for the git executor's tests."""

import pytest

from support.repositories import RepositoryHarness
from support.subprocess_server import SubprocessServer


@pytest.fixture(scope="session")
def git_server(tmp_path_factory):
    with SubprocessServer(tmp_path_factory.mktemp("git")) as server:
        yield server


@pytest.fixture
def empty_repo(git_server, tmp_path):
    """A registered repository without commits."""
    repo = RepositoryHarness(git_server, tmp_path / "repo")
    repo.add_workspace(repo.worktree)
    return repo


@pytest.fixture
def repo(empty_repo):
    """A registered repository with a.txt and b.txt committed on main."""
    empty_repo.commit({"a.txt": "one\n", "b.txt": "two\n"}, "first")
    return empty_repo
