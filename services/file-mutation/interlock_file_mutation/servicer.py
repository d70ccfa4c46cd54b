"""The RPC handlers of FileMutationService."""

import asyncio
import os
from collections.abc import AsyncGenerator
from dataclasses import dataclass

from interlock.errors import Reason, RequestError
from interlock.rpc.channel import open_stream
from interlock.v1 import file_mutation_pb2 as pb
from interlock.v1.capture_pb2 import (
    BeginCaptureRequest,
    BeginCaptureResponse,
    EndCaptureRequest,
    EndCaptureResponse,
)
from interlock.v1.identity_pb2 import ROLE_MONITOR, ROLE_SERVICE, Identity
from interlock.v1.intent_pb2 import Intent
from interlock.v1.workspace_pb2 import Workspace
from interlock_common.auth.acl import require_all_workspaces
from interlock_common.concurrency import run_in_thread
from interlock_common.rpc.idempotency import check_session, derive_id
from interlock_common.rpc.pagination import paginate_items
from interlock_file_mutation.capture.manager import CaptureManager
from interlock_file_mutation.intents.delivery_locks import DeliveryLocks
from interlock_file_mutation.intents.store import IntentStore
from interlock_file_mutation.intents.write_rules import list_intent_rules
from interlock_file_mutation.journal.retention import BackupManager
from interlock_file_mutation.planning.planner import FilePlanner
from interlock_file_mutation.workspaces.policy_file import read_workspace_policies
from interlock_file_mutation.workspaces.store import WorkspaceStore

_MAX_CLAIMED_PATHS = 1000


@dataclass(frozen=True)
class FileMutationServicer:
    """Implements FileMutationService. The proto file documents each RPC."""

    workspaces: WorkspaceStore
    planner: FilePlanner
    intents: IntentStore
    delivery_locks: DeliveryLocks
    storage: BackupManager
    captures: CaptureManager

    async def AddWorkspace(
        self, request: pb.AddWorkspaceRequest, caller: Identity
    ) -> pb.AddWorkspaceResponse:
        require_all_workspaces(caller)
        return pb.AddWorkspaceResponse(
            workspace=await self.delivery_locks.add_workspace(request.root, request.name, caller)
        )

    async def RemoveWorkspace(
        self, request: pb.RemoveWorkspaceRequest, caller: Identity
    ) -> pb.RemoveWorkspaceResponse:
        require_all_workspaces(caller)
        return pb.RemoveWorkspaceResponse(
            workspace=await self.delivery_locks.remove_workspace(request.workspace, caller)
        )

    async def ListWorkspaces(
        self, request: pb.ListWorkspacesRequest, caller: Identity
    ) -> pb.ListWorkspacesResponse:
        page, next_page_token = paginate_items(
            self.workspaces.list_visible(caller), lambda workspace: workspace.name, request
        )
        page = await run_in_thread(lambda: [_describe_workspace(workspace, caller) for workspace in page])
        return pb.ListWorkspacesResponse(workspaces=page, next_page_token=next_page_token)

    async def Locate(self, request: pb.LocateRequest, caller: Identity) -> pb.LocateResponse:
        viewer = request.on_behalf_of if caller.role == ROLE_SERVICE else caller
        location = await self.workspaces.resolve_location(request.workspace, viewer)
        roots = self.workspaces.list_policy_roots(location.workspace) if caller.role == ROLE_SERVICE else []
        return pb.LocateResponse(place=location, policies=read_workspace_policies(roots))

    async def Claim(self, request: pb.ClaimRequest, caller: Identity) -> pb.ClaimResponse:
        check_session(request.session)
        if not 0 < len(request.paths) <= _MAX_CLAIMED_PATHS:
            reason = Reason.LIMIT_EXCEEDED if request.paths else Reason.INVALID_REQUEST
            raise RequestError(
                reason, f"A claim must specify 1 to {_MAX_CLAIMED_PATHS:,} paths.", limit="claimed_paths"
            )
        location = await self.workspaces.resolve_location(request.workspace, caller)
        intent = Intent(
            id=derive_id(caller, request.request_id),
            workspace=location.workspace.name,
            holder=caller.name,
            session=request.session,
            paths=await run_in_thread(self.planner.resolve_claimed_paths, location, request.paths),
        )
        return pb.ClaimResponse(
            intent=await self.intents.claim_paths(intent, request.ttl, caller, request.override)
        )

    async def RenewIntent(self, request: pb.RenewIntentRequest, caller: Identity) -> pb.RenewIntentResponse:
        return pb.RenewIntentResponse(intent=await self.intents.renew_intent(request.id, request.ttl, caller))

    async def ReleaseIntent(
        self, request: pb.ReleaseIntentRequest, caller: Identity
    ) -> pb.ReleaseIntentResponse:
        return pb.ReleaseIntentResponse(intent=await self.intents.release(request.id, caller))

    async def CloseSession(
        self, request: pb.CloseSessionRequest, caller: Identity
    ) -> pb.CloseSessionResponse:
        return pb.CloseSessionResponse(intents=await self.intents.close_session(request.session, caller))

    async def TakeSlot(self, request: pb.TakeSlotRequest, caller: Identity) -> pb.TakeSlotResponse:
        # Shielded: cancellation during the commit would leave the lock in the table but not in memory.
        return pb.TakeSlotResponse(intent=await asyncio.shield(self.delivery_locks.acquire(request, caller)))

    async def FreeSlot(self, request: pb.FreeSlotRequest, caller: Identity) -> pb.FreeSlotResponse:
        await asyncio.shield(self.delivery_locks.release(request.delivery_id))
        return pb.FreeSlotResponse()

    async def CheckSlot(self, request: pb.CheckSlotRequest, caller: Identity) -> pb.CheckSlotResponse:
        self.delivery_locks.check_command(request.requester, request.place.workspace)
        return pb.CheckSlotResponse()

    async def ListIntentRules(
        self, request: pb.ListIntentRulesRequest, caller: Identity
    ) -> pb.ListIntentRulesResponse:
        workspace = self.workspaces.get_by_name(request.workspace)
        return pb.ListIntentRulesResponse(
            rules=list_intent_rules(
                self.intents, self.workspaces, request.on_behalf_of, request.session, workspace
            )
        )

    async def ListIntents(self, request: pb.ListIntentsRequest, caller: Identity) -> pb.ListIntentsResponse:
        matching_intents = (
            intent for intent in self.intents.list_visible(caller) if intent.id.startswith(request.id.lower())
        )
        page, next_page_token = paginate_items(matching_intents, lambda intent: intent.id, request)
        return pb.ListIntentsResponse(intents=page, next_page_token=next_page_token)

    async def ReadBackup(
        self, request: pb.ReadBackupRequest, caller: Identity
    ) -> AsyncGenerator[pb.ReadBackupResponse, None]:
        async with open_stream(self.storage.read_backup(request, caller)) as chunks:
            async for chunk in chunks:
                yield pb.ReadBackupResponse(data=chunk)

    async def GetChange(self, request: pb.GetChangeRequest, caller: Identity) -> pb.GetChangeResponse:
        entry = await self.storage.find_retained_entry(request.action_id, caller)
        return pb.GetChangeResponse(
            diffs=await run_in_thread(self.planner.compute_recorded_diffs, entry) if entry else None
        )

    async def ReadChangeSets(
        self, request: pb.ReadChangeSetsRequest, caller: Identity
    ) -> AsyncGenerator[pb.ReadChangeSetsResponse, None]:
        for entry in await self.storage.list_entries_with_changes(request.action_ids):
            yield pb.ReadChangeSetsResponse(action_id=entry.action_id, change_set=entry.change_set)

    async def BeginCapture(
        self, request: BeginCaptureRequest, caller: Identity
    ) -> AsyncGenerator[BeginCaptureResponse, None]:
        async with open_stream(self.captures.begin_capture(request)) as responses:
            async for response in responses:
                yield response

    async def EndCapture(self, request: EndCaptureRequest, caller: Identity) -> EndCaptureResponse:
        return await self.captures.end_capture(request)

    async def GetStorage(self, request: pb.GetStorageRequest, caller: Identity) -> pb.GetStorageResponse:
        return await self.storage.get_usage()


def _describe_workspace(workspace: Workspace, caller: Identity) -> Workspace:
    return Workspace(
        name=workspace.name,
        root="" if caller.role == ROLE_MONITOR else workspace.root,
        machine=workspace.machine,
        root_missing=not os.path.isdir(workspace.root),
    )
