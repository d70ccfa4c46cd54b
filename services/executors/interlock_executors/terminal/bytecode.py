"""Removes cached Python bytecode, which can be stale.

Python reuses a .pyc file if the source has the same size and mtime in seconds, or if the file is unchecked.
"""

import os
from contextlib import suppress
from pathlib import Path

from interlock_common.workspace.paths import GENERATED_DIRECTORIES

_CACHE_DIRECTORY = "__pycache__"
_SKIPPED_DIRECTORIES = (GENERATED_DIRECTORIES - {_CACHE_DIRECTORY}) | {".git"}


def drop_bytecode(root: Path) -> None:
    """Removes the .pyc files below `root`, except those of installed packages. Blocks."""
    for directory, directories, names, descriptor in os.fwalk(root):
        directories[:] = [] if "pyvenv.cfg" in names else set(directories) - _SKIPPED_DIRECTORIES
        if os.path.basename(directory) != _CACHE_DIRECTORY:
            continue
        for name in names:
            if name.endswith(".pyc"):
                with suppress(FileNotFoundError, PermissionError):
                    os.unlink(name, dir_fd=descriptor)
