"""Stores the images of one spool within its byte budget."""

import errno
import os
import time
from contextlib import suppress

from interlock_common.tracer.file_access import copy_content

_MAX_RESERVED_BYTES = 32 * 2**20  # For the record file and the databases, which must record the outcome.


class ImageStore:
    """The image files in `directory`. Methods take and return image names, and raise OSError."""

    def __init__(self, directory: str, byte_budget: int | None) -> None:
        self.directory = directory
        self._byte_budget = byte_budget
        self._name_prefix = f"{time.time_ns():x}-"  # An earlier tracer may have written to the directory.
        self._image_count = 0
        self._evictable_names: set[str] = set()
        statuses = [entry.stat(follow_symlinks=False) for entry in os.scandir(directory)]
        self._used_bytes = sum({status.st_ino: _get_stored_size(status) for status in statuses}.values())

    def get_path(self, name: str) -> str:
        """Returns the path of the image `name`."""
        return f"{self.directory}/{name}"

    def link_file(self, path: bytes | str, status: os.stat_result) -> str:
        """Adds a before-image that is a hard link to `path`, whose `lstat` is `status`."""
        size = _get_stored_size(status)
        self._make_room(size, 0, may_evict=True)
        name = self._create_name()
        os.link(path, self.get_path(name), follow_symlinks=False)
        self._used_bytes += size
        return name

    def copy_file(self, descriptor: int, status: os.stat_result, *, is_after_image: bool) -> str:
        """Adds a copy of `descriptor`. After-images are evicted when a before-image needs their room."""
        size = _get_stored_size(status)
        self._make_room(size, size, may_evict=not is_after_image)
        name = self._create_name()
        self._write_copy(descriptor, status.st_size, name)
        self._used_bytes += size
        if is_after_image:
            self._evictable_names.add(name)
        return name

    def share_image(self, name: str) -> str:
        """Adds an after-image with the content of the image `name`, using no more space."""
        new_name = self._create_name()
        os.link(self.get_path(name), self.get_path(new_name))
        self._evictable_names.add(new_name)
        return new_name

    def detach_image(self, name: str) -> None:
        """Replaces the image `name`, a hard link to a file that still exists, with a copy."""
        descriptor = os.open(self.get_path(name), os.O_RDONLY)
        try:
            copy_name = self._create_name()
            self._write_copy(descriptor, os.fstat(descriptor).st_size, copy_name, is_synced=True)
        finally:
            os.close(descriptor)
        os.replace(self.get_path(copy_name), self.get_path(name))

    def remove_image(self, name: str, *, is_linked: bool = False) -> None:
        """Removes the image `name` if it exists. `is_linked` says that it came from `link_file`."""
        self._evictable_names.discard(name)
        with suppress(FileNotFoundError):
            status = os.lstat(self.get_path(name))
            os.unlink(self.get_path(name))
            if is_linked or status.st_nlink == 1:
                self._used_bytes -= _get_stored_size(status)

    def _create_name(self) -> str:
        self._image_count += 1
        return f"{self._name_prefix}{self._image_count}"

    def _write_copy(self, source_fd: int, size: int, name: str, is_synced: bool = False) -> None:
        target_fd = os.open(self.get_path(name), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            copy_content(source_fd, target_fd, size)
            if is_synced:
                os.fsync(target_fd)
        except OSError:
            os.unlink(self.get_path(name))
            raise
        finally:
            os.close(target_fd)

    def _make_room(self, budget_bytes: int, disk_bytes: int, may_evict: bool) -> None:
        while error_number := self._check_room(budget_bytes, disk_bytes):
            if not (may_evict and self._evictable_names):
                raise OSError(error_number, os.strerror(error_number))
            self.remove_image(self._evictable_names.pop())

    def _check_room(self, budget_bytes: int, disk_bytes: int) -> int:
        if (
            budget_bytes
            and self._byte_budget is not None
            and self._used_bytes + budget_bytes > self._byte_budget
        ):
            return errno.EDQUOT
        if disk_bytes:
            usage = os.statvfs(self.directory)
            reserved_bytes = min(_MAX_RESERVED_BYTES, usage.f_blocks * usage.f_frsize // 4)
            if usage.f_bavail * usage.f_frsize < disk_bytes + reserved_bytes:
                return errno.ENOSPC
        return 0


def _get_stored_size(status: os.stat_result) -> int:
    return min(status.st_size, status.st_blocks * 512)
