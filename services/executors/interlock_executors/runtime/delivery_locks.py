"""Rejects modifying commands in a workspace that another agent's delivery has locked."""

from interlock.errors import InterlockError, Reason, RequestError
from interlock.rpc.channel import Channel
from interlock.v1.executor_pb2 import Facts, Job
from interlock.v1.file_mutation_pb2 import CheckSlotRequest
from interlock.v1.file_mutation_pb2_grpc import FileMutationServiceStub


class DeliveryLockClient:
    """Checks file-mutation's delivery locks."""

    def __init__(self, file_mutation: Channel) -> None:
        self._file_mutation = FileMutationServiceStub(file_mutation.stub_channel)

    async def require_unlocked(self, job: Job, facts: Facts) -> None:
        """Raises INTENT_CONFLICT if the workspace of `job` is locked, unless `facts` are read-only."""
        if not facts.read_only:
            await self._file_mutation.CheckSlot(CheckSlotRequest(requester=job.requester, place=job.place))

    async def can_start(self, job: Job, facts: Facts) -> bool:
        """Whether the locks let `job` start now. Raises UNAVAILABLE if they can't be checked."""
        try:
            await self.require_unlocked(job, facts)
        except InterlockError as error:
            if not error.has_reason(Reason.INTENT_CONFLICT):
                raise RequestError(Reason.UNAVAILABLE, error.message) from error
            return False  # Replanning the stale action reports the conflict to the caller.
        return True
