"""Reads the files in Interlock's home that the hook needs."""

import json
import os
import sys
import time

from interlock_agents.hooks.errors import ToolBlockedError
from interlock_agents.hooks.moved_roots import MovedRoots
from interlock_agents.hooks.workspace_lookup import WorkspaceIndex

START_SERVER_HINT = (
    "Nothing was done. Ask the operator to start it with `interlock serve`, or to let you work unguarded "
    "with `interlock bypass 30m`."
)


class Home:
    """The home at `directory`, or the default home if `directory` is empty."""

    def __init__(self, directory: str) -> None:
        self.directory = os.path.realpath(os.path.expanduser(directory or _get_default_home()))

    def is_bypassed(self) -> bool:
        """Returns whether an `interlock bypass` is active."""
        try:
            return bool(time.time() < json.loads(self._read_file("pause.json"))["until"])
        except (OSError, ValueError, LookupError, TypeError):
            return False

    def is_in_team(self) -> bool:
        """Returns whether the home belongs to a team."""
        return os.path.exists(os.path.join(self.directory, "team.id"))

    def load_workspaces(self) -> WorkspaceIndex:
        """Loads workspaces.json. Raises ToolBlockedError if it is missing or invalid."""
        try:
            listing = json.loads(self._read_file("workspaces.json"))
            moved_roots = MovedRoots(dict(listing.get("identities", ())))
            return WorkspaceIndex(list(listing["roots"]), list(listing.get("removed", ())), moved_roots)
        except (OSError, ValueError, LookupError, TypeError):
            message = f"No server has listed its workspaces in {self.directory}. {START_SERVER_HINT}"
            raise ToolBlockedError("UNAVAILABLE", message) from None

    def read_gateway_address(self) -> tuple[str, str]:
        """Returns the gateway's URL and CA from server.json. The CA is empty without TLS."""
        try:
            server = json.loads(self._read_file("server.json"))
            return str(server["web"]), str(server.get("ca", ""))
        except (OSError, ValueError, LookupError, TypeError):
            raise ToolBlockedError(
                "UNAVAILABLE", f"Its server is not running. {START_SERVER_HINT}", retry_after=0
            ) from None

    def read_token(self, agent: str) -> str:
        """Returns the token of `agent`. Raises ToolBlockedError if it has none."""
        try:
            (token,) = self._read_file(f"agents/{agent}.token").decode("utf-8-sig").split()
        except (OSError, ValueError):
            message = f"You have no token. Ask the operator to run `interlock connect {agent}`."
            raise ToolBlockedError("UNAUTHENTICATED", message) from None
        return token

    def _read_file(self, name: str) -> bytes:
        with open(os.path.join(self.directory, name), "rb") as file:
            return file.read()


def _get_default_home() -> str:
    """Mirrors `interlock.home.find_home`, which imports platformdirs."""
    default_state_directory = (
        "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/state"
    )
    state_directory = os.environ.get("XDG_STATE_HOME", "").strip() or default_state_directory
    return os.environ.get("INTERLOCK_HOME") or os.path.join(state_directory, "interlock")
