"""Applies the diff between two releases of a package, compares the tree with git's, and undoes it."""

import re
import shutil
import subprocess
import sys
import tarfile
import time
from pathlib import Path

from benchmarks import measurement
from support.checks import get_state, read_tree
from support.patches import run_git
from support.subprocess_server import SubprocessServer

RELEASES = [
    ("docutils", "0.16", "0.20.1"),
    ("flask", "1.1.4", "3.0.3"),
    ("pygments", "2.7.4", "2.18.0"),
    ("django", "4.2", "5.1"),
]


def run_benchmark(directory: Path) -> None:
    """Records the table `releases`."""
    rows = [_measure_upgrade(directory / name, name, old, new) for name, old, new in RELEASES]
    measurement.record_table(
        "releases",
        ["Releases", "Files", "Renamed or copied", "Binary", "Modes", "MB", "Apply, s", "Undo, s"],
        rows,
    )


def _measure_upgrade(directory: Path, name: str, old: str, new: str) -> list[str]:
    old_root, new_root = (
        _download_release(directory / version, f"{name}=={version}") for version in (old, new)
    )
    diff = _diff_trees(directory / "repository", old_root, new_root)
    git_root = shutil.copytree(old_root, directory / "by-git", symlinks=True)
    run_git(git_root, "init", "-q")
    run_git(git_root, "apply", "--whitespace=nowarn", stdin=diff)
    shutil.copytree(old_root, directory / "project", symlinks=True)
    with SubprocessServer(directory) as server:
        before, start = read_tree(server.root), time.monotonic()
        action = server.agent.patch(diff)
        assert get_state(server.reviewer.approve(action.id, action.digest)) == "EXECUTED"
        apply_seconds = time.monotonic() - start
        assert read_tree(server.root) == read_tree(git_root) != before
        start = time.monotonic()
        server.undo_action(action)
        undo_seconds = time.monotonic() - start
        assert read_tree(server.root) == before
    headers = (b"diff --git ", b"similarity index ", b"GIT binary patch", b"new mode ")
    counts = [f"{len(re.findall(b'(?m)^' + header, diff)):,}" for header in headers]
    return [
        f"{name} {old} to {new}",
        *counts,
        *(f"{n:.1f}" for n in (len(diff) / 1e6, apply_seconds, undo_seconds)),
    ]


def _download_release(directory: Path, requirement: str) -> Path:
    name = requirement.partition("==")[0]
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check", "--no-deps"]
    subprocess.run([*pip, "--no-binary", name, "--dest", directory, requirement], check=True)
    with tarfile.open(next(directory.glob("*.tar.gz"))) as archive:
        archive.extractall(directory / "unpacked", filter="data")
    (root,) = (directory / "unpacked").iterdir()
    return root


def _diff_trees(repository: Path, *roots: Path) -> bytes:
    repository.mkdir()
    run_git(repository, "init", "-q")
    trees = []
    for root in roots:
        run_git(repository, "read-tree", "--empty")
        run_git(repository, f"--work-tree={root}", "add", "--all", "--force")
        trees.append(run_git(repository, "write-tree").strip())
    return run_git(repository, "diff", "--binary", "-C", "-l0", *trees)
