"""Converts the paths of a trace into changes, confirming on disk what the tracer did not record."""

import os
import stat
import sys
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from interlock.v1.change_set_pb2 import Attributes, Change, PathState
from interlock_common.tracer.trace import FileState, TracedPath
from interlock_common.workspace import paths
from interlock_common.workspace.repository import Repository, find_repository
from interlock_file_mutation.capture.images import ImageIndex
from interlock_file_mutation.capture.scanner import ROOT_MODE_PATH
from interlock_file_mutation.capture.traced_git import (
    convert_git_changes,
    get_git_name,
    is_irrelevant_to_undo,
)
from interlock_file_mutation.fs.node import ABSENT, DIRECTORY, FILE, SYMLINK
from interlock_file_mutation.fs.tree import ConcurrentModificationError

_Signature = tuple[int, int, int, int]


@dataclass
class TracedChanges:
    """The effects of one trace."""

    images: ImageIndex = field(default_factory=ImageIndex)
    changes: list[Change] = field(default_factory=list)
    uncovered_paths: list[str] = field(default_factory=list)
    has_lost_content: bool = False  # Whether an uncovered path had content.
    checked_out_branch: str = ""


def convert_traced_paths(
    root: str,
    traced_paths: Sequence[TracedPath],
    temporary_directory: Path,
    contended_paths: Container[bytes] = (),
    other_paths: Iterable[TracedPath] = (),
    skipped_removals: Container[tuple[int, int]] = (),
) -> TracedChanges:
    """Returns the changes that `traced_paths` made, relative to the workspace at `root`. Blocks.

    `contended_paths` become uncertain. The before-images of `other_paths`, from other traces, supply the
    content of files that have changed again since. A file whose size and mtime are in `skipped_removals`
    was moved in from a skipped path.
    """
    result = TracedChanges()
    images_by_signature = {
        _get_signature(state): state.image
        for state in (*(other.before for other in other_paths), *(traced.after for traced in traced_paths))
        if state and state.image
    }
    repository = _find_surviving_repository(root, traced_paths)
    changes, git_changes = dict[bytes, Change](), dict[str, Change]()
    for traced in traced_paths:
        git_name = get_git_name(repository, traced.path) if repository else None
        if git_name and is_irrelevant_to_undo(git_name, existed=traced.before is not None):
            continue
        path = paths.to_recorded_path(root, traced.path)
        if change := _convert_path(path, traced, images_by_signature, result):
            change.uncertain |= traced.path in contended_paths
            if traced.after and traced.after.kind == "file":
                change.external_origin = (traced.after.size, traced.after.mtime_ns) in skipped_removals
            if git_name:
                git_changes[git_name] = change
            else:
                changes[traced.path] = change
    for traced in traced_paths:
        if traced.source and traced.path in changes and traced.source in changes:
            _link_move(changes[traced.source], changes[traced.path])
    result.changes.extend(changes.values())
    if repository and git_changes:
        converted = convert_git_changes(repository, git_changes, result.images, temporary_directory)
        result.changes.extend(converted.changes)
        result.checked_out_branch = converted.checked_out_branch
    return result


def may_have_changed(traced: TracedPath) -> bool:
    """Whether `traced` is still being written, or differs from its earlier state."""
    if not (traced.before and traced.after):
        return not traced.is_after_known or traced.before != traced.after
    return traced.before._replace(image="") != traced.after._replace(image="")


def _find_surviving_repository(root: str, traced_paths: Sequence[TracedPath]) -> Repository | None:
    """Returns the repository of `root`, unless `traced_paths` created or replaced it."""
    if not (traced_paths and (repository := find_repository(Path(root)))):
        return None
    directories = {
        bytes(repository.git_directory),
        bytes(repository.common_directory),
        bytes(repository.common_directory / "objects"),
    }
    is_replaced = any(
        traced.path in directories and (traced.was_removed or traced.before is None)
        for traced in traced_paths
    )
    return None if is_replaced else repository


def _convert_path(
    path: str, traced: TracedPath, images_by_signature: Mapping[_Signature, str], result: TracedChanges
) -> Change | None:
    """Returns the change of `traced` at the recorded `path`. Adds to `result` what has no backup."""
    before, after, is_uncertain = traced.before, traced.after, traced.is_contended
    if not traced.is_after_known:
        after, is_uncertain = _read_disk_state(traced.path), True
    elif after and after.kind == "file" and not after.image:
        current = _read_disk_state(traced.path)
        if current and _get_signature(current) == _get_signature(after):
            after = after._replace(image=current.image)
        elif image := images_by_signature.get(_get_signature(after)):
            after = after._replace(image=image)
        else:
            after, is_uncertain = current, True
    if not path:
        if before and after and before.mode != after.mode:
            result.uncovered_paths.append(ROOT_MODE_PATH)
        return None
    if before and before.kind == "file" and not before.image:
        if after and _get_signature(after) == _get_signature(before):
            if after.mode == before.mode:
                return None
            before = before._replace(image=after.image)
        else:
            before = before._replace(image=images_by_signature.get(_get_signature(before), ""))
    if (before_state := _index_state(before, result.images)) is None:
        result.uncovered_paths.append(path)
        result.has_lost_content = True
        return None
    after_state = _index_state(after, result.images)
    was_special, is_special = (bool(state and state.kind == "special") for state in (before, after))
    if after_state is None or was_special != is_special:
        result.uncovered_paths.append(path)
    if after_state is None:  # Recorded as a deletion, which keeps the before-image.
        after_state, is_uncertain = PathState(), True
    if before_state == after_state:
        return None
    return Change(
        path=path,
        before=before_state,
        after=after_state,
        before_attributes=_to_attributes(before) if before and before_state.kind else None,
        after_attributes=_to_attributes(after) if after and after_state.kind else None,
        uncertain=is_uncertain,
    )


def _index_state(state: FileState | None, images: ImageIndex) -> PathState | None:
    """Returns `state` as a path state, or None if its content is unreadable. A special file is absent."""
    if state is None or state.kind == "special":
        return PathState()
    if state.kind == "directory":
        return PathState(kind=DIRECTORY, mode=state.mode)
    if state.kind == "symlink":
        return PathState(kind=SYMLINK, target=state.target)
    if not state.size:
        return images.add_content(b"", state.mode)
    try:
        return images.add_file(os.fsencode(state.image), state.size, state.mode)
    except (FileNotFoundError, NotADirectoryError, PermissionError, ConcurrentModificationError):
        return None


def _link_move(source: Change, destination: Change) -> None:
    if source.before.kind == destination.after.kind == FILE and source.after.kind == ABSENT:
        destination.source = source.path
        destination.source_state.CopyFrom(source.before)


def _get_signature(state: FileState) -> _Signature:
    return state.device, state.inode, state.size, state.mtime_ns


def _to_attributes(state: FileState) -> Attributes:
    extended = {paths.from_bytes(name): value for name, value in state.xattrs}
    return Attributes(uid=state.uid, gid=state.gid, extended=extended)


def _read_disk_state(location: bytes) -> FileState | None:
    """Returns the current state of `location`. A file is its own image."""
    try:
        status = os.lstat(location)
        target = os.readlink(location) if stat.S_ISLNK(status.st_mode) else b""
    except OSError:
        return None
    xattrs: list[tuple[bytes, bytes]] = []
    if sys.platform == "linux" and not target:
        with suppress(OSError):
            xattrs = [(os.fsencode(name), os.getxattr(location, name)) for name in os.listxattr(location)]
    return FileState(
        st_mode=status.st_mode,
        uid=status.st_uid,
        gid=status.st_gid,
        size=status.st_size,
        mtime_ns=status.st_mtime_ns,
        device=status.st_dev,
        inode=status.st_ino,
        xattrs=tuple(sorted(xattrs)),
        target=target,
        image=os.fsdecode(location),
    )
