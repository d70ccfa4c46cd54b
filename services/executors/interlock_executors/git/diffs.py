"""Builds preview diffs from changes between git trees."""

import hashlib
from collections.abc import Iterable, Sequence

from interlock.v1 import change_set_pb2 as pb
from interlock_common.workspace.diff import (
    MAX_FILE_PREVIEW_BYTES,
    MAX_PREVIEW_BYTES,
    compute_hunks,
    to_diffable_bytes,
)
from interlock_executors.git.repository import RepositoryView
from interlock_executors.git.temporary_index import ABSENT_MODE, TemporaryIndex, TreeChange, TreeEntry

_SUBMODULE_MODE = "160000"
_SYMLINK_MODE = "120000"


def build_file_diffs(view: RepositoryView, changes: Sequence[TreeChange]) -> list[pb.FileDiff]:
    """Returns a diff for each of `changes`, omitting content beyond the preview size limits."""
    sizes = _read_blob_sizes(
        view.temp_index, (entry for change in changes for entry in (change.before, change.after))
    )
    blob_ids, remaining_bytes = set(), MAX_PREVIEW_BYTES
    for _, before, after in changes:
        size = max(sizes.get(before.id, 0), sizes.get(after.id, 0))
        if size <= min(remaining_bytes, MAX_FILE_PREVIEW_BYTES):
            blob_ids |= sizes.keys() & {before.id, after.id}
            remaining_bytes -= size
    contents = _read_blobs(view.temp_index, sorted(blob_ids), sizes)
    diffs = []
    for name, before, after in changes:
        old, new = _get_entry_content(before, contents), _get_entry_content(after, contents)
        diff = pb.FileDiff(
            path=view.to_path(name),
            before=_build_path_state(before, old, sizes),
            after=_build_path_state(after, new, sizes),
        )
        diffs.append(diff)
        if before.id == after.id:
            continue
        if old is None or new is None:
            diff.omission = pb.OMISSION_TOO_LARGE
            continue
        old_lines = b"" if before.mode == _SYMLINK_MODE else to_diffable_bytes(old)
        new_lines = b"" if after.mode == _SYMLINK_MODE else to_diffable_bytes(new)
        if old_lines is None or new_lines is None:
            diff.omission = pb.OMISSION_BINARY
        if new_lines is not None:
            diff.hunks.extend(compute_hunks(old_lines or b"", new_lines))
    return diffs


def _read_blob_sizes(temp_index: TemporaryIndex, entries: Iterable[TreeEntry]) -> dict[str, int]:
    ids = sorted({entry.id for entry in entries if entry.mode not in (ABSENT_MODE, _SUBMODULE_MODE)})
    output = temp_index.run_git("cat-file", "--batch-check=%(objectsize)", stdin="\n".join(ids).encode())
    # A partial clone may lack a blob, for which git prints "ID missing".
    return {
        blob_id: int(size) for blob_id, size in zip(ids, output.splitlines(), strict=True) if size.isdigit()
    }


def _read_blobs(temp_index: TemporaryIndex, ids: Sequence[str], sizes: dict[str, int]) -> dict[str, bytes]:
    data = temp_index.run_git("cat-file", "--batch", stdin="\n".join(ids).encode())
    contents, offset = {}, 0
    for blob_id in ids:
        start = data.index(b"\n", offset) + 1
        contents[blob_id], offset = data[start : start + sizes[blob_id]], start + sizes[blob_id] + 1
    return contents


def _get_entry_content(entry: TreeEntry, contents: dict[str, bytes]) -> bytes | None:
    if entry.mode == _SUBMODULE_MODE:
        return f"Subproject commit {entry.id}\n".encode()
    return b"" if entry.mode == ABSENT_MODE else contents.get(entry.id)


def _build_path_state(entry: TreeEntry, content: bytes | None, sizes: dict[str, int]) -> pb.PathState:
    if entry.mode == ABSENT_MODE:
        return pb.PathState()
    if entry.mode == _SUBMODULE_MODE:
        return pb.PathState(kind=pb.PATH_KIND_DIRECTORY, mode=0o755)
    if entry.mode == _SYMLINK_MODE:
        return pb.PathState(kind=pb.PATH_KIND_SYMLINK, target=content or b"")
    return pb.PathState(
        kind=pb.PATH_KIND_FILE,
        mode=int(entry.mode, 8) & 0o777,
        size=sizes.get(entry.id, 0),
        sha256="" if content is None else hashlib.sha256(content).hexdigest(),
    )
