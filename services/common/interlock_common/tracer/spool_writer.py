"""Appends to a spool's record file, and syncs the spool in batches."""

import os
import threading
from contextlib import suppress
from typing import Any

from interlock_common.tracer import spool
from interlock_common.tracer.libc import call_libc

_SYNC_DELAY_SECONDS = 0.5
_MAX_SEPARATE_SYNCS = 32  # Beyond this, one sync of the whole file system is faster.


class SpoolWriter:
    """Writes the records of the spool in `directory`, which it creates or continues."""

    def __init__(self, directory: str) -> None:
        self.images_directory = os.path.join(directory, spool.IMAGES_DIRECTORY)
        os.makedirs(directory, 0o700, exist_ok=True)
        os.makedirs(self.images_directory, 0o700, exist_ok=True)
        records_path = os.path.join(directory, spool.RECORDS_FILE)
        self._size = spool.get_valid_size(records_path)
        self._descriptor = os.open(records_path, os.O_WRONLY | os.O_CREAT, 0o600)
        os.ftruncate(self._descriptor, self._size)
        self._buffer = bytearray()
        self._unsynced_paths = [directory, os.path.dirname(os.path.abspath(directory))]
        self._needs_sync = False
        self._sync_lock = threading.Lock()
        self._sync_thread: threading.Thread | None = None
        self._closed_event = threading.Event()
        self.append_record(spool.STARTED)

    def append_record(self, *record: Any) -> None:
        """Buffers `record` until the next `flush`."""
        self._buffer += spool.encode_record(record)

    def add_unsynced_image(self, path: str) -> None:
        """Includes the content of the file `path` in the next sync."""
        with self._sync_lock:
            self._unsynced_paths.append(path)

    def flush(self) -> None:
        """Writes the buffered records, so that they survive a kill. An OSError leaves them buffered."""
        if not self._buffer:
            return
        while self._buffer:
            written_bytes = os.pwrite(self._descriptor, self._buffer, self._size)
            self._size += written_bytes
            del self._buffer[:written_bytes]
        self._needs_sync = True
        if not self._sync_thread:
            self._sync_thread = threading.Thread(target=self._sync_periodically, daemon=True)
            self._sync_thread.start()

    def close(self, *, needs_sync: bool) -> None:
        """Marks the spool complete, unless the disk refuses the records. With `needs_sync`, syncs it."""
        self.append_record(spool.COMPLETE)
        self._closed_event.set()
        with suppress(OSError):
            self.flush()
        if self._sync_thread:
            self._sync_thread.join()
        if needs_sync:
            self._sync_files()
        os.close(self._descriptor)

    def _sync_periodically(self) -> None:
        while not self._closed_event.wait(_SYNC_DELAY_SECONDS):
            if self._needs_sync:
                self._sync_files()

    def _sync_files(self) -> None:
        self._needs_sync = False  # Reset first, so that a flush during the sync causes another.
        with self._sync_lock:
            paths, self._unsynced_paths = self._unsynced_paths, []
        if len(paths) > _MAX_SEPARATE_SYNCS:
            with suppress(OSError):
                call_libc("syncfs", self._descriptor)
            return
        for path in (*paths, self.images_directory):
            with suppress(OSError):  # The image may have been withdrawn.
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)
        with suppress(OSError):
            os.fsync(self._descriptor)
