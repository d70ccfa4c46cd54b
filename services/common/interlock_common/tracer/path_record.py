"""Follows one path from its before-image to its after-image."""

import os
import stat
import time
from contextlib import suppress

from interlock_common.tracer import intents, spool
from interlock_common.tracer.close_watcher import CloseWatcher
from interlock_common.tracer.file_access import (
    has_same_content,
    has_writer,
    matches_state,
    open_regular_file,
    read_state,
)
from interlock_common.tracer.images import ImageStore
from interlock_common.tracer.intents import Intent
from interlock_common.tracer.libc import get_status
from interlock_common.tracer.spool_writer import SpoolWriter
from interlock_common.tracer.trace import FileState, TracedPath

MIN_POLL_SECONDS = 0.002
_WATCH_DELAY_SECONDS = 0.008  # Most files are closed sooner, and never need inotify.
_CLOSE_GRACE_SECONDS = 0.032  # The close event precedes the release of write access.
_MAX_POLL_SECONDS = 0.128
_UNKNOWN_OPEN_COUNT = 2**30  # A new hard link's file may have been opened under any of its names.
_MAX_IMMEDIATE_COPY_BYTES = 2**20
_LARGE_COPY_DELAY_SECONDS = 0.1  # A loop that appends to a large file would otherwise copy it each time.


class SpoolContext:
    """What the path records of one spool share."""

    def __init__(self, writer: SpoolWriter, images: ImageStore, close_watcher: CloseWatcher) -> None:
        self.writer = writer
        self.images = images
        self.close_watcher = close_watcher
        self.records: dict[bytes, PathRecord] = {}
        self.poll_times: dict[PathRecord, float] = {}  # When to call each record's `settle`.


class PathRecord:
    """The states of `path` in one spool.

    A record is settled when its after state is recorded. That needs every call on the path to have returned,
    and every writer to have closed the file.
    """

    before: FileState | None = None
    after: FileState | None = None
    is_settled = False
    is_contended = False
    was_removed = False
    needs_after_image = True
    source: bytes | None = None
    _source_inode = 0
    _call_count = 0
    _is_linked = False  # The before-image is a hard link, and the call that unlinks the file may still fail.
    _known_content: FileState | None = None  # A state whose image is valid while its signature is.
    _open_inode = 0  # The file that had a writer at the last check.
    _open_count = 0  # The traced opens for writing, less the close events.
    _has_close_event = False
    _closed_state: FileState | None = None  # A large file at its close, while the copy is deferred.
    _watch = 0
    _poll_seconds = MIN_POLL_SECONDS

    def __init__(self, context: SpoolContext, path: bytes) -> None:
        self.context = context
        self.path = path

    def load(self, traced_path: TracedPath) -> None:
        """Continues from `traced_path`, which an earlier tracer recorded."""
        self.before, self.after = (
            state and state._replace(image=os.path.basename(state.image))
            for state in (traced_path.before, traced_path.after)
        )
        self.is_settled = True
        self.is_contended = traced_path.is_contended or not traced_path.is_after_known
        self.was_removed = traced_path.was_removed
        self.source = traced_path.source
        self._source_inode = self.after.inode if self.after else 0

    def record_before(self, status: os.stat_result | None, *, is_unlinked: bool, needs_image: bool) -> None:
        """Records the before state and adds this record to the spool. Raises OSError if the image fails."""
        image = ""
        if status and needs_image and stat.S_ISREG(status.st_mode):
            status, image = self._keep_before_image(status, is_unlinked)
        self._start_record(status and read_state(self.path, status, image))

    def begin_call(self, intent: Intent) -> None:
        """Notes that the call with `intent` is about to run. `end_call` must follow."""
        if self.is_settled:
            self.is_contended |= not matches_state(self.after, intent.status)
            self.is_settled = False
            self.context.writer.append_record(spool.REOPENED, self.path)
        elif not self._call_count:
            self._check_other_writer(intent.status)
        self._call_count += 1
        self.was_removed |= self.before is not None and intent.status is None
        self._closed_state = None
        if intent.action in (intents.OPEN, intents.TRUNCATE):
            self._known_content = None
            self._open_count += intent.action == intents.OPEN
        elif intent.action not in (intents.SET_METADATA, intents.SET_TIMES):
            self._stop_watching()
            self._open_inode = 0
            if intent.status is None:
                self.source = self._known_content = None
                self._open_count = _UNKNOWN_OPEN_COUNT

    def describe_departure(self) -> tuple[bytes, FileState | None, int, bool]:
        """Returns what `note_arrival` needs at the target of a rename from this path."""
        return self.source or self.path, self._known_content, self._open_count, self.is_contended

    def note_arrival(self, inode: int, departure: tuple[bytes, FileState | None, int, bool]) -> None:
        """Notes that the running call renames `inode` to this path."""
        self.source, self._known_content, self._open_count, is_contended = departure
        self._source_inode = inode
        self.is_contended |= is_contended

    def detach_before_image(self) -> None:
        """Makes the before-image independent of a file that still exists. Raises OSError."""
        if self._is_linked and self.before:
            if os.lstat(self.context.images.get_path(self.before.image)).st_nlink > 1:
                self.context.images.detach_image(self.before.image)
            self._is_linked = False

    def end_call(self) -> None:
        """Notes that a call has returned."""
        self._call_count -= 1
        self._poll_seconds = MIN_POLL_SECONDS
        self.settle()

    def settle(self) -> None:
        """Records the after state if the path's writes have ended, or else arranges another attempt."""
        self.context.poll_times.pop(self, None)
        if not (self._call_count or self.is_settled):
            with suppress(OSError):  # The after state remains unknown.
                self._try_settle(is_final=False)

    def finish(self, successor: SpoolContext | None) -> None:
        """Records the current state as the after state. An unfinished write continues in `successor`."""
        if self.is_settled:
            return
        try:
            is_writing = self._try_settle(is_final=True, has_successor=successor is not None)
        except OSError:
            is_writing = False
        if successor is None or not (is_writing or self._call_count) or self.path in successor.records:
            self._stop_watching()
            self.is_settled = True
            return
        before = self._link_after_image(successor)
        self.context, self.is_settled, self.was_removed = successor, False, False
        self.after = self.source = self._known_content = None
        self.needs_after_image = True
        status = None
        try:
            if before:
                self._start_record(before)
            else:
                status = get_status(self.path)
                self.record_before(status, is_unlinked=False, needs_image=True)
        except OSError:
            self.record_before(status, is_unlinked=False, needs_image=False)
        self._known_content = None
        successor.poll_times[self] = 0.0

    def has_change(self) -> bool:
        """Returns whether the path differs from its before state."""
        if self.is_settled:
            return _get_comparable_state(self.before) != _get_comparable_state(self.after)
        try:
            return not matches_state(self.before, get_status(self.path))
        except OSError:
            return True

    def withdraw(self) -> None:
        """Removes this record, whose path is unchanged, from the spool."""
        self.context.writer.append_record(spool.UNCHANGED, self.path)
        del self.context.records[self.path]
        self.is_settled = True
        self._stop_watching()
        for state in (self.before, self.after):
            if state and state.image:
                self.context.images.remove_image(state.image, is_linked=self._is_linked)

    def _start_record(self, before: FileState | None) -> None:
        self.before = self._known_content = before
        self.context.records[self.path] = self
        self.context.writer.append_record(spool.BEFORE, self.path, before and tuple(before), time.time_ns())

    def _link_after_image(self, successor: SpoolContext) -> FileState | None:
        """Returns the after state with its image linked into `successor`, or None if that is impossible.

        A second copy would include later writes, which neither spool would then record as a change.
        """
        if not (self.is_settled and self.after and self.after.image):
            return None
        image_path = self.context.images.get_path(self.after.image)
        try:
            image = successor.images.link_file(image_path, os.lstat(image_path))
        except OSError:
            return None
        successor.writer.add_unsynced_image(successor.images.get_path(image))
        return self.after._replace(image=image)

    def _keep_before_image(self, status: os.stat_result, is_unlinked: bool) -> tuple[os.stat_result, str]:
        images = self.context.images
        descriptor = open_regular_file(self.path, status)
        try:
            status, is_written = os.fstat(descriptor), has_writer(descriptor)
            self.is_contended |= bool(is_written) and not (self._open_inode or self._call_count)
            if is_unlinked and is_written is False and status.st_nlink == 1 and status.st_mode & stat.S_IRUSR:
                with suppress(OSError):  # The spool may be on another file system.
                    image = images.link_file(self.path, status)
                    self._is_linked = True
                    return status, image
            image = images.copy_file(descriptor, status, is_after_image=False)
        finally:
            os.close(descriptor)
        self.context.writer.add_unsynced_image(images.get_path(image))
        return status, image

    def _check_other_writer(self, status: os.stat_result | None) -> None:
        """Marks the path contended if it changed without a traced call since the last check."""
        if self._closed_state:
            self.is_contended |= not matches_state(self._closed_state, status)
        elif self._open_inode:
            self.is_contended |= status is None or status.st_ino != self._open_inode

    def _try_settle(self, is_final: bool, has_successor: bool = False) -> bool:
        """Returns whether the file may still have a writer."""
        status = get_status(self.path)
        if self._is_linked and not self._call_count and matches_state(self.before, status):
            self.withdraw()
            return False
        self.detach_before_image()
        self._check_other_writer(status)
        if not status or not stat.S_ISREG(status.st_mode):
            self._record_after(status, "")
            return False
        descriptor = open_regular_file(self.path, status)
        try:
            is_written = has_writer(descriptor)
            if is_written is None and self._open_count:  # Without leases, the end of the write is unknown.
                self._open_inode = status.st_ino
                return True
            status = os.fstat(descriptor)  # Only now is it certain that no write follows this status.
            if is_written and not is_final:
                self._wait_for_close(descriptor, status)
            elif not is_final and self._should_defer_copy(status):
                self._closed_state = read_state(self.path, status)
                self.context.poll_times[self] = time.monotonic() + _LARGE_COPY_DELAY_SECONDS
            else:
                self.is_contended |= bool(is_written) and not has_successor
                self.needs_after_image |= bool(is_written) and has_successor
                open_count = self._open_count
                self._record_after(status, self._keep_after_image(descriptor, status))
                if is_written:
                    self._open_inode, self._open_count = status.st_ino, open_count
            return bool(is_written)
        finally:
            os.close(descriptor)

    def _should_defer_copy(self, status: os.stat_result) -> bool:
        is_rewritten = self._open_count and self.after is not None
        return bool(is_rewritten and status.st_size > _MAX_IMMEDIATE_COPY_BYTES and not self._closed_state)

    def _wait_for_close(self, descriptor: int, status: os.stat_result) -> None:
        self._open_inode = status.st_ino
        if not self._watch and self._poll_seconds >= _WATCH_DELAY_SECONDS:
            self._watch = self.context.close_watcher.add_watch(descriptor, self._handle_close)
        if self._has_close_event and self._poll_seconds >= _CLOSE_GRACE_SECONDS:
            self.is_contended |= self._open_count <= 0  # More writers have existed than were traced.
            self._has_close_event = False
        # Without a watch, or if its event is lost, polling still finds the close.
        delay_seconds = 1.0 if self._watch and self._poll_seconds >= _MAX_POLL_SECONDS else self._poll_seconds
        self.context.poll_times[self] = time.monotonic() + delay_seconds
        self._poll_seconds = min(_MAX_POLL_SECONDS, self._poll_seconds * 2)

    def _handle_close(self) -> None:
        self._open_count -= 1
        self._has_close_event = True
        self._poll_seconds = MIN_POLL_SECONDS
        self.settle()

    def _stop_watching(self) -> None:
        if self._watch:
            self.context.close_watcher.remove_watch(self._watch, self._handle_close)
        self._watch, self._has_close_event = 0, False

    def _keep_after_image(self, descriptor: int, status: os.stat_result) -> str:
        """Returns the image's name, or "" if the signature suffices or there is no room."""
        known = self._known_content
        if known and known.image and has_same_content(known, status):
            with suppress(OSError):  # The image may have been evicted.
                return self.context.images.share_image(known.image)
        if self.needs_after_image:
            with suppress(OSError):
                return self.context.images.copy_file(descriptor, status, is_after_image=True)
        return ""

    def _record_after(self, status: os.stat_result | None, image: str) -> None:
        previous, after = self.after, status and read_state(self.path, status, image)
        self.after = self._known_content = after
        if self.before and (not after or after.inode != self.before.inode):
            self.was_removed = True
        if not after or after.inode != self._source_inode or self.source == self.path:
            self.source = None
        details = time.time_ns(), self.source, self.is_contended, self.was_removed
        self.context.writer.append_record(spool.AFTER, self.path, after and tuple(after), *details)
        self.is_settled = True
        self._open_inode = self._open_count = 0
        self._closed_state = None
        self._stop_watching()
        if previous and previous.image:
            self.context.images.remove_image(previous.image)


def _get_comparable_state(state: FileState | None) -> FileState | None:
    if state and state.kind == "directory":
        return state._replace(size=0, mtime_ns=0)
    return state and state._replace(image="")
