"""Decides which paths a capture backs up, by the same rules as file-mutation's scan."""

import glob
import os
import re
import stat
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from interlock_common.config.settings import Capture
from interlock_common.shell.parser import check_deadline
from interlock_common.workspace.paths import ALWAYS_CAPTURED_BYTES, GENERATED_DIRECTORIES
from interlock_common.workspace.patterns import PathMatcher
from interlock_common.workspace.repository import find_repository
from interlock_executors.terminal.analysis.path_access import decode_path

_TEMPORARY_DIRECTORIES = ("/tmp", "/var/tmp", "/dev/shm")
# Where a package manager or a developer clones a dependency, relative to a generated directory.
_DEPENDENCY_REPOSITORIES = ("*/.git", "@*/*/.git", "src/*/.git")
STREAM_DEVICE = re.compile(
    r"/proc/self/fd/[12]|/dev/(null|zero|full|tty|std(in|out|err)|fd/\d+|(tcp|udp)/[\w.:-]+/\w+)"
)


@dataclass(frozen=True)
class Boundary:
    """The workspace that is captured, and where else a command can write."""

    root: str
    capture: Capture
    nested_roots: Collection[str] = ()  # Of the workspaces inside `root`, which its capture skips.
    writable_paths: Collection[str] | None = None  # Outside `root`. None if the command is unconfined.


def is_within(path: str, directory: str) -> bool:
    """Whether `path` is `directory` or lies below it."""
    return f"{path}/".startswith(f"{directory.rstrip('/')}/")


class Coverage:
    """The coverage of one workspace as it is now. Takes absolute paths with resolved parents. Blocks."""

    is_traced = False

    def __init__(self, boundary: Boundary, deadline: float) -> None:
        self.root = boundary.root
        self.home = os.path.realpath(os.path.expanduser("~"))
        self._boundary = boundary
        self._deadline = deadline
        self._skip_patterns = PathMatcher(boundary.capture.skip_directories, match_aliases=False)
        self._excluded_directories: dict[str, bool] = {}
        self._dependency_repositories: dict[str, list[str]] = {}  # By generated directory.
        temporary = (*_TEMPORARY_DIRECTORIES, os.environ.get("TMPDIR", ""))
        self._temporary_directories = {os.path.realpath(path) for path in temporary if os.path.isabs(path)}

    def find_uncovered(self, path: str, *, recursive: bool) -> Iterator[str]:
        """Yields the paths at `path`, or below it if `recursive`, whose change undo could not reverse."""
        if is_within(path, self.root):
            yield from self._find_in_workspace(path, recursive)
            return
        if recursive and is_within(self.root, path):
            yield from self._find_in_workspace(self.root, recursive)
        if self._boundary.writable_paths is None:
            if not self.is_temporary(path):
                yield path
            return
        for writable in self._boundary.writable_paths:
            if is_within(path, writable):
                yield path
            elif recursive and is_within(writable, path):
                yield writable

    def can_restore_outside_path(self, path: str) -> bool:
        """Whether undo could restore `path`, which is outside the workspace, and everything below it."""
        return False

    def has_unscanned_link(self, path: str) -> bool:
        """Whether the workspace file at `path` has a hard link where the scan doesn't see it."""
        try:
            status = os.lstat(path)
        except OSError:
            return False
        is_generated = not GENERATED_DIRECTORIES.isdisjoint(path.split("/"))
        if is_generated or not stat.S_ISREG(status.st_mode) or status.st_nlink == 1:
            return False
        return self._scanned_link_counts[status.st_dev, status.st_ino] < status.st_nlink

    def is_temporary(self, path: str) -> bool:
        """Whether `path` is scratch space. The workspace, $HOME and existing files near them never are."""
        for directory in self._temporary_directories:
            if not is_within(path, directory):
                continue
            inner_roots = [root for root in (self.root, self.home) if is_within(root, directory)]
            if any(is_within(path, root) or is_within(root, path) for root in inner_roots):
                continue
            entry = os.path.join(directory, os.path.relpath(path, directory).partition("/")[0])
            if not (os.path.lexists(path) and any(is_within(root, entry) for root in inner_roots)):
                return True
        return False

    def _find_in_workspace(self, start_path: str, recursive: bool) -> Iterator[str]:
        directory = self.root
        for name in start_path[len(self.root) + 1 :].split("/")[:-1]:
            directory = f"{directory}/{name}"
            if name in GENERATED_DIRECTORIES:
                if recursive:
                    if directory not in self._dependency_repositories:
                        self._dependency_repositories[directory] = list(_find_repositories(directory))
                    repositories = self._dependency_repositories[directory]
                    yield from (path for path in repositories if is_within(path, start_path))
                return
            if self._is_excluded(directory):
                if name == ".git" or os.path.lexists(start_path):
                    yield start_path
                return
        pending = [start_path]
        while pending:
            check_deadline(self._deadline)
            path = pending.pop()
            name = os.path.basename(path)
            try:
                status = os.lstat(path)
                if name == ".git":
                    yield path
                elif stat.S_ISREG(status.st_mode):
                    if not (os.access(path, os.R_OK) and self._is_size_covered(status.st_size)):
                        yield path
                elif stat.S_ISDIR(status.st_mode) and recursive:
                    if path != self.root and name in GENERATED_DIRECTORIES:
                        yield from _find_repositories(path)
                    elif path != self.root and self._is_excluded(path):
                        yield path
                    else:
                        pending += (f"{path}/{child}" for child in os.listdir(path))
            except PermissionError:
                yield path
            except OSError:  # Nothing exists at the path, so nothing is lost.
                continue

    def _is_excluded(self, directory: str) -> bool:
        """Whether the scan skips `directory`, which is below the root."""
        if directory not in self._excluded_directories:
            self._excluded_directories[directory] = (
                os.path.basename(directory) == ".git"
                or directory in self._boundary.nested_roots
                or self._skip_patterns.matches_path(f"{decode_path(directory[len(self.root) + 1 :])}/")
                or _is_linked_worktree(directory)  # Its first use makes it a workspace of its own.
            )
        return self._excluded_directories[directory]

    def _is_size_covered(self, size: int) -> bool:
        if size > self._boundary.capture.file_bytes:
            return False
        return size <= ALWAYS_CAPTURED_BYTES or self._fits_baseline

    @cached_property
    def _fits_baseline(self) -> bool:
        """Whether the whole workspace fits. If not, any file may be the one that the baseline left out."""
        capture, total_bytes = self._boundary.capture, 0
        for entry in self._walk_scanned_files():
            if (size := _get_size(entry)) <= capture.file_bytes:
                total_bytes += size
            if total_bytes > capture.workspace_bytes:
                return False
        return True

    @cached_property
    def _scanned_link_counts(self) -> Counter[tuple[int, int]]:
        """The number of names that the scan sees of each file, by device and inode number."""
        counts: Counter[tuple[int, int]] = Counter()
        for entry in self._walk_scanned_files():
            with suppress(OSError):
                status = entry.stat(follow_symlinks=False)
                counts[status.st_dev, status.st_ino] += 1
        return counts

    def _walk_scanned_files(self) -> Iterator[os.DirEntry[str]]:
        pending = [self.root]
        while pending:
            check_deadline(self._deadline)
            try:
                entries = list(os.scandir(pending.pop()))
            except OSError:
                continue
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    yield entry
                elif entry.name not in GENERATED_DIRECTORIES and not self._is_excluded(entry.path):
                    pending.append(entry.path)


def _find_repositories(generated_directory: str) -> Iterator[str]:
    """Yields the `.git` of each dependency that is cloned, not symlinked, into `generated_directory`."""
    for pattern in _DEPENDENCY_REPOSITORIES:
        for path in glob.iglob(f"{glob.escape(generated_directory)}/{pattern}"):
            if os.path.isdir(path) and os.path.realpath(path) == path:
                yield path


def _get_size(entry: os.DirEntry[str]) -> int:
    try:
        return entry.stat(follow_symlinks=False).st_size
    except OSError:
        return 0


def _is_linked_worktree(directory: str) -> bool:
    repository = os.path.isfile(f"{directory}/.git") and find_repository(Path(directory))
    return bool(repository and repository.git_directory != repository.common_directory)
