"""Methods for workspaces, executors, tokens and server status."""

import os

from interlock._client.base import (
    MAX_PAGE_SIZE,
    BaseClient,
    generate_id,
    iter_pages,
    to_absolute_path,
    to_workspace_reference,
    warn_if_incomplete,
)
from interlock.proposals import StrPath
from interlock.v1 import file_mutation_pb2 as files_pb
from interlock.v1 import guarded_action_pb2 as actions_pb
from interlock.v1 import registry_pb2 as registry_pb
from interlock.v1.workspace_pb2 import Place, Workspace

_REVOCATIONS_TIMEOUT_SECONDS = 5


class AdminMixin(BaseClient):
    """Inspects and administers the server."""

    async def status(self) -> actions_pb.GetStatusResponse:
        """Returns the server's version, active policy, freeze state and counts of open actions."""
        return await self._actions.GetStatus(actions_pb.GetStatusRequest())

    async def storage(self) -> files_pb.GetStorageResponse:
        """Returns the storage that backups use, and their quota and retention."""
        return warn_if_incomplete(await self._files.GetStorage(files_pb.GetStorageRequest()))

    async def revoke_tokens(self, name: str) -> actions_pb.Revocation:
        """Revokes every token issued to `name` until now."""
        request = actions_pb.RevokeTokensRequest(name=name, request_id=generate_id())
        request.issuer_time.GetCurrentTime()
        return (await self._actions.RevokeTokens(request)).revocation

    async def revocations(self) -> list[actions_pb.Revocation]:
        """Returns the latest revocation of each name."""
        request = actions_pb.ListRevocationsRequest()
        return list(
            (await self._actions.ListRevocations(request, timeout=_REVOCATIONS_TIMEOUT_SECONDS)).revocations
        )

    async def locate(self) -> Place:
        """Returns the client's workspace, and its working directory in that workspace."""
        return (await self._files.Locate(files_pb.LocateRequest(workspace=self._workspace))).place

    async def workspaces(self) -> list[Workspace]:
        """Returns the workspaces that the token may see."""
        request = files_pb.ListWorkspacesRequest(page_size=MAX_PAGE_SIZE)
        return [
            workspace async for workspace in iter_pages(self._files.ListWorkspaces, request, "workspaces")
        ]

    async def add_workspace(self, root: StrPath, name: str = "", *, machine: str = "") -> Workspace:
        """Starts guarding the directory `root`, as `name` or under a name derived from the directory's.

        In a team, `machine` names the machine that has the directory, and `root` is its absolute path there.
        """
        path = os.fspath(root) if machine else to_absolute_path(root)
        request = files_pb.AddWorkspaceRequest(root=path, name=name, machine=machine)
        return (await self._files.AddWorkspace(request)).workspace

    async def remove_workspace(self, workspace: StrPath) -> Workspace:
        """Stops guarding `workspace`, a name or a root directory. Its files are not changed."""
        request = files_pb.RemoveWorkspaceRequest(workspace=to_workspace_reference(workspace))
        return (await self._files.RemoveWorkspace(request)).workspace

    async def entries(self, family: str = "") -> list[registry_pb.Entry]:
        """Returns the registry's entries for `family`, or for all families, with their readiness and
        guidance.
        """
        request = registry_pb.ListEntriesRequest(family=family, page_size=MAX_PAGE_SIZE)
        return [entry async for entry in iter_pages(self._registry.ListEntries, request, "entries")]

    async def probe(self, family: str) -> list[registry_pb.Entry]:
        """Probes the executor of `family` now, and returns its updated entries."""
        response = await self._registry.ProbeFamily(registry_pb.ProbeFamilyRequest(family=family))
        return list(response.entries)

    async def diagnostics(self) -> registry_pb.GetDiagnosticsResponse:
        """Returns the counts of ready and unready entries, and the latest runs."""
        return await self._registry.GetDiagnostics(registry_pb.GetDiagnosticsRequest())
