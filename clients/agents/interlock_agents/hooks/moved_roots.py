"""Recognises a workspace's root directory under another path, with no server."""

import os
import sys
from collections.abc import Iterable

from interlock_agents.hooks.errors import ToolBlockedError


class MovedRoots:
    """`identities` maps each root to results of `read_directory_identity`, as workspaces.json lists them."""

    def __init__(self, identities: dict[str, list[list[int]]]) -> None:
        self._identities = [
            (root, identity) for root, root_identities in identities.items() for identity in root_identities
        ]

    def check_not_moved(self, directories: Iterable[str]) -> None:
        """Raises ToolBlockedError if one of `directories`, which are in no workspace, is a moved root."""
        for directory in directories:
            try:
                inode = os.stat(directory).st_ino
            except OSError:
                continue
            for root, identity in self._identities:
                if identity[0] == inode and identity == _read_identity(directory):
                    raise ToolBlockedError("UNKNOWN_WORKSPACE", _describe_move(root, directory))


def _read_identity(directory: str) -> list[int]:
    """The imports are deferred, because ctypes and site would slow down every hook."""
    if sys.flags.no_site:
        import site

        site.main()
    from interlock_common.workspace.directory_identity import read_directory_identity

    return read_directory_identity(directory)


def _describe_move(root: str, directory: str) -> str:
    from shlex import quote

    return (
        f"The workspace root {root} was moved to {directory}, which is not guarded. Nothing was done. "
        f"Ask the operator to move it back, or to run `interlock workspace add {quote(directory)}`. "
        f"`interlock workspace remove {quote(root)}` stops guarding the old path."
    )
