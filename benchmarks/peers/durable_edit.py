"""The edit that every durable peer makes: back the file up, then replace it atomically, all with fsync."""

import hashlib
import os
from pathlib import Path

from interlock_common.durable_io import sync_descriptor, sync_directory


def apply_durable_edit(file: str, backup_directory: str, old: str, new: str) -> str:
    """Returns the backup's name, for the peer to record.

    The arguments are strings, which every peer can store.
    """
    path = Path(file)
    before = path.read_bytes()
    backup = hashlib.sha256(before).hexdigest()
    _write_and_sync(Path(backup_directory, backup), before)
    sync_directory(Path(backup_directory))
    temp_path = path.with_suffix(".staged")
    _write_and_sync(temp_path, before.replace(old.encode(), new.encode(), 1))
    os.replace(temp_path, path)
    sync_directory(path.parent)
    return backup


def _write_and_sync(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        sync_descriptor(file.fileno())
