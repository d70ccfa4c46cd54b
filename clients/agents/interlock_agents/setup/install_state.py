"""The state that `connect` stores for each file it wrote, in the home's `connections/`."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from interlock_agents.setup.agents import Target
from interlock_common.durable_io import write_private_file

_STATE_DIRECTORY = "connections"


class InstallState(BaseModel):
    """The targets connected in one file, and the data to restore it. The fields are stored as JSON keys."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    targets: list[Target] = []
    original: bytes | None = None  # The file before Interlock's entries. None if there was no file.
    written: str = ""  # The hash of the file with the entries, while they are its only change.


def hash_content(content: bytes | None) -> str:
    """Returns the SHA-256 of `content`, or "none" for a missing file."""
    return "none" if content is None else hashlib.sha256(content).hexdigest()


def read_install_state(home: Path, file: Path) -> InstallState:
    """Returns the state of `file`, which is empty if it is missing or invalid."""
    return _read_state_file(_get_state_path(home, file))


def write_install_state(home: Path, file: Path, state: InstallState) -> None:
    """Stores `state` for `file`, or deletes it if it has no targets."""
    if state.targets:
        write_private_file(_get_state_path(home, file), state.model_dump_json().encode())
    else:
        _get_state_path(home, file).unlink(missing_ok=True)


def list_recorded_targets(home: Path) -> list[Target]:
    """Returns the recorded targets, except those whose project directory no longer exists."""
    targets = (
        target
        for path in sorted((home / _STATE_DIRECTORY).glob("*.json"))
        for target in _read_state_file(path).targets
    )
    return [target for target in targets if not target.project or os.path.isdir(target.project)]


def _read_state_file(path: Path) -> InstallState:
    with suppress(FileNotFoundError, ValueError):  # The entries can be removed without it.
        return InstallState.model_validate_json(path.read_bytes())
    return InstallState()


def _get_state_path(home: Path, file: Path) -> Path:
    return home / _STATE_DIRECTORY / f"{hash_content(os.fsencode(file))[:32]}.json"
