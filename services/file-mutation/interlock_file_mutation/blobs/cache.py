"""A per-job cache of file contents by hash."""

import hashlib
from collections.abc import Iterator

from interlock.v1.change_set_pb2 import PathState
from interlock_file_mutation.blobs.store import BlobStore
from interlock_file_mutation.fs.node import FILE
from interlock_file_mutation.fs.tree import ConcurrentModificationError, Tree

_MAX_CACHED_BYTES = 32 * 2**20


class BlobCache:
    """Resolves a hash to its bytes: from memory, then from the workspace, then from the blob store."""

    def __init__(self, tree: Tree, blobs: BlobStore) -> None:
        self._tree = tree
        self.blobs = blobs
        self._data_by_hash: dict[str, bytes] = {}
        self._paths_by_hash: dict[str, str] = {}
        self._remaining_bytes = _MAX_CACHED_BYTES
        self.added_hashes: set[str] = set()  # The hashes of the contents that the job produced.
        self.added_bytes = 0
        self.workspace_reads_disabled = False

    @property
    def memory_bytes(self) -> int:
        """The size of all contents in memory."""
        return _MAX_CACHED_BYTES - self._remaining_bytes + self.added_bytes

    def add_content(self, data: bytes, mode: int) -> PathState:
        """Keeps the new content `data` in memory, and returns the state of a file with it and `mode`."""
        sha256 = hashlib.sha256(data).hexdigest()
        self._data_by_hash[sha256] = data
        self.added_bytes += 0 if sha256 in self.added_hashes else len(data)
        self.added_hashes.add(sha256)
        return PathState(kind=FILE, mode=mode, sha256=sha256, size=len(data))

    def discard_content(self, sha256: str) -> None:
        """Frees the content `sha256` if `add_content` added it."""
        if sha256 in self.added_hashes:
            self.added_hashes.remove(sha256)
            self.added_bytes -= len(self._data_by_hash.pop(sha256))

    def record_workspace_file(self, sha256: str, path: str, data: bytes | None) -> None:
        """Records that `path` has the content `sha256`, and caches `data` if it fits."""
        self._paths_by_hash[sha256] = path
        if data is not None and len(data) <= self._remaining_bytes:
            self._remaining_bytes -= len(data)
            self._data_by_hash[sha256] = data

    def disable_workspace_reads(self) -> None:
        """Makes uncached contents come from the blob store. Call it before changing the workspace."""
        self._paths_by_hash.clear()
        self.workspace_reads_disabled = True

    def iter_chunks(self, sha256: str) -> Iterator[bytes]:
        """Yields the content `sha256`. Raises `ConcurrentModificationError` if its file has changed."""
        if sha256 in self._data_by_hash:
            yield self._data_by_hash[sha256]
        elif path := self._paths_by_hash.get(sha256):
            hasher = hashlib.sha256()
            try:
                for chunk in self._tree.iter_chunks(path):
                    hasher.update(chunk)
                    yield chunk
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                raise ConcurrentModificationError(path) from None
            if hasher.hexdigest() != sha256:
                raise ConcurrentModificationError(path)
        else:
            yield from self.blobs.iter_chunks(sha256)

    def read(self, state: PathState) -> bytes:
        """Returns the content of `state`, or empty bytes if it is not a file."""
        return b"".join(self.iter_chunks(state.sha256)) if state.sha256 else b""
