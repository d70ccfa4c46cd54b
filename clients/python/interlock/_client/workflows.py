"""Methods for the registry's workflow packages."""

from interlock._client.base import MAX_PAGE_SIZE, BaseClient, iter_pages
from interlock.v1 import workflow_pb2 as pb


class WorkflowsMixin(BaseClient):
    """Publishes, fetches and lists workflow packages."""

    async def publish_workflow(self, archive: bytes) -> pb.WorkflowPackage:
        """Stores `archive`, the output of `interlock workflow pack`. Idempotent for identical bytes."""
        return (await self._workflows.PublishWorkflow(pb.PublishWorkflowRequest(archive=archive))).package

    async def fetch_workflow(self, selector: str, source: str = "") -> pb.FetchWorkflowResponse:
        """Returns the package and archive for `selector`: `NAME`, `NAME@latest` or `NAME@VERSION`.

        `source` names the source to fetch it from.
        """
        return await self._workflows.FetchWorkflow(pb.FetchWorkflowRequest(selector=selector, source=source))

    async def workflows(self, name: str = "") -> list[pb.WorkflowPackage]:
        """Returns the stored versions of `name`, or of all packages, sorted by name and then newest first."""
        request = pb.ListWorkflowsRequest(name=name, page_size=MAX_PAGE_SIZE)
        return [package async for package in iter_pages(self._workflows.ListWorkflows, request, "packages")]
