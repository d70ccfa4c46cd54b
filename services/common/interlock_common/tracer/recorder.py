"""Records the changes of a process tree in one spool."""

import os
import time
from contextlib import suppress

from interlock_common.tracer import intents, spool
from interlock_common.tracer.close_watcher import CloseWatcher
from interlock_common.tracer.config import TracerConfig
from interlock_common.tracer.file_access import matches_state
from interlock_common.tracer.images import ImageStore
from interlock_common.tracer.intents import Intent
from interlock_common.tracer.libc import get_status
from interlock_common.tracer.path_record import PathRecord, SpoolContext
from interlock_common.tracer.spool_writer import SpoolWriter
from interlock_common.tracer.trace import BlockedWrite, ImageFailure


class Recorder:
    """Writes the spool `config.spool_directory`, continuing it if it exists."""

    def __init__(self, config: TracerConfig, close_watcher: CloseWatcher) -> None:
        self._config = config
        trace = spool.read_spool(config.spool_directory)
        self._writer = SpoolWriter(config.spool_directory)
        images = ImageStore(self._writer.images_directory, config.byte_budget)
        self._context = SpoolContext(self._writer, images, close_watcher)
        self.records = self._context.records
        for traced_path in trace.paths:
            self.records[traced_path.path] = PathRecord(self._context, traced_path.path)
            self.records[traced_path.path].load(traced_path)
        self._refusals: set[BlockedWrite | ImageFailure] = set()
        self._is_untraced = False
        self._generated_parts = [b"/%s/" % name for name in (*config.generated_directories, b".git/objects")]
        self.try_flush()

    def begin_call(self, intent: Intent) -> PathRecord | None:
        """Keeps the before state for `intent`, and returns the record on which to call `end_call`.

        Returns None if there is nothing to record. Raises OSError if the before-image can't be kept.
        """
        record = self.records.get(intent.path)
        is_changed_by_other = record and record.is_settled and not matches_state(record.after, intent.status)
        if record and is_changed_by_other and not record.has_change():
            record.withdraw()  # The other writer's version is the one to keep.
            record = None
        if not record:
            if intent.action == intents.SET_TIMES:  # Times matter only as part of a signature.
                return None
            record = self._create_record(intent)
        record.begin_call(intent)
        return record

    def record_refusal(self, refusal: BlockedWrite | ImageFailure) -> bool:
        """Records `refusal`. Returns False if the spool already has it."""
        if refusal in self._refusals:
            return False
        self._refusals.add(refusal)
        record_type = spool.BLOCKED if isinstance(refusal, BlockedWrite) else spool.IMAGE_FAILURE
        self._writer.append_record(record_type, *refusal)
        self.try_flush()
        return True

    def mark_untraced(self) -> None:
        """Records that a call was let through without being understood."""
        if not self._is_untraced:
            self._is_untraced = True
            self._writer.append_record(spool.UNTRACED)
            self.try_flush()

    def record_skipped_removal(self, status: os.stat_result) -> None:
        """Records that the file with `status` is being removed or moved from a skipped path."""
        self._writer.append_record(spool.SKIPPED_REMOVAL, status.st_size, status.st_mtime_ns)
        self.try_flush()

    def flush(self) -> None:
        """Makes the records survive a kill. Raises OSError if that fails, unless images may be missing."""
        try:
            self._writer.flush()
        except OSError:
            if not self._config.allow_missing_images:
                raise

    def try_flush(self) -> None:
        """Like `flush`, for records that no call waits for."""
        with suppress(OSError):
            self._writer.flush()

    def poll_open_files(self) -> float | None:
        """Settles the records that are due. Returns the monotonic time of the next one, if any."""
        now, poll_times = time.monotonic(), self._context.poll_times
        for record in [record for record, poll_time in poll_times.items() if poll_time <= now]:
            record.settle()
        return min(poll_times.values(), default=None)

    def has_records(self) -> bool:
        """Returns whether the spool has a change, a refusal or an untraced call."""
        if self._refusals or self._is_untraced:
            return True
        return any(record.has_change() for record in self.records.values())

    def finish(self, successor: "Recorder | None") -> None:
        """Completes and syncs the spool. Writes that have not ended continue in `successor`."""
        for record in list(self.records.values()):
            record.finish(successor._context if successor else None)
        if successor:
            successor.try_flush()
        self._writer.close(needs_sync=bool(self.records or self._refusals or self._is_untraced))

    def _create_record(self, intent: Intent) -> PathRecord:
        record = PathRecord(self._context, intent.path)
        record.needs_after_image = intent.status is not None or not self._is_generated(intent.path)
        is_unlinked = intent.action == intents.UNLINK
        try:
            record.record_before(intent.status, is_unlinked=is_unlinked, needs_image=True)
        except FileNotFoundError:
            intent.status = get_status(intent.path)  # Another process has just removed the path.
            record.record_before(intent.status, is_unlinked=is_unlinked, needs_image=True)
        except OSError:
            if not self._config.allow_missing_images:
                raise
            record.record_before(intent.status, is_unlinked=is_unlinked, needs_image=False)
        return record

    def _is_generated(self, path: bytes) -> bool:
        for root in self._config.workspace_roots:
            if path.startswith(root + b"/"):
                path = path[len(root) :]
                break
        return any(part in path for part in self._generated_parts)
