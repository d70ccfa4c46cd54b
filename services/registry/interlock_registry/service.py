"""The registry's entry point, and the RPC handlers of RegistryService."""

from interlock.v1 import registry_pb2 as pb
from interlock.v1 import workflow_pb2
from interlock.v1.identity_pb2 import Identity
from interlock_common.rpc.pagination import paginate_items
from interlock_common.service.context import ServiceContext
from interlock_registry.executors.catalog import Catalog, ReplicatedCatalog
from interlock_registry.executors.recent_runs import RecentRunsClient
from interlock_registry.executors.store import MIGRATIONS, RegistrationStore
from interlock_registry.executors.validation import validate_registration
from interlock_registry.placements import PlacementStore
from interlock_registry.workflows.servicer import WorkflowServicer
from interlock_registry.workflows.sources.resolver import SourceResolver
from interlock_registry.workflows.store import PackageStore


async def start(context: ServiceContext) -> None:
    """Opens the database, and registers RegistryService and WorkflowService."""
    database = context.open_database(MIGRATIONS)
    outbox = context.open_outbox(database)
    placements = PlacementStore(database)
    catalog_class = ReplicatedCatalog if database.shared else Catalog
    catalog = catalog_class(context, RegistrationStore(database, outbox), placements)
    context.register_servicer(pb.DESCRIPTOR, RegistryServicer(context, catalog, placements))
    workflows = WorkflowServicer(PackageStore(database, outbox), SourceResolver(context.settings.sources))
    context.register_servicer(workflow_pb2.DESCRIPTOR, workflows)


class RegistryServicer:
    """The RPC handlers of RegistryService. The proto documents the methods."""

    def __init__(self, context: ServiceContext, catalog: Catalog, placements: PlacementStore) -> None:
        self._placements = placements
        self._catalog = catalog
        self._runs = RecentRunsClient(context.get_channel("guarded-action"))
        self._heartbeat = context.settings.registry.heartbeat

    async def Register(self, request: pb.RegisterRequest, caller: Identity) -> pb.RegisterResponse:
        response = pb.RegisterResponse(
            entries=await self._catalog.register_executor(validate_registration(request, caller))
        )
        response.heartbeat.FromTimedelta(self._heartbeat)
        return response

    async def Resolve(self, request: pb.ResolveRequest, caller: Identity) -> pb.ResolveResponse:
        machine = await self._catalog.find_machine(request)
        return await self._catalog.resolve_kind(request.family, request.kind, machine)

    async def PlaceWorkspace(
        self, request: pb.PlaceWorkspaceRequest, caller: Identity
    ) -> pb.PlaceWorkspaceResponse:
        await self._placements.save_placement(request.placement)
        return pb.PlaceWorkspaceResponse()

    async def FindPlacements(
        self, request: pb.FindPlacementsRequest, caller: Identity
    ) -> pb.FindPlacementsResponse:
        return pb.FindPlacementsResponse(placements=await self._placements.find_placements(request.workspace))

    async def ListEntries(self, request: pb.ListEntriesRequest, caller: Identity) -> pb.ListEntriesResponse:
        entries, token = paginate_items(
            await self._catalog.list_entries(request.family),
            lambda entry: f"{entry.family} {entry.kind.name} {entry.machine}".rstrip(),
            request,
        )
        response = pb.ListEntriesResponse(entries=entries, next_page_token=token)
        await self._runs.add_latest_states(response.entries, caller)
        return response

    async def ProbeFamily(self, request: pb.ProbeFamilyRequest, caller: Identity) -> pb.ProbeFamilyResponse:
        return pb.ProbeFamilyResponse(entries=await self._catalog.probe_family(request.family))

    async def GetDiagnostics(
        self, request: pb.GetDiagnosticsRequest, caller: Identity
    ) -> pb.GetDiagnosticsResponse:
        entries = await self._catalog.list_entries()
        ready = sum(entry.capability == pb.CAPABILITY_EXECUTOR_READY for entry in entries)
        return pb.GetDiagnosticsResponse(
            ready=ready, not_ready=len(entries) - ready, recent_runs=await self._runs.list_recent(caller)
        )
