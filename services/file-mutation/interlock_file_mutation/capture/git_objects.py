"""Backs up the git objects that undoing an open capture needs."""

from contextlib import AbstractContextManager

from interlock.v1.capture_pb2 import BeginCaptureRequest
from interlock.v1.change_set_pb2 import Change, PathState
from interlock_file_mutation.blobs.store import BlobStore
from interlock_file_mutation.capture.traced_changes import TracedChanges
from interlock_file_mutation.git.state import GIT_DIRECTORY
from interlock_file_mutation.journal.git_backup import GitBackup, back_up_git_objects


def back_up_captured_git_objects(
    blobs: BlobStore, begin_request: BeginCaptureRequest, traced: TracedChanges
) -> AbstractContextManager[GitBackup]:
    """Calls `back_up_git_objects` for the scanned and `traced` changes of `begin_request`. Blocks."""

    def read_content(state: PathState) -> bytes:
        if state.sha256 in traced.images:
            return traced.images.read_content(state)
        return b"".join(blobs.iter_chunks(state.sha256)) if state.sha256 else b""

    with blobs.database.open_snapshot() as tx:
        rows = tx.fetch_all(
            "SELECT change FROM captured WHERE run_id = ? AND path LIKE ?",
            begin_request.run_id,
            f"{GIT_DIRECTORY}/%",
        )
    changes = [Change.FromString(encoded) for (encoded,) in rows if encoded] + traced.changes
    return back_up_git_objects(blobs, read_content, begin_request.job.place.workspace.root, changes)
