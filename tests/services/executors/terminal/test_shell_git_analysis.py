"""The analysis of git command lines: pruning, and programs that the repository configures."""

import os
import subprocess

import pytest

from interlock.v1.action_pb2 import FLAG_IRREVERSIBLE
from support.shell import analyze_line


@pytest.fixture
def root(tmp_path):
    setup = "git init -q; echo 1 > a; echo 'a filter=lfs' > .gitattributes; git add .; git commit -qm first"
    subprocess.run(["bash", "-ec", setup], cwd=tmp_path, check=True)
    return tmp_path


@pytest.mark.parametrize(
    ("line", "is_flagged"),
    [
        ("git stash drop && git gc", True),
        ("git branch -D a; git reflog expire --expire=now --all; git -C . repack -ad", True),
        ("./cleanup.sh; git maintenance run", True),
        ("git gc", False),
        ("git gc && git status", False),
        ("git stash drop && git commit -m gc", False),
    ],
)
def test_analysis_flags_pruning_combined_with_change(root, line, is_flagged):
    assert (FLAG_IRREVERSIBLE in analyze_line(root, line).flags) == is_flagged


def test_analysis_does_not_run_configured_filter(root):
    subprocess.run(["git", "config", "filter.lfs.clean", "touch marker; cat"], cwd=root, check=True)
    os.utime(root / ".git/index", (1, 1))  # Makes git compare the content, through the filter.
    assert analyze_line(root, "git diff").commands[0].read_only
    assert not (root / "marker").exists()


def test_analysis_with_configured_hook_is_not_read_only(root):
    subprocess.run(["git", "config", "hook.lint.event", "post-index-change"], cwd=root, check=True)
    assert not analyze_line(root, "git status").commands[0].read_only
