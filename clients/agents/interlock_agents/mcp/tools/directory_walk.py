"""Reads names and metadata below the root. It opens no file and follows no link."""

import os
import posixpath
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from wcmatch import glob
from wcmatch._wcparse import PatternLimitException

from interlock.errors import Reason, RequestError
from interlock_common.workspace.patterns import fold_case

_GLOB_FLAGS = (
    glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.EXTGLOB | glob.NEGATE | glob.NEGATEALL | glob.CASE
)
_WALK_TIMEOUT_SECONDS = 20


class Entry(NamedTuple):
    """A directory entry. `size` is 0 unless it was requested."""

    path: str  # Relative to the walk's start.
    is_directory: bool
    is_link: bool
    size: int = 0


class DirectoryWalker:
    """Walks `start_path` without entering `.git` or `nested_roots`.

    Both arguments are real paths relative to `root`.
    """

    def __init__(self, root: str, start_path: str, nested_roots: Collection[str]) -> None:
        self._root, self.start_path, self._nested_roots = root, start_path, nested_roots
        self.is_complete = True

    def list_children(self, directory: str = "", *, with_sizes: bool = False) -> list[Entry]:
        """Returns the sorted entries of `directory`, which is relative to `start_path`."""
        prefix = directory and f"{directory}/"
        with (
            self._open_directory(posixpath.join(self.start_path, directory)) as descriptor,
            os.scandir(descriptor) as entries,
        ):
            return sorted(
                Entry(
                    prefix + entry.name,
                    entry.is_dir(follow_symlinks=False),
                    entry.is_symlink(),
                    with_sizes and _get_entry_size(entry),
                )
                for entry in entries
            )

    def iter_descendants(self, is_excluded: Callable[[str], bool]) -> Iterator[Entry]:
        """Yields entries breadth-first, so that a limit drops the deepest. A timeout clears `is_complete`."""
        deadline, queue = time.monotonic() + _WALK_TIMEOUT_SECONDS, deque(self.list_children())
        while queue and self.is_complete:
            if not is_excluded((entry := queue.popleft()).path):
                yield entry
                if entry.is_directory and not self._is_boundary(entry.path):
                    with suppress(OSError):  # Deleted, unreadable or replaced by a symlink.
                        queue += self.list_children(entry.path)
            self.is_complete = time.monotonic() < deadline

    def stat_start_path(self) -> os.stat_result:
        """Returns the metadata of `start_path`, without following a symlink."""
        with self._open_directory(posixpath.dirname(self.start_path)) as parent:
            return os.stat(posixpath.basename(self.start_path), dir_fd=parent, follow_symlinks=False)

    def _is_boundary(self, path: str) -> bool:
        return (
            is_in_git_directory(path)
            or posixpath.normpath(posixpath.join(self.start_path, path)) in self._nested_roots
        )

    @contextmanager
    def _open_directory(self, directory: str) -> Iterator[int]:
        """Opens one component at a time with O_NOFOLLOW, so that a symlink created after validation fails."""
        descriptor = os.open(self._root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in filter(None, directory.split("/")):
                child_descriptor = os.open(
                    name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=descriptor
                )
                os.close(descriptor)
                descriptor = child_descriptor
            yield descriptor
        finally:
            os.close(descriptor)


def is_in_git_directory(path: str) -> bool:
    """Returns whether a component of `path` is `.git`, ignoring case."""
    return ".git" in fold_case(path).split("/")


def compile_matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """Returns a predicate for whether a path matches any glob in `patterns`."""
    try:
        globs = [glob.compile(pattern.removeprefix("./"), flags=_GLOB_FLAGS) for pattern in patterns]
    except PatternLimitException:
        raise RequestError(Reason.LIMIT_EXCEEDED, "A pattern's braces give too many alternatives.") from None
    return lambda path: any(compiled.match(path) for compiled in globs)


def _get_entry_size(entry: os.DirEntry[str]) -> int:
    try:
        return entry.stat(follow_symlinks=False).st_size
    except FileNotFoundError:
        return 0
