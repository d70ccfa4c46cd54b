"""The directories that each workspace root has named, so that hooks recognise one that was moved."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from interlock_common.workspace.directory_identity import read_directory_identity

_MAX_IDENTITIES_PER_ROOT = 8


class RootIdentities:
    """Continues from the identities in `workspaces_file`, because a root can move while no server runs."""

    def __init__(self, workspaces_file: Path) -> None:
        self._identities: dict[str, list[list[int]]] = {}
        with suppress(OSError, ValueError, LookupError, TypeError):
            self._identities = dict(json.loads(workspaces_file.read_bytes())["identities"])

    def is_stale(self, root: str) -> bool:
        """Returns whether `root` names another directory than at the last `refresh`."""
        try:
            identities = self._identities.get(root)
            return not identities or identities[-1][0] != os.stat(root).st_ino
        except OSError:
            return False

    def refresh(self, roots: Iterable[str]) -> dict[str, list[list[int]]]:
        """Returns the identities of each of `roots`, the newest last, and forgets all other roots."""
        refreshed = {root: self._identities.get(root, []) for root in roots}
        for root, identities in refreshed.items():
            with suppress(OSError):
                current = read_directory_identity(root)
                earlier = [identity for identity in identities if identity != current]
                refreshed[root] = [*earlier, current][-_MAX_IDENTITIES_PER_ROOT:]
        self._identities = refreshed
        return refreshed
