"""The tracer's side of captures: the byte budget, and storing a spool's images as blobs."""

import errno
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from interlock.v1.capture_pb2 import BeginCaptureRequest
from interlock.v1.change_set_pb2 import ChangeSet
from interlock.v1.executor_pb2 import Job
from interlock_common.config.settings import Settings
from interlock_common.free_space import get_usable_bytes
from interlock_common.tracer.trace import BlockedWrite, Trace, TracedPath
from interlock_common.workspace import paths
from interlock_file_mutation.blobs.store import BlobBatch, BlobStore
from interlock_file_mutation.capture.scanner import SkipMatcher
from interlock_file_mutation.capture.spools import SpoolStore, get_spool_id
from interlock_file_mutation.capture.traced_changes import (
    TracedChanges,
    convert_traced_paths,
    may_have_changed,
)
from interlock_file_mutation.capture.write_watcher import WriteWatcher
from interlock_file_mutation.change_set import collect_outside_hashes, get_blob_sizes
from interlock_file_mutation.fs.tree import ConcurrentModificationError
from interlock_file_mutation.journal import history, traced_runs

_WATCHER_IDLE_SECONDS = 600
_BACKGROUND_WALK_TIMEOUT_SECONDS = 0.2
_FAILURE_CAUSES = {errno.EDQUOT: "`backups.quota` is used up", errno.ENOSPC: "the disk is full"}


@dataclass(frozen=True)
class StagedTrace:
    """A spool's changes. Their blobs are durable once a transaction flushes `batch`."""

    spool_id: str
    traced: TracedChanges
    batch: BlobBatch
    blocked_writes: tuple[BlockedWrite, ...]
    notes: list[str]  # Sentences for the summary.


class TracedCaptures:
    """Prepares the traced captures of all workspaces for the journal. Methods block."""

    def __init__(self, spools: SpoolStore, blobs: BlobStore, settings: Settings) -> None:
        self._spools = spools
        self._blobs = blobs
        self._settings = settings
        self._watchers: dict[str, WriteWatcher] = {}  # By workspace root.
        self._begin_positions: dict[str, int] = {}  # The journal's last position, by run id.
        # By spool id: the paths on which it overlapped a spool that ended earlier.
        self._contended_paths = defaultdict[str, set[bytes]](set)

    def get_byte_budget(self, job: Job) -> int:
        """Returns the size that the images of `job` may have. Other backups are evicted to make room."""
        with self._blobs.database.open_snapshot() as tx:
            protected_bytes = sum(traced_runs.get_protected_sizes(tx, job).values())
        available_bytes = self._settings.backups.quota - protected_bytes
        return max(0, min(available_bytes, get_usable_bytes(self._blobs.directory)))

    def watch_workspace(self, request: BeginCaptureRequest) -> None:
        """Starts to watch for untraced changes during `request`, if inotify is enabled and available."""
        if sys.platform != "linux" or not self._settings.capture.watch:
            return
        root = request.job.place.workspace.root
        with suppress(OSError):
            watcher = self._watchers.get(root) or self._watchers.setdefault(
                root, WriteWatcher(root, SkipMatcher(self._settings.capture).is_skipped)
            )
            with self._blobs.database.open_snapshot() as tx:
                position = tx.fetch_value("SELECT coalesce(max(position), 0) FROM journal")
            self._begin_positions[request.run_id] = position
            watcher.begin_capture(request.run_id)

    def stage_trace(self, request: BeginCaptureRequest, stack: ExitStack) -> StagedTrace:
        """Reads the spool of `request`, and writes its images to a batch that is pinned until `stack` closes.

        Raises OSError if a before-image can't be stored.
        """
        spool_id, root = get_spool_id(request), request.job.place.workspace.root
        watcher = self._watchers.get(root)
        watched_paths = watcher.end_capture(request.run_id) if watcher else set()
        trace, other_traces = self._spools.read_trace(spool_id), self._spools.read_pending_traces(spool_id)
        self._record_overlaps(spool_id, trace, other_traces)
        other_paths = [traced for other in other_traces.values() for traced in other.paths]
        traced = convert_traced_paths(
            root,
            trace.paths,
            self._blobs.staging_directory,
            self._contended_paths[spool_id],
            other_paths,
            trace.skipped_removals,
        )
        notes = _describe_tracing_failures(root, trace)
        if untraced_paths := self._find_untraced(request, watched_paths, [*trace.paths, *other_paths]):
            notes.append(f"Undo excludes untraced changes to {paths.format_paths(untraced_paths, 3)}.")
        batch = self._store_images(request.job, traced, notes, stack)
        return StagedTrace(spool_id, traced, batch, trace.blocked, notes)

    def release_spool(self, spool_id: str) -> None:
        """Deletes `spool_id`, which must be journaled."""
        self._contended_paths.pop(spool_id, None)
        self._spools.delete_journaled()

    def collect_garbage(self) -> None:
        """Deletes the journaled spools that a crash left, closes idle watchers and extends the others."""
        self._spools.delete_journaled()
        for root, watcher in list(self._watchers.items()):
            if watcher.is_idle_for(_WATCHER_IDLE_SECONDS):
                self._watchers.pop(root).close()
            else:
                watcher.process_events(_BACKGROUND_WALK_TIMEOUT_SECONDS)

    def close(self) -> None:
        """Closes all watchers."""
        while self._watchers:
            self._watchers.popitem()[1].close()

    def _record_overlaps(self, spool_id: str, trace: Trace, other_traces: Mapping[str, Trace]) -> None:
        """Marks the files that `trace` and one of `other_traces` wrote at the same time, in both."""
        own_files = {traced.path: traced for traced in trace.paths} if other_traces else {}
        for other_id, other_trace in other_traces.items():
            for other in other_trace.paths:
                if (own := own_files.get(other.path)) and _is_overlapping(own, other):
                    self._contended_paths[spool_id].add(own.path)
                    self._contended_paths[other_id].add(own.path)

    def _find_untraced(
        self, request: BeginCaptureRequest, watched_paths: set[str], traced_paths: Iterable[TracedPath]
    ) -> list[str]:
        """Returns the `watched_paths` that neither `traced_paths` nor another action explains."""
        workspace, position = request.job.place.workspace, self._begin_positions.pop(request.run_id, None)
        if position is None or not watched_paths:
            return []
        watched_paths -= {paths.to_recorded_path(workspace.root, traced.path) for traced in traced_paths}
        if watched_paths:
            with self._blobs.database.open_snapshot() as tx:
                entries = history.select_entries(
                    tx, "position > ? AND workspace = ?", position, workspace.name
                )
            watched_paths -= {change.path for entry in entries for change in entry.change_set.changes}
        return sorted(watched_paths)

    def _store_images(self, job: Job, traced: TracedChanges, notes: list[str], stack: ExitStack) -> BlobBatch:
        """Stores every before-image, and the after-images that fit. An undo backs up what it replaces."""
        sizes = get_blob_sizes(ChangeSet(changes=traced.changes))
        batch = stack.enter_context(self._blobs.open_batch(sizes))
        before_hashes = {change.before.sha256 for change in traced.changes}
        remaining_bytes = self.get_byte_budget(job) if batch.missing_hashes else 0
        outside_hashes, unstored_hashes = collect_outside_hashes(traced.changes), set()
        for sha256 in sorted(batch.missing_hashes, key=lambda h: (h not in before_hashes, sizes[h])):
            size, is_required = sizes[sha256], sha256 in before_hashes
            remaining_bytes -= size
            try:
                if not (batch.has_space_for(size) and (is_required or remaining_bytes >= 0)):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                batch.add(sha256, size, traced.images.iter_chunks(sha256), as_file=sha256 in outside_hashes)
            except (OSError, ConcurrentModificationError) as error:
                if is_required and isinstance(error, OSError):
                    raise
                batch.add_placeholder(sha256)
                unstored_hashes.add(sha256)
        for when, side in (("earlier", "before"), ("new", "after")):
            if unstored_paths := [
                c.path for c in traced.changes if getattr(c, side).sha256 in unstored_hashes
            ]:
                notes.append(f"The {when} content of {paths.format_paths(unstored_paths, 3)} has no backup.")
        return batch


def _is_overlapping(first: TracedPath, second: TracedPath) -> bool:
    """Whether both wrote one file at the same time. Git serializes the writers of its own files."""
    states = (first.before, first.after, second.before, second.after)
    if b"/.git/" in first.path or any(state and state.kind == "directory" for state in states):
        return False
    latest_start_ns = max(first.start_time_ns, second.start_time_ns)
    return all(
        may_have_changed(traced) and (not traced.is_after_known or traced.end_time_ns > latest_start_ns)
        for traced in (first, second)
    )


def _describe_tracing_failures(root: str, trace: Trace) -> list[str]:
    """Returns a sentence for each kind of write that the tracer could not back up or observe."""
    paths_by_cause = defaultdict[str, set[str]](set)
    for failure in trace.image_failures:
        cause = _FAILURE_CAUSES.get(failure.error_number, os.strerror(failure.error_number))
        paths_by_cause[cause].add(paths.to_recorded_path(root, failure.path))
    notes = [
        f"A write to {paths.format_paths(sorted(refused_paths), 3)} failed for lack of a backup: {cause}."
        for cause, refused_paths in paths_by_cause.items()
    ]
    if trace.untraced:
        notes.append("One of its processes could not be traced, so undo doesn't cover that process's writes.")
    return notes
