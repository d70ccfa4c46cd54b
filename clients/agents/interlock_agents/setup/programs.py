"""Locates this installation's programs."""

import os
import sys
import sysconfig
from pathlib import Path

from interlock.errors import Reason, RequestError


def find_installed_program(name: str) -> str:
    """Returns the absolute path of the command `name`. Agents and service managers have a different PATH."""
    entry_point = Path(sys.argv[0]).absolute()
    # The entry point's directory comes first: a package manager's symlinks there survive upgrades.
    for directory in (entry_point.parent, entry_point.resolve().parent, Path(sysconfig.get_path("scripts"))):
        if os.access(directory / name, os.X_OK) and (directory / name).is_file():
            return require_printable(directory / name)
    raise RequestError(Reason.NOT_FOUND, f"The command {name} is missing. Install Interlock again.")


def require_printable(value: Path | str) -> str:
    """Returns `value` for another program's configuration. Raises RequestError if it is not printable."""
    if not str(value).isprintable():
        message = f"{str(value)!r} has control characters or is not UTF-8, so no configuration can hold it."
        raise RequestError(Reason.INVALID_PATH, message)
    return str(value)
