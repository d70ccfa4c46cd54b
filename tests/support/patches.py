"""Plans patches without a server, and generates patches with git."""

import os
import shutil
import stat
import subprocess
from contextlib import contextmanager

from interlock import proposals
from interlock_common.config.settings import Limits
from interlock_common.workspace.patterns import PathMatcher
from interlock_file_mutation.blobs.cache import BlobCache
from interlock_file_mutation.fs.node import ABSENT, FILE, SYMLINK
from interlock_file_mutation.fs.tree import Tree
from interlock_file_mutation.planning.operations import OperationPlanner
from interlock_file_mutation.planning.overlay import WorkspaceOverlay
from interlock_file_mutation.planning.path_resolver import PathResolver
from support.checks import read_tree


def replace_tree(root, files):
    """Replaces the content of `root`, except `.git`.

    A value is bytes, a (mode, bytes) pair or a symlink's target.
    """
    root.mkdir(exist_ok=True)
    for old in root.iterdir():
        if old.name != ".git":
            shutil.rmtree(old) if old.is_dir() and not old.is_symlink() else old.unlink()
    for name, value in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(value, str):
            path.symlink_to(value)
        elif isinstance(value, bytes):
            path.write_bytes(value)
        else:
            path.write_bytes(value[1])
            path.chmod(value[0])


@contextmanager
def plan_patch_overlay(root, diff, directory="", **limits):
    with Tree(str(root)) as disk:
        overlay = WorkspaceOverlay(disk, BlobCache(disk, None), Limits(**limits))
        guard = PathResolver(overlay, directory, (), PathMatcher([], match_aliases=False))
        OperationPlanner(overlay, guard).plan(proposals.patch(diff).files)
        yield overlay


def preview_patched_tree(root, diff, **options):
    """Returns what `read_tree` would return after applying `diff`."""
    entries = read_tree(root)
    with plan_patch_overlay(root, diff, **options) as overlay:
        for change in overlay.build_change_set().changes:
            after = change.after
            if after.kind == ABSENT:
                del entries[change.path]
            elif after.kind == FILE:
                entries[change.path] = stat.filemode(stat.S_IFREG | after.mode), overlay.read(change.path)
            elif after.kind == SYMLINK:
                entries[change.path] = "lrwxrwxrwx", os.fsdecode(after.target)
            else:
                entries[change.path] = stat.filemode(stat.S_IFDIR | after.mode), None
    return entries


def preview_patched_files(root, files, diff, **options):
    """Returns each file's bytes and each symlink's target after applying `diff` to `files`."""
    replace_tree(root, files)
    return {
        name: body
        for name, (_, body) in preview_patched_tree(root, diff, **options).items()
        if body is not None
    }


def run_git(root, *arguments, stdin=b""):
    return subprocess.check_output(["git", *arguments], cwd=root, input=stdin)


def create_git_diff(root, before, after, *options):
    """Returns git's diff between the trees `before` and `after`, and leaves `before` in `root`."""
    root.mkdir(exist_ok=True)
    if not (root / ".git").exists():
        run_git(root, "init", "-q")
    trees = []
    for files in (after, before):
        replace_tree(root, files)
        run_git(root, "read-tree", "--empty")
        run_git(root, "add", "-A")
        trees.insert(0, run_git(root, "write-tree").strip())
    return run_git(root, "diff", "--binary", *options, *trees)
