"""The RPC handlers of WorkflowService."""

from interlock.errors import Reason, RequestError, format_truncated_list
from interlock.v1 import workflow_pb2 as pb
from interlock.v1.identity_pb2 import Identity
from interlock_common.auth.acl import require_all_workspaces
from interlock_common.concurrency import run_in_thread
from interlock_common.rpc.pagination import encode_page_token, get_page_size, parse_page_token
from interlock_common.workflows.archive import unpack_archive
from interlock_common.workflows.versions import Selector
from interlock_registry.workflows.sources.resolver import SourceResolver
from interlock_registry.workflows.store import PackageStore


class WorkflowServicer:
    """Publishes, fetches and lists packages. The proto documents the methods."""

    def __init__(self, store: PackageStore, sources: SourceResolver) -> None:
        self._store = store
        self._sources = sources

    async def PublishWorkflow(
        self, request: pb.PublishWorkflowRequest, caller: Identity
    ) -> pb.PublishWorkflowResponse:
        require_all_workspaces(caller)
        package = await run_in_thread(unpack_archive, request.archive)
        return pb.PublishWorkflowResponse(
            package=await self._store.put(package, source="", actor=caller.name)
        )

    async def FetchWorkflow(
        self, request: pb.FetchWorkflowRequest, caller: Identity
    ) -> pb.FetchWorkflowResponse:
        selector, source = Selector.from_text(request.selector), request.source
        record = await (
            self._fetch_from_source(selector, source) if source else self._find_published(selector)
        )
        return pb.FetchWorkflowResponse(package=record, archive=await self._store.read_archive(record))

    async def ListWorkflows(
        self, request: pb.ListWorkflowsRequest, caller: Identity
    ) -> pb.ListWorkflowsResponse:
        records = await self._store.list_records(request.name.lower())
        keys = [f"{record.name}@{record.version} {record.source}" for record in records]
        start = parse_page_token(request, lambda key: keys.index(key) + 1) or 0  # A version is never removed.
        end = start + get_page_size(request)
        token = encode_page_token(keys[end - 1]) if end < len(keys) else ""
        return pb.ListWorkflowsResponse(packages=records[start:end], next_page_token=token)

    async def _read_versions(self, name: str, source: str) -> dict[str, pb.WorkflowPackage]:
        return {
            record.version: record
            for record in await self._store.list_records(name)
            if record.source == source
        }

    async def _fetch_from_source(self, selector: Selector, source: str) -> pb.WorkflowPackage:
        """Serves an exact remote version from the store if possible, so that recovery needs no network."""
        cached = (await self._read_versions(selector.name, source)).get(selector.version or "")
        if self._sources.is_remote(source) and cached and await self._store.is_intact(cached):
            return cached
        return await self._store.put(await self._sources.fetch_package(source, selector), source)

    async def _find_published(self, selector: Selector) -> pb.WorkflowPackage:
        stored = await self._read_versions(selector.name, "")
        if version := selector.choose_version(stored):
            return stored[version]
        advice = (
            f"Name one of {format_truncated_list([*stored])}."
            if stored
            else "Use `interlock workflow publish DIR`."
        )
        raise RequestError(Reason.NOT_FOUND, f"No published package is {selector}. {advice}")
