"""Resolves the content hashes of a trace to the files that hold them."""

import hashlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from interlock.v1.change_set_pb2 import PathState
from interlock_file_mutation.fs.node import FILE
from interlock_file_mutation.fs.tree import CHUNK_BYTES, ConcurrentModificationError

_MAX_CACHED_BYTES = 32 * 2**20
_READ_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


class _Location(NamedTuple):
    """The first `size` bytes of the file at `path`."""

    path: bytes
    size: int


class ImageIndex:
    """The contents of one trace, by SHA-256. Methods block."""

    def __init__(self) -> None:
        self._locations: dict[str, _Location] = {}
        self._data_by_hash: dict[str, bytes] = {}
        self._remaining_bytes = _MAX_CACHED_BYTES

    def __contains__(self, sha256: str) -> bool:
        return sha256 in self._data_by_hash or sha256 in self._locations

    def add_file(self, path: bytes, size: int, mode: int) -> PathState:
        """Indexes the first `size` bytes of `path`, and returns the state of a file with them and `mode`.

        Raises OSError if `path` is unreadable, and `ConcurrentModificationError` if it is shorter.
        """
        location = _Location(path, size)
        if size <= min(CHUNK_BYTES, self._remaining_bytes):
            self._remaining_bytes -= size
            return self.add_content(b"".join(_read_chunks(location)), mode)
        hasher = hashlib.sha256()
        for chunk in _read_chunks(location):
            hasher.update(chunk)
        self._locations.setdefault(hasher.hexdigest(), location)
        return PathState(kind=FILE, mode=mode, sha256=hasher.hexdigest(), size=size)

    def add_content(self, data: bytes, mode: int = 0) -> PathState:
        """Keeps `data` in memory, and returns the state of a file with it and `mode`."""
        sha256 = hashlib.sha256(data).hexdigest()
        self._data_by_hash[sha256] = data
        return PathState(kind=FILE, mode=mode, sha256=sha256, size=len(data))

    def iter_chunks(self, sha256: str) -> Iterator[bytes]:
        """Yields the content `sha256`. Raises `ConcurrentModificationError` if its file has changed."""
        if sha256 in self._data_by_hash:
            yield self._data_by_hash[sha256]
            return
        hasher, location = hashlib.sha256(), self._locations[sha256]
        try:
            for chunk in _read_chunks(location):
                hasher.update(chunk)
                yield chunk
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            raise ConcurrentModificationError(os.fsdecode(location.path)) from None
        if hasher.hexdigest() != sha256:
            raise ConcurrentModificationError(os.fsdecode(location.path))

    def read_content(self, state: PathState) -> bytes:
        """Returns the content of `state`, or empty bytes if it is not a file."""
        return b"".join(self.iter_chunks(state.sha256)) if state.sha256 else b""


def _read_chunks(location: _Location) -> Iterator[bytes]:
    descriptor, remaining_bytes = os.open(location.path, _READ_FLAGS), location.size
    try:
        while remaining_bytes:
            if not (chunk := os.read(descriptor, min(remaining_bytes, CHUNK_BYTES))):
                raise ConcurrentModificationError(os.fsdecode(location.path))
            remaining_bytes -= len(chunk)
            yield chunk
    finally:
        os.close(descriptor)
