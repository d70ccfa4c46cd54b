"""Converts the traced changes in a surviving git directory into changes of git's logical state.

The state before and after is read from two temporary git directories that are built from the images. So
nothing is read when a capture begins, and a ref that another process moved is equal in both.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory

from interlock.errors import InterlockError
from interlock.v1.change_set_pb2 import Change, PathState
from interlock_common.workspace import paths
from interlock_common.workspace.repository import Repository
from interlock_file_mutation.capture.images import ImageIndex
from interlock_file_mutation.fs.node import DIRECTORY, FILE
from interlock_file_mutation.git.state import (
    BRANCH_PREFIX,
    GIT_DIRECTORY,
    HEAD,
    IN_PROGRESS_NAMES,
    INDEX,
    MIRRORED_NAMESPACES,
    GitState,
)

# The patterns match paths relative to the git directory.
_INDEX_FILE = re.compile(r"index|sharedindex\.[0-9a-f]+")
_REF_NAMES = ("HEAD", "packed-refs", "refs", "reftable", "logs/refs/stash", *IN_PROGRESS_NAMES)
_REF_FILE = re.compile(rf"({'|'.join(_REF_NAMES)})(/.*)?", re.DOTALL)
_MIRRORED_REF = re.compile(rf"refs/({'|'.join(MIRRORED_NAMESPACES)})(/.*)?", re.DOTALL)
_OBJECT_FILE = re.compile(r"objects/([0-9a-f]{2}/[0-9a-f]+|pack/[^./][^/]*\.(pack|idx|rev|promisor|mtimes))")
_OBJECT_STORE = re.compile(r"(lfs/)?objects(?!/info/alternates$)(/.*)?", re.DOTALL)
_LFS_OBJECT_PREFIX = "lfs/objects/"
# Git rewrites these during ordinary work, so restoring their bytes would conflict with any later command.
_VOLATILE_FILE = re.compile(
    r"(logs|rr-cache|lfs/tmp)(/.*)?|[A-Z_]*(_HEAD|_EDITMSG)|AUTO_MERGE|MERGE_RR|gc\.(pid|log)|info/refs|.*\.lock",
    re.DOTALL,
)
_SHARED_NAMES = ("packed-refs", "refs", "reftable", "logs", "config", "shallow")


@dataclass(frozen=True)
class GitChanges:
    """What undo must reverse in a surviving repository."""

    changes: list[Change]  # Of the logical state, and of raw bytes.
    checked_out_branch: str = ""  # The path of the branch that HEAD names afterwards, if a ref changed.


def get_git_name(repository: Repository, location: bytes) -> str | None:
    """Returns the absolute path `location` relative to a git directory of `repository`, or else None."""
    for directory in (repository.git_directory, repository.common_directory):
        if location.startswith(prefix := bytes(directory) + b"/"):
            name = os.fsdecode(location[len(prefix) :])
            is_shared = directory == repository.common_directory != repository.git_directory
            if is_shared and _is_state_file(name) and name.partition("/")[0] not in _SHARED_NAMES:
                return None  # The HEAD or index of the main worktree, which is not this workspace's.
            return name
    return None


def is_irrelevant_to_undo(name: str, existed: bool) -> bool:
    """Whether undo ignores the file `name` of a surviving git directory. A new object is never removed."""
    if _OBJECT_STORE.fullmatch(name):
        return not (existed and (_OBJECT_FILE.fullmatch(name) or name.startswith(_LFS_OBJECT_PREFIX)))
    is_volatile = _VOLATILE_FILE.fullmatch(name) and (name.endswith(".lock") or not _is_state_file(name))
    return bool(is_volatile or _MIRRORED_REF.fullmatch(name))


def convert_git_changes(
    repository: Repository, changes: Mapping[str, Change], images: ImageIndex, temporary_directory: Path
) -> GitChanges:
    """Converts the raw `changes`, which are keyed by `get_git_name`. Blocks.

    If git can't read the state before or after, as after `rm .git/HEAD`, every change stays raw.
    """
    state_changes = {name: change for name, change in changes.items() if _is_state_file(name)}
    raw_changes = [change for name, change in changes.items() if name not in state_changes]
    if not state_changes:
        return GitChanges(raw_changes)
    try:
        before, after = (
            _read_state(repository, changes, attrgetter(side), images, temporary_directory)
            for side in ("before", "after")
        )
        changed_paths = {path for path in before.keys() | after.keys() if before.get(path) != after.get(path)}
        foreign_branches = _list_foreign_branches(repository, changed_paths)
    except InterlockError:
        return GitChanges(list(changes.values()))
    uncertain_names = {name for name, change in state_changes.items() if change.uncertain}
    logical_changes = []
    for path in changed_paths:
        name = paths.to_system(path).removeprefix(f"{GIT_DIRECTORY}/")
        if path in foreign_branches and name in state_changes:
            # It must move together with that worktree's index and files, which are raw bytes too.
            raw_changes.append(state_changes[name])
            continue
        old, new = (images.add_content(state[path]) if path in state else None for state in (before, after))
        is_uncertain = name in uncertain_names if name in state_changes else bool(uncertain_names - {"index"})
        logical_changes.append(Change(path=path, before=old, after=new, uncertain=is_uncertain))
    kind, _, branch = after.get(HEAD, b"").rstrip().partition(b" ")
    checked_out_branch = f"{GIT_DIRECTORY}/{paths.from_bytes(branch)}" if kind == b"ref:" else ""
    return GitChanges(raw_changes + logical_changes, checked_out_branch)


def _is_state_file(name: str) -> bool:
    return bool(_INDEX_FILE.fullmatch(name) or _REF_FILE.fullmatch(name))


def _list_foreign_branches(repository: Repository, changed_paths: Iterable[str]) -> set[str]:
    """Returns the branches that other worktrees have checked out, if `changed_paths` include a branch."""
    has_worktrees = (repository.common_directory / "worktrees").exists()
    if not (has_worktrees and any(path.startswith(BRANCH_PREFIX) for path in changed_paths)):
        return set()
    state = GitState(repository)
    state.read_all_except_index()
    return state.checked_out_elsewhere


def _read_state(
    repository: Repository,
    changes: Mapping[str, Change],
    get_side: Callable[[Change], PathState],
    images: ImageIndex,
    temporary_directory: Path,
) -> dict[str, bytes]:
    """Returns the parts of the logical state that `changes` may affect, on the side that `get_side` picks."""
    reads_refs = any(_REF_FILE.fullmatch(name) for name in changes)
    with TemporaryDirectory(dir=temporary_directory) as directory_name:
        directory = Path(directory_name)
        shared_indexes = [file.name for file in repository.git_directory.glob("sharedindex.*")]
        for name in ("HEAD", "config", "shallow", *shared_indexes, *(_REF_NAMES[1:] if reads_refs else ())):
            is_shared = name.partition("/")[0] in _SHARED_NAMES
            source = repository.common_directory if is_shared else repository.git_directory
            _copy_files(source, directory, name, changes)
        for name, change in changes.items():
            # A pruned object may be one that the earlier refs need.
            is_needed = _is_state_file(name) or (reads_refs and _OBJECT_FILE.fullmatch(name))
            if (is_needed or name in ("config", "shallow")) and (state := get_side(change)).kind == FILE:
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                with (directory / name).open("wb") as file:
                    file.writelines(images.iter_chunks(state.sha256))
        if "refs" not in changes or get_side(changes["refs"]).kind == DIRECTORY:
            (directory / "refs").mkdir(exist_ok=True)
        (directory / "objects/info").mkdir(parents=True)
        (directory / "objects/info/alternates").write_bytes(bytes(repository.common_directory / "objects"))
        git_state = GitState(Repository(repository.worktree, directory, directory))
        parts = dict(git_state.read_all_except_index()) if reads_refs else {}
        if "index" in changes:
            parts[INDEX] = git_state.read(INDEX) or b""
        return parts


def _copy_files(source: Path, destination: Path, name: str, changes: Mapping[str, Change]) -> None:
    """Copies the file or tree `name` from `source` to `destination`, except the files in `changes`."""
    if _MIRRORED_REF.fullmatch(name):
        return
    with suppress(FileNotFoundError, NotADirectoryError):
        if (source / name).is_dir():
            for child_name in os.listdir(source / name):
                _copy_files(source, destination, f"{name}/{child_name}", changes)
        elif name not in changes and (source / name).is_file():
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, destination / name)
