"""The file that names the session of an `interlock exec`'s spools, so that any process can record them."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from interlock_common.durable_io import try_lock_file, write_private_file

_MANIFESTS_DIRECTORY = "exec"
_SPOOLS_DIRECTORY = "spools"


@dataclass(frozen=True)
class Manifest:
    """One `interlock exec`. The process that records its spools holds a lock on its file."""

    home: Path
    id: str
    agent: str
    session: str
    workspace: str
    root: str
    program: str

    @property
    def path(self) -> Path:
        """The manifest's file."""
        return self.home / _MANIFESTS_DIRECTORY / f"{self.id}.json"

    def get_spool_path(self, index: int) -> Path:
        """Returns the directory of the spool number `index`."""
        return self.home / _SPOOLS_DIRECTORY / f"exec-{self.id}-{index:09}"

    def list_spools(self) -> list[Path]:
        """Returns the spools that are not recorded yet, oldest first."""
        return sorted((self.home / _SPOOLS_DIRECTORY).glob(f"exec-{self.id}-*"))

    def write_locked(self) -> None:
        """Writes the file, and locks it until this process and its forks have exited."""
        values = asdict(self)
        del values["home"]
        staged_path = self.path.with_suffix(".new")  # An unlocked manifest counts as abandoned.
        write_private_file(staged_path, json.dumps(values).encode())
        try_lock_file(staged_path, os.O_RDWR)
        staged_path.rename(self.path)

    def delete_if_recorded(self) -> None:
        """Deletes the file unless a spool remains."""
        if not self.list_spools():
            self.path.unlink(missing_ok=True)


def iter_abandoned_manifests(home: Path) -> Iterator[Manifest]:
    """Yields each manifest whose processes have exited, and locks it until the next is requested."""
    for path in (home / _MANIFESTS_DIRECTORY).glob("*.json"):
        with suppress(FileNotFoundError):
            if (descriptor := try_lock_file(path, os.O_RDWR)) is not None:
                with open(descriptor, "rb") as file:
                    yield Manifest(home=home, **json.load(file))
