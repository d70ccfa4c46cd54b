"""Finds the machine of a team that has a workspace."""

import json
import re
from contextlib import suppress

from interlock.errors import InterlockError
from interlock.home import WORKSPACES_FILE
from interlock.v1.identity_pb2 import Identity
from interlock.v1.registry_pb2 import FindPlacementsRequest, Placement
from interlock.v1.registry_pb2_grpc import RegistryServiceStub
from interlock_common.auth.acl import can_access_workspace
from interlock_common.service.context import ServiceContext
from interlock_common.workspace.errors import make_unknown_workspace_error, make_unnamed_workspace_error
from interlock_host.cluster.membership import Membership

FILE_MUTATION = "file-mutation"
_QUALIFIED_PATH = re.compile(r"([\w-]+):(/.*)", re.DOTALL)


def qualify_path(machine: str, path: str) -> str:
    """Returns `MACHINE:PATH`, which identifies the same directory in every process."""
    return f"{machine}:{path}"


def split_qualified_path(reference: str) -> tuple[str, str]:
    """Returns the machine prefix of `reference`, or "" if it has none, and the remainder."""
    match = _QUALIFIED_PATH.fullmatch(reference)
    return (match[1], match[2]) if match else ("", reference)


class WorkspaceLocator:
    """Looks up workspaces in the registry's placements."""

    def __init__(self, host: ServiceContext, members: Membership) -> None:
        self._host = host
        self._members = members
        self._machine_by_workspace: dict[str, str] = {}  # Never stale, since a name never moves.
        self._has_had_workspaces = False

    async def locate_name(self, name: str) -> str:
        """Returns the machine of the workspace `name`. Raises UNKNOWN_WORKSPACE."""
        if name not in self._machine_by_workspace:
            await self._find_placements(name)
        if name not in self._machine_by_workspace:
            raise make_unknown_workspace_error()
        return self._machine_by_workspace[name]

    async def locate_path(self, path: str) -> list[str]:
        """Returns the machines that may have `path`. Empty if it is under no recorded root."""
        if self._has_local_workspaces():
            return [self._members.machine]
        placements = await self._find_placements(path)
        guarded = [placement for placement in placements if placement.guarded]
        return sorted({placement.machine for placement in guarded or placements})

    async def locate_only_workspace(self, viewer: Identity) -> str:
        """Returns the machine of the only workspace that `viewer` can access. Raises UNKNOWN_WORKSPACE."""
        visible = [
            placement
            for placement in await self._find_placements("")
            if placement.guarded and can_access_workspace(viewer, placement.workspace)
        ]
        if len(visible) == 1:
            return visible[0].machine
        raise make_unnamed_workspace_error(placement.workspace for placement in visible)

    async def list_machines(self, service: str) -> dict[str, str]:
        """Maps the id of each machine that runs `service` to its name.

        Omits stopped ones with no workspace.
        """
        members = await self._members.list_members(service)
        if not all(member.is_live for member in members):
            with suppress(InterlockError):  # Without the registry, omit no machine.
                active_machines = {
                    placement.machine for placement in await self._find_placements("") if placement.guarded
                }
                members = [
                    member for member in members if member.is_live or member.machine in active_machines
                ]
        return {member.machine: member.machine_name for member in members}

    def _has_local_workspaces(self) -> bool:
        """Includes removed workspaces, or removing the last would route its paths to another machine."""
        if not self._has_had_workspaces:
            with suppress(FileNotFoundError):
                workspaces = json.loads((self._host.home / WORKSPACES_FILE).read_bytes())
                self._has_had_workspaces = any(workspaces.values())
        return self._has_had_workspaces

    async def _find_placements(self, workspace: str) -> list[Placement]:
        registry = RegistryServiceStub(self._host.get_channel("registry").stub_channel)
        response = await registry.FindPlacements(FindPlacementsRequest(workspace=workspace))
        self._machine_by_workspace |= {
            placement.workspace: placement.machine for placement in response.placements
        }
        return list(response.placements)
