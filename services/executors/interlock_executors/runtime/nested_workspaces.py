"""Lists the workspaces nested in another, whose capture skips them."""

from interlock.errors import InterlockError, Reason, RequestError
from interlock.rpc.channel import Channel
from interlock.v1.file_mutation_pb2 import ListWorkspacesRequest
from interlock.v1.file_mutation_pb2_grpc import FileMutationServiceStub
from interlock.v1.workspace_pb2 import Workspace

_PAGE_SIZE = 1000


class NestedWorkspaces:
    """A client of file-mutation's list of workspaces."""

    def __init__(self, file_mutation: Channel) -> None:
        self._file_mutation = FileMutationServiceStub(file_mutation.stub_channel)

    async def list_roots(self, outer: Workspace) -> set[str]:
        """Returns the roots of the workspaces below `outer`. Raises UNAVAILABLE, and nothing else."""
        request, roots = ListWorkspacesRequest(page_size=_PAGE_SIZE), set[str]()
        while True:
            try:
                page = await self._file_mutation.ListWorkspaces(request)
            except InterlockError as error:
                raise RequestError(Reason.UNAVAILABLE, error.message) from error
            roots.update(
                workspace.root for workspace in page.workspaces if workspace.root.startswith(f"{outer.root}/")
            )
            if not page.next_page_token:
                return roots
            request.page_token = page.next_page_token
