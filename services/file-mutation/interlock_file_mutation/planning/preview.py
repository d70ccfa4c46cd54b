"""Line diffs, always computed from the bytes before and after."""

from interlock.errors import InterlockError
from interlock.v1 import change_set_pb2 as pb
from interlock_common.workspace import paths
from interlock_common.workspace.diff import (
    MAX_FILE_PREVIEW_BYTES,
    MAX_PREVIEW_BYTES,
    compute_hunks,
    to_diffable_bytes,
)
from interlock_file_mutation.blobs.cache import BlobCache
from interlock_file_mutation.change_set import find_moves, has_outside_content
from interlock_file_mutation.git.layout import is_bookkeeping_path


def compute_file_diffs(
    change_set: pb.ChangeSet, blob_cache: BlobCache, max_file_bytes: int, *, with_outside_content: bool
) -> list[pb.FileDiff]:
    """Returns the preview of `change_set`. A move is one diff, at its destination.

    A preview that is stored or that an agent gets must not be `with_outside_content`. The objects, reflogs
    and sample hooks of the workspace's repository are left out.
    """
    move_sources = set(find_moves(change_set.changes).values())
    diffs, remaining_bytes = [], MAX_PREVIEW_BYTES
    for change in change_set.changes:
        if change.implied or change.path in move_sources:
            continue
        if paths.is_raw_git(change.path) and is_bookkeeping_path(change.path) and not change.source:
            continue
        diff = pb.FileDiff(path=change.path, source=change.source, before=change.before, after=change.after)
        diff.copied = bool(change.source) and change.source not in move_sources
        diff.uncertain = change.uncertain
        diffs.append(diff)
        old_state = change.source_state if change.source else change.before
        if old_state.sha256 == change.after.sha256:
            continue
        if has_outside_content(change) and not with_outside_content:
            diff.omission = pb.OMISSION_NOT_READABLE
            continue
        is_new_content = change.after.sha256 in blob_cache.added_hashes
        if not is_new_content and max(old_state.size, change.after.size) > min(
            remaining_bytes, MAX_FILE_PREVIEW_BYTES
        ):
            diff.omission = pb.OMISSION_TOO_LARGE
            continue
        if old_state.size > max_file_bytes:
            diff.omission, old_state = pb.OMISSION_TOO_LARGE, pb.PathState()
        before = to_diffable_bytes(blob_cache.read(old_state))
        try:
            after = to_diffable_bytes(blob_cache.read(change.after))
        except InterlockError:
            if not change_set.traced:
                raise
            diff.omission = pb.OMISSION_TOO_LARGE  # New content beyond the quota is not stored.
            continue
        if before is None or after is None:
            diff.omission = pb.OMISSION_BINARY
        if after is not None:
            diff.hunks.extend(compute_hunks(before or b"", after))
            remaining_bytes -= sum(len(hunk.text) for hunk in diff.hunks)
    return diffs
