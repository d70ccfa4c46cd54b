"""The names of a run's temporary files. They derive from the run id, so that recovery finds them."""

import hashlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from interlock_common.workspace import paths

_MAX_STEM_BYTES = 200


@dataclass(frozen=True)
class TempNames:
    """The temporary paths that the run `run_id` uses for `path`."""

    run_id: str
    path: str

    def get_staging_path(self, directory: str) -> str:
        """Returns the path in `directory` for new content. It may be incomplete, and never holds a save."""
        return paths.join_path(directory, f".interlock-{self._digest}.tmp")

    @property
    def exchange_path(self) -> str:
        """Holds the complete new content before the exchange, and the displaced file after it."""
        return paths.join_path(paths.get_parent(self.path), f".interlock-{self._digest}.new.tmp")

    @property
    def removal_path(self) -> str:
        """Holds the displaced file between its rename and its removal."""
        return paths.join_path(paths.get_parent(self.path), f".interlock-{self._digest}.old.tmp")

    def generate_conflict_paths(self, directory: str) -> Iterator[str]:
        """Yields the paths in `directory`, in order of use, for saves that can't return to `path`."""
        stem = paths.from_bytes(paths.to_bytes(self.path.rpartition("/")[2])[:_MAX_STEM_BYTES])
        for number in itertools.count(1):
            yield paths.join_path(directory, f"{stem}.conflict-{self._digest[:8]}-{number}")

    @property
    def _digest(self) -> str:
        return hashlib.sha256(f"{self.run_id} {self.path}".encode()).hexdigest()[:16]
