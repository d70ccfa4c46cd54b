"""The content of a spool: what a process tree changed."""

import stat
from typing import Literal, NamedTuple


class FileState(NamedTuple):
    """A directory entry at one time.

    A regular file without an `image` is known only by its signature: `inode`, `size` and `mtime_ns`.
    Images may be hard links of each other, so a reader must not modify one. Only their content matters.
    """

    st_mode: int
    uid: int
    gid: int
    size: int
    mtime_ns: int
    device: int
    inode: int
    xattrs: tuple[tuple[bytes, bytes], ...] = ()  # Sorted by name.
    target: bytes = b""  # Of a symlink.
    image: str = ""  # The path of a file with the content.

    @property
    def kind(self) -> Literal["file", "directory", "symlink", "special"]:
        """The file type. FIFOs, sockets and devices are "special"."""
        if stat.S_ISREG(self.st_mode):
            return "file"
        if stat.S_ISDIR(self.st_mode):
            return "directory"
        return "symlink" if stat.S_ISLNK(self.st_mode) else "special"

    @property
    def mode(self) -> int:
        """The permission bits."""
        return stat.S_IMODE(self.st_mode)


class TracedPath(NamedTuple):
    """An absolute host path that the process tree may have changed. A state of None means absent."""

    path: bytes
    before: FileState | None
    after: FileState | None = None
    is_after_known: bool = False  # If not, `after` is None: read the disk, and treat the change as uncertain.
    source: bytes | None = None  # The path from which the entry was renamed.
    is_contended: bool = False  # Another writer changed the path between `before` and `after`.
    start_time_ns: int = 0  # Unix time of `before`.
    end_time_ns: int = 0  # Unix time of `after`.
    was_removed: bool = False  # `before` was unlinked, replaced or moved away, even if the path exists again.

    @property
    def is_before_image_missing(self) -> bool:
        """Whether the earlier content was not kept, which `allow_missing_images` permits."""
        return self.before is not None and self.before.kind == "file" and not self.before.image


class BlockedWrite(NamedTuple):
    """A call on `path` that failed with EACCES because of the write rule named `rule`."""

    path: bytes
    rule: str
    reason: str = ""


class ImageFailure(NamedTuple):
    """A call on `path` that failed with `error_number` because its before-image could not be kept.

    EDQUOT means the byte budget, ENOSPC the disk, and EACCES an unreadable file.
    """

    path: bytes
    error_number: int


class Trace(NamedTuple):
    """Everything that one spool records."""

    paths: tuple[TracedPath, ...] = ()  # Sorted by path.
    untraced: bool = False  # Some call was let through without being understood.
    blocked: tuple[BlockedWrite, ...] = ()
    image_failures: tuple[ImageFailure, ...] = ()
    is_complete: bool = False  # The tracer finished the spool.
    # The size and mtime of each file older than the tracer that was removed from a skipped path.
    skipped_removals: frozenset[tuple[int, int]] = frozenset()
