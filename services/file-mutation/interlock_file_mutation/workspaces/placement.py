"""Registers which machine has each workspace."""

from interlock.v1.registry_pb2 import Placement, PlaceWorkspaceRequest
from interlock.v1.registry_pb2_grpc import RegistryServiceStub
from interlock.v1.workspace_pb2 import Workspace
from interlock_common.service.context import ServiceContext


class LocalPlacement:
    """The placement on a single machine, which has no machine name and no registry to notify."""

    machine_name = ""

    async def register_workspace(self, workspace: Workspace, *, guarded: bool) -> None:
        """Records whether this machine guards `workspace`."""


class TeamPlacement(LocalPlacement):
    """Registers this machine's workspaces in the team's registry, which keeps their names unique."""

    def __init__(self, context: ServiceContext) -> None:
        self.machine_name = context.machine_name
        self._machine_id = context.machine_id
        self._registry = RegistryServiceStub(context.get_channel("registry").stub_channel)

    async def register_workspace(self, workspace: Workspace, *, guarded: bool) -> None:
        """Raises ALREADY_EXISTS if the team has assigned the name of `workspace` to another directory."""
        placement = Placement(
            workspace=workspace.name, machine=self._machine_id, root=workspace.root, guarded=guarded
        )
        await self._registry.PlaceWorkspace(PlaceWorkspaceRequest(placement=placement))
