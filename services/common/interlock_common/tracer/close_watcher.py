"""Reports when a file that was open for writing is closed."""

import os
import struct
from collections.abc import Callable
from contextlib import suppress

from interlock_common.tracer.libc import call_libc

_IN_CLOSE_WRITE = 8
_EVENT = struct.Struct("iIII")


class CloseWatcher:
    """An inotify instance, created on first use because closing one takes milliseconds.

    `register_descriptor` receives its descriptor, which is readable when `dispatch_events` has work.
    """

    def __init__(self, register_descriptor: Callable[[int], None]) -> None:
        self._register_descriptor = register_descriptor
        self._descriptor = -1
        self._callbacks: dict[int, list[Callable[[], None]]] = {}

    def add_watch(self, file_fd: int, callback: Callable[[], None]) -> int:
        """Calls `callback` at each close of the file `file_fd`. Returns the watch, or 0 on failure."""
        try:
            if self._descriptor < 0:
                self._descriptor = call_libc("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
                self._register_descriptor(self._descriptor)
            watch = call_libc(
                "inotify_add_watch", self._descriptor, b"/proc/self/fd/%d" % file_fd, _IN_CLOSE_WRITE
            )
        except OSError:
            return 0
        self._callbacks.setdefault(watch, []).append(callback)
        return watch

    def remove_watch(self, watch: int, callback: Callable[[], None]) -> None:
        """Reverses `add_watch`."""
        self._callbacks[watch].remove(callback)
        if not self._callbacks[watch]:
            del self._callbacks[watch]
            with suppress(OSError):  # The kernel has removed the watch of a deleted file.
                call_libc("inotify_rm_watch", self._descriptor, watch)

    def dispatch_events(self) -> None:
        """Calls the callbacks of the files that were closed."""
        if self._descriptor < 0:
            return
        with suppress(BlockingIOError):
            while data := os.read(self._descriptor, 65536):
                for watch, mask, _, _ in _EVENT.iter_unpack(data):  # Events on files have no name.
                    if mask & _IN_CLOSE_WRITE:
                        for callback in tuple(self._callbacks.get(watch, ())):
                            callback()

    def close(self) -> None:
        """Releases the inotify instance."""
        if self._descriptor >= 0:
            os.close(self._descriptor)
