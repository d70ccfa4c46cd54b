"""A workspace on disk, reached through directory descriptors so that no symlink is ever followed."""

import errno
import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from interlock.errors import Reason, RequestError
from interlock.v1.change_set_pb2 import Attributes, PathState
from interlock_common.workspace import paths
from interlock_common.workspace.repository import Repository, find_repository
from interlock_file_mutation.fs.attributes import read_attributes
from interlock_file_mutation.fs.leases import is_open_for_writing
from interlock_file_mutation.fs.node import ABSENT_NODE, DIRECTORY, FILE, SYMLINK, Node
from interlock_file_mutation.git.state import GitState, is_git_state

CHUNK_BYTES = 2**20
_READ_MARGIN_BYTES = 4096  # A file may have grown since its size was read.
_MAX_OPEN_DIRECTORIES = 64
_DIRECTORY_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_TRAVERSAL_FLAGS = _DIRECTORY_FLAGS | getattr(os, "O_PATH", 0)
_MISSING_PATH_ERRNOS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_TIMESTAMP_GRANULARITY_NS = 2 * 10**9  # Within one clock tick, a write can leave the timestamps unchanged.
_MAX_CACHED_HASHES = 1000
_LEASE_TIMEOUT_SECONDS = 5
_LEASE_POLL_SECONDS = 0.001

_hash_cache: dict[tuple[int, ...], str] = {}


class ConcurrentModificationError(Exception):
    """Another process changed `path` during the operation."""

    def __init__(self, path: str) -> None:
        self.path = path


class Tree:
    """Accesses the paths under `root`, and outside paths, for one job and one thread at a time.

    A directory descriptor that a method returns is valid only until the next call.
    """

    def __init__(self, root: str) -> None:
        self.root = root
        self._directories: dict[str, int] = {}

    def __enter__(self) -> Self:
        try:
            self._root = os.open(self.root, _DIRECTORY_FLAGS)
        except (FileNotFoundError, NotADirectoryError):
            raise RequestError(
                Reason.UNKNOWN_WORKSPACE,
                "The workspace's root directory no longer exists. Restore it, or remove the workspace.",
            ) from None
        return self

    def __exit__(self, *_error: object) -> None:
        self.close_directories()
        os.close(self._root)

    @cached_property
    def repository(self) -> Repository | None:
        """The git repository that contains the root, if any."""
        return find_repository(Path(self.root))

    @cached_property
    def git(self) -> GitState | None:
        """The accessor for that repository's refs, index and stash, if any."""
        return GitState(self.repository) if self.repository else None

    def get_directory_descriptor(self, path: str) -> int:
        """Returns a cached descriptor of the directory `path`, opening it one component at a time."""
        if not path:
            return self._root
        if path not in self._directories:
            if len(self._directories) >= _MAX_OPEN_DIRECTORIES:
                self.close_directories()
            if paths.is_outside(path) and paths.OUTSIDE_ROOT not in self._directories:
                self._directories[paths.OUTSIDE_ROOT] = os.open("/", _DIRECTORY_FLAGS)
                return self.get_directory_descriptor(path)
            open_ancestor = next(
                ancestor
                for ancestor in paths.iter_ancestors(path)
                if not ancestor or ancestor in self._directories
            )
            descriptor, is_intermediate = self.get_directory_descriptor(open_ancestor), False
            for name in path[len(open_ancestor) :].lstrip("/").split("/"):
                try:
                    child_descriptor = os.open(paths.to_bytes(name), _DIRECTORY_FLAGS, dir_fd=descriptor)
                except PermissionError:
                    if not paths.is_outside(path):
                        raise
                    # An ancestor such as /home may allow only traversal.
                    child_descriptor = os.open(paths.to_bytes(name), _TRAVERSAL_FLAGS, dir_fd=descriptor)
                finally:
                    if is_intermediate:
                        os.close(descriptor)
                descriptor, is_intermediate = child_descriptor, True
            self._directories[path] = descriptor
        return self._directories[path]

    def close_directories(self) -> None:
        """Closes the cached directory descriptors, so that later calls resolve their paths again."""
        while self._directories:
            os.close(self._directories.popitem()[1])

    def resolve_entry(self, path: str) -> tuple[int, bytes]:
        """Returns the descriptor of the parent of `path`, and the base name of `path`."""
        directory, _, name = (f"{path}/." if path == paths.OUTSIDE_ROOT else path).rpartition("/")
        return self.get_directory_descriptor(directory), paths.to_bytes(name)

    @contextmanager
    def open_file(self, path: str, flags: int = os.O_RDONLY) -> Iterator[int]:
        """Yields a descriptor of `path`, opened with `flags`.

        Waits briefly if the file has a conflicting lease.
        """
        directory, name = self.resolve_entry(path)
        deadline = time.monotonic() + _LEASE_TIMEOUT_SECONDS
        while True:
            try:
                descriptor = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=directory)
                break
            except BlockingIOError:  # A lease is held, as during another job's write in place.
                if time.monotonic() > deadline:
                    raise
                time.sleep(_LEASE_POLL_SECONDS)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def call_with_paths(self, function: Callable[..., None], source: str, destination: str) -> None:
        """Calls `function`, which has the parameters of `os.rename`, on `source` and `destination`."""
        directory, name = self.resolve_entry(source)
        source_directory = os.dup(directory)  # The next `resolve_entry` call may close `directory`.
        try:
            destination_directory, destination_name = self.resolve_entry(destination)
            function(name, destination_name, src_dir_fd=source_directory, dst_dir_fd=destination_directory)
        finally:
            os.close(source_directory)

    def is_directory(self, path: str) -> bool:
        """Returns whether `path` exists and is a directory."""
        status = self.get_status(path)
        return status is not None and stat.S_ISDIR(status.st_mode)

    def get_status(self, path: str) -> os.stat_result | None:
        """Returns the `lstat` result of `path`, or None if it does not exist."""
        try:
            directory, name = self.resolve_entry(path)
            return os.stat(name or b".", dir_fd=directory, follow_symlinks=False)
        except OSError as error:
            if error.errno in _MISSING_PATH_ERRNOS:
                return None
            raise

    def list_names(self, path: str) -> list[str]:
        """Returns the names in the directory `path`."""
        with _translate_os_errors(path):
            return [paths.from_system(name) for name in os.listdir(self.get_directory_descriptor(path))]

    def read_directory_attributes(self, path: str) -> Attributes:
        """Returns the owner, group and extended attributes of the directory `path`."""
        with _translate_os_errors(path):
            descriptor = self.get_directory_descriptor(path)
            return read_attributes(os.fstat(descriptor), descriptor)

    def iter_chunks(self, path: str) -> Iterator[bytes]:
        """Yields the content of `path`, which is a file or a part of git's state."""
        if is_git_state(path):
            yield self.read_node(path)[1] or b""
            return
        with self.open_file(path) as descriptor:
            while chunk := os.read(descriptor, CHUNK_BYTES):
                yield chunk

    def read_node(self, path: str) -> tuple[Node, bytes | None]:
        """Returns the node at `path`, with its content if it is a file of at most `CHUNK_BYTES`."""
        if is_git_state(path):
            data = self.git.read(path) if self.git else None
            if data is None:
                return ABSENT_NODE, None
            return Node(PathState(kind=FILE, sha256=hashlib.sha256(data).hexdigest(), size=len(data))), data
        with _translate_os_errors(path):
            return self._read_disk_node(path)

    def _read_disk_node(self, path: str) -> tuple[Node, bytes | None]:
        status = self.get_status(path)
        if status is None:
            return ABSENT_NODE, None
        inode = status.st_dev, status.st_ino
        if stat.S_ISDIR(status.st_mode):
            state = PathState(kind=DIRECTORY, mode=stat.S_IMODE(status.st_mode))
            return Node(state, read_attributes(status), path, inode=inode), None
        if stat.S_ISLNK(status.st_mode):
            directory, name = self.resolve_entry(path)
            state = PathState(kind=SYMLINK, target=os.readlink(name, dir_fd=directory))
            return Node(state, read_attributes(status), path), None
        if not stat.S_ISREG(status.st_mode):
            raise RequestError(
                Reason.INVALID_PATH,
                f"{paths.format_paths([path])} is a device, socket or pipe, which can't be backed up.",
            )
        with self.open_file(path) as descriptor:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise ConcurrentModificationError(path)
            sha256, size, data = _hash_file(descriptor, status)
            state = PathState(kind=FILE, mode=stat.S_IMODE(status.st_mode), sha256=sha256, size=size)
            return Node(state, read_attributes(status, descriptor), path, status.st_nlink, inode), data


def has_stable_timestamp(status: os.stat_result) -> bool:
    """Returns whether the file with `status` is old enough that any later write changes its timestamps."""
    return time.time_ns() - status.st_ctime_ns > _TIMESTAMP_GRANULARITY_NS


def evict_cached_hash(status: os.stat_result) -> None:
    """Discards the cached hash of the file with `status`, whose content may have changed."""
    _hash_cache.pop(_get_cache_key(status), None)


def _get_cache_key(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read_file_state(descriptor: int) -> PathState:
    """Returns the state of the regular file at `descriptor`, or the absent state for any other type."""
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        return PathState()
    os.lseek(descriptor, 0, os.SEEK_SET)
    sha256, size, _ = _hash_file(descriptor, status)
    return PathState(kind=FILE, mode=stat.S_IMODE(status.st_mode), sha256=sha256, size=size)


@contextmanager
def _translate_os_errors(path: str) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise RequestError(
            Reason.STORAGE_FAILED,
            f"The server's user has no permission to read {paths.format_paths([path])}.",
            path=paths.to_public_path(path),
        ) from None
    except OSError as error:
        if error.errno in (*_MISSING_PATH_ERRNOS, errno.EINVAL):
            raise ConcurrentModificationError(path) from None
        if error.errno == errno.ENAMETOOLONG:  # A symlink's target can hold such a name.
            raise RequestError(
                Reason.INVALID_PATH, f"{paths.format_paths([path])} resolves to a file name that is too long."
            ) from None
        raise


def _hash_file(descriptor: int, status: os.stat_result) -> tuple[str, int, bytes | None]:
    if status.st_size <= CHUNK_BYTES:
        data = b"".join(iter(partial(os.read, descriptor, status.st_size + _READ_MARGIN_BYTES), b""))
        return hashlib.sha256(data).hexdigest(), len(data), data
    with open(descriptor, "rb", buffering=0, closefd=False) as file:
        cache_key = _get_cache_key(status)
        # A write to a dirty mapped page changes no timestamp.
        is_cacheable = has_stable_timestamp(status) and is_open_for_writing(descriptor) is False
        if not is_cacheable:
            evict_cached_hash(status)
        elif cached_hash := _hash_cache.get(cache_key):
            return cached_hash, status.st_size, None
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        if is_cacheable:
            if len(_hash_cache) >= _MAX_CACHED_HASHES:
                _hash_cache.clear()
            _hash_cache[cache_key] = sha256
        return sha256, file.tell(), None
