"""Finding the git repository of a directory."""

import pytest

from interlock_common.workspace.repository import find_repository


@pytest.mark.parametrize("pointer", [bytes(30), b"gitdir: loop\n"], ids=["zeroed", "loop"])
def test_find_repository_skips_corrupt_git_file(pointer, tmp_path):
    for directory in (".git", "inner"):
        (tmp_path / directory).mkdir()
    (tmp_path / ".git/HEAD").touch()
    (tmp_path / "inner/.git").write_bytes(pointer)
    (tmp_path / "inner/loop").symlink_to("loop")
    assert find_repository(tmp_path / "inner").worktree == tmp_path
