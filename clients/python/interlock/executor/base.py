"""The interface that an executor implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from interlock.executor.live_run import LiveRun
from interlock.v1.executor_pb2 import Job, Plan, ProbeResponse, Result
from interlock.v1.registry_pb2 import Kind


class Executor(ABC):
    """Plans and runs the actions of one family."""

    family: str
    version: str
    kinds: Sequence[Kind]

    async def probe(self) -> ProbeResponse:
        """Returns the executor's unmet requirements. An empty response means that it is ready."""
        return ProbeResponse()

    @abstractmethod
    async def plan(self, job: Job) -> Plan:
        """Returns the plan for `job`, without side effects.

        Raises RequestError if `job` can't be executed.
        """

    @abstractmethod
    async def execute(self, run: LiveRun) -> Result:
        """Executes `run`, or returns the recorded result for its id.

        It must record the id before any side effect, because it is called again after a restart, and after it
        has raised UNAVAILABLE. Any other exception fails the action.

        It must stop when `run.stop_reason` is done. If that is already done and the id is not recorded, it
        must do nothing and return OUTCOME_STALE.
        """
