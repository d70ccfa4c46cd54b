"""Tracks which version of each file the model has seen in full. It may overwrite only that version."""

import os
from collections.abc import Sequence

from interlock.v1.change_set_pb2 import FileDiff


class FileVersions:
    """Content hashes by real, absolute path."""

    def __init__(self) -> None:
        self._hashes: dict[str, str] = {}

    def get_expected_hash(self, path: str) -> str | None:
        """Returns the hash that `path` must still have, or None if it is unknown or the file no longer
        exists.
        """
        return self._hashes.get(path) if os.path.lexists(path) else None

    def record_read(self, path: str, sha256: str, *, is_complete: bool) -> None:
        """Records a complete read. A partial read of another version invalidates the recorded hash."""
        if is_complete:
            self._hashes[path] = sha256
        elif self._hashes.get(path) != sha256:
            self._hashes.pop(path, None)

    def record_change(self, root: str, diffs: Sequence[FileDiff]) -> None:
        """Records the model's own `diffs`, for new files and for files whose previous version it had seen."""
        new_hashes = {}
        for diff in diffs:
            known_hash = self._hashes.get(os.path.join(root, diff.source or diff.path), "")
            original_hash = diff.after.sha256 if diff.source else diff.before.sha256  # A move keeps the hash.
            is_new = not (diff.source or diff.before.kind)
            if is_new or known_hash == original_hash:
                new_hashes[os.path.join(root, diff.path)] = diff.after.sha256
        self._hashes |= new_hashes
