"""In a team, routes each call to the machine that owns its workspace, intent or delivery."""

import asyncio
import copy
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from interlock.errors import InterlockError, Reason, RequestError, format_truncated_list
from interlock.rpc.channel import Channel, find_method, open_stream
from interlock.v1.delivery_pb2 import GetDeliveryRequest, ReadTranscriptRequest
from interlock.v1.delivery_pb2_grpc import DeliveryServiceStub
from interlock.v1.file_mutation_pb2 import ListIntentsRequest, LocateRequest
from interlock.v1.file_mutation_pb2_grpc import FileMutationServiceStub
from interlock.v1.guarded_action_pb2 import GetActionRequest
from interlock.v1.guarded_action_pb2_grpc import GuardedActionServiceStub
from interlock.v1.identity_pb2 import ROLE_SERVICE, Identity
from interlock_common.auth.acl import authorize_call
from interlock_common.workspace.errors import make_unknown_workspace_error
from interlock_host.cluster.scatter_gather import PageMerger, ScatterGather, merge_responses, merge_storage
from interlock_host.cluster.workspace_locator import (
    FILE_MUTATION,
    WorkspaceLocator,
    qualify_path,
    split_qualified_path,
)
from interlock_host.service_table import OWNERS, PER_MACHINE

_FULL_ID_LENGTH = 32


@dataclass(frozen=True)
class TeamRouter(Channel):
    """Routes the calls of `caller`. A `route_by_*` method returns the id of the machine for a request."""

    local_machine: str  # This machine's id.
    locator: WorkspaceLocator
    get_channel: Callable[[str, str], Channel]  # By service and machine.
    caller: Identity

    async def call(self, path: str, request: Message, timeout: float | None = None) -> Any:
        service, name = self._authorize_call(path)
        if name not in MERGED or (isinstance(request, ReadTranscriptRequest) and request.id):
            channel, request = await self._route_request(service, name, request)
            return await channel.call(path, request, timeout)
        scatter_gather = ScatterGather(
            await self.locator.list_machines(service),
            lambda machine, request: self.get_channel(service, machine).call(path, request, timeout),
            GetMessageClass(find_method(path).output_type)(),
        )
        await MERGED[name](scatter_gather, request)
        return scatter_gather.response

    async def stream(self, path: str, request: Message) -> AsyncGenerator[Any, None]:
        channel, request = await self._route_request(*self._authorize_call(path), request)
        async with open_stream(channel.stream(path, request)) as responses:
            async for response in responses:
                yield response

    def _authorize_call(self, path: str) -> tuple[str, str]:
        authorize_call(self.caller, path)  # Before routing, whose errors can name workspaces.
        method = find_method(path)
        return OWNERS[method.containing_service], method.name

    async def _route_request(self, service: str, name: str, request: Any) -> tuple[Channel, Any]:
        if service in PER_MACHINE:
            if name not in ROUTED:  # Only a machine's own services call this RPC.
                return self.get_channel(service, self.local_machine), request
            request = copy.copy(request)
            return self.get_channel(service, await ROUTED[name](self, request)), request
        if (get_message := _WORKSPACE_MESSAGE_GETTERS.get(name)) and (
            path := get_message(request).workspace
        ).startswith("/"):
            # The replica may be on another machine, where this path is a different directory.
            request = copy.copy(request)
            get_message(request).workspace = qualify_path(await self._locate_path(path, self.caller), path)
        return self.get_channel(service, ""), request

    async def route_by_machine(self, request: Any) -> str:
        """Uses `request.machine`, or else this machine or the only one."""
        machines = await self.locator.list_machines(FILE_MUTATION)
        if request.machine:
            matches = [id for id, name in machines.items() if request.machine in (id, name)]
        else:
            matches = [self.local_machine] if self.local_machine in machines else list(machines)
        if len(matches) == 1:
            return matches[0]
        if not machines:
            raise _make_no_machine_error(FILE_MUTATION)
        choices = format_truncated_list([f"{name} ({id})" for id, name in machines.items()])
        raise RequestError(Reason.INVALID_REQUEST, f"Name one machine, by its name or id: {choices}.")

    async def route_by_workspace(self, request: Any) -> str:
        """Uses `request.workspace`, and removes any machine prefix from it in place."""
        viewer = request.on_behalf_of if self.caller.role == ROLE_SERVICE else self.caller
        machine, request.workspace = split_qualified_path(request.workspace)
        if machine:
            return machine
        if request.workspace.startswith("/"):
            return await self._locate_path(request.workspace, viewer)
        if request.workspace:
            return await self.locator.locate_name(request.workspace)
        return await self.locator.locate_only_workspace(viewer)

    async def route_by_action(self, request: Any) -> str:
        """Uses the workspace of the action `request.action_id`."""
        actions = GuardedActionServiceStub(self.get_channel("guarded-action", "").stub_channel)
        action = (await actions.GetAction(GetActionRequest(id=request.action_id))).action
        return await self.locator.locate_name(action.workspace)

    async def route_by_intent(self, request: Any) -> str:
        """Searches all machines for the intent `request.id`."""

        async def has_match(channel: Channel) -> bool:
            query = ListIntentsRequest(id=request.id, page_size=1)
            return bool((await FileMutationServiceStub(channel.stub_channel).ListIntents(query)).intents)

        return await self._locate_id(FILE_MUTATION, request.id, has_match)

    async def route_by_delivery(self, request: Any) -> str:
        """Searches all machines for the delivery `request.id`."""

        async def has_match(channel: Channel) -> bool:
            return bool(
                await DeliveryServiceStub(channel.stub_channel).GetDelivery(GetDeliveryRequest(id=request.id))
            )

        return await self._locate_id("delivery", request.id, has_match)

    async def _locate_path(self, path: str, viewer: Identity) -> str:
        async def has_match(channel: Channel) -> bool:
            query = LocateRequest(workspace=path, on_behalf_of=viewer)
            return bool(await FileMutationServiceStub(channel.stub_channel).Locate(query))

        matches = await self.locator.locate_path(path)
        if not matches:  # Only the owning machine can resolve a symlink or a linked worktree.
            matches, unavailable_error = await self._search_machines(
                FILE_MUTATION, has_match, stop_at_first=False
            )
            if matches and unavailable_error:  # The unavailable machine may have that path too.
                raise unavailable_error
        if len(matches) > 1:
            message = "Several machines have a workspace at that path. Give the workspace's name."
            raise RequestError(Reason.UNKNOWN_WORKSPACE, message)
        if not matches:
            raise make_unknown_workspace_error()
        return matches[0]

    async def _locate_id(self, service: str, id: str, has_match: Callable[[Channel], Awaitable[bool]]) -> str:
        matches, unavailable_error = await self._search_machines(
            service, has_match, stop_at_first=len(id) in (0, _FULL_ID_LENGTH)
        )
        if len(matches) > 1:
            raise RequestError(Reason.AMBIGUOUS_ID, "Several ids start this way. Give more of it.")
        if unavailable_error and not matches:
            raise unavailable_error
        # Without a match, any machine returns the service's own NOT_FOUND error.
        if not (machines := matches or list(await self.locator.list_machines(service))):
            raise _make_no_machine_error(service)
        return machines[0]

    async def _search_machines(
        self, service: str, has_match: Callable[[Channel], Awaitable[bool]], stop_at_first: bool
    ) -> tuple[list[str], InterlockError | None]:
        """Returns the machines for which `has_match` is true, and the error of any unavailable machine."""

        async def query_machine(machine: str) -> str:
            return machine if await has_match(self.get_channel(service, machine)) else ""

        matches: list[str] = []
        unavailable_error = None
        tasks = [
            asyncio.create_task(query_machine(machine))
            for machine in await self.locator.list_machines(service)
        ]
        try:
            for result in asyncio.as_completed(tasks):
                try:
                    matches += filter(None, [await result])
                except InterlockError as error:
                    if error.has_reason(Reason.UNAVAILABLE):
                        unavailable_error = error
                    elif not error.has_reason(Reason.NOT_FOUND, Reason.UNKNOWN_WORKSPACE):
                        raise
                if matches and stop_at_first:
                    break
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        return matches, unavailable_error


def _make_no_machine_error(service: str) -> RequestError:
    return RequestError(Reason.UNAVAILABLE, f"No machine of the team runs the {service} service.")


# The RPCs that are in neither table are for a machine's own services, whose calls never leave it.
ROUTED: dict[str, Callable[[TeamRouter, Any], Awaitable[str]]] = {
    "AddWorkspace": TeamRouter.route_by_machine,
    "RemoveWorkspace": TeamRouter.route_by_workspace,
    "Locate": TeamRouter.route_by_workspace,
    "ListIntentRules": TeamRouter.route_by_workspace,
    "Claim": TeamRouter.route_by_workspace,
    "RenewIntent": TeamRouter.route_by_intent,
    "ReleaseIntent": TeamRouter.route_by_intent,
    "ReadBackup": TeamRouter.route_by_action,
    "GetChange": TeamRouter.route_by_action,
    "CreateDelivery": TeamRouter.route_by_workspace,
    "GetDelivery": TeamRouter.route_by_delivery,
    "GetDeliveryDetail": TeamRouter.route_by_delivery,
    "RecoverDelivery": TeamRouter.route_by_delivery,
    "FinishStep": TeamRouter.route_by_delivery,
    "AbandonDelivery": TeamRouter.route_by_delivery,
    "SetGoal": TeamRouter.route_by_delivery,
    "EvaluateGoals": TeamRouter.route_by_delivery,
    "AddNote": TeamRouter.route_by_delivery,
    "ReadTranscript": TeamRouter.route_by_delivery,
}
MERGED: dict[str, Callable[[ScatterGather, Any], Awaitable[None]]] = {
    "ListWorkspaces": PageMerger("workspaces", lambda workspace: workspace.name),
    "ListIntents": PageMerger("intents", lambda intent: intent.id),
    "CloseSession": merge_responses,
    "GetStorage": merge_storage,
    "ListDeliveries": PageMerger("deliveries", lambda delivery: -delivery.created_at.ToNanoseconds()),
    "ReadTranscript": PageMerger("entries", lambda _entry: 0),  # Without an id: machine by machine.
    "ListProviders": merge_responses,
}
# guarded-action's RPCs that take a path, each with the getter of the message that has the `workspace` field.
_WORKSPACE_MESSAGE_GETTERS: dict[str, Callable[[Any], Any]] = {
    "Propose": lambda request: request.proposal,
    "ExplainPolicy": lambda request: request,
    "ScreenPaths": lambda request: request,
    "ListWriteRules": lambda request: request,
}
