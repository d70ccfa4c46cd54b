"""Fetches recent runs from guarded-action on demand, and omits them while it is unavailable."""

import asyncio
from collections.abc import Iterable

from interlock.errors import InterlockError
from interlock.rpc.channel import Channel
from interlock.v1.action_pb2 import Action
from interlock.v1.guarded_action_pb2 import ActionFilter, ListActionsRequest
from interlock.v1.guarded_action_pb2_grpc import GuardedActionServiceStub
from interlock.v1.identity_pb2 import Identity
from interlock.v1.registry_pb2 import Entry

_MAX_RECENT_RUNS = 10
_TIMEOUT_SECONDS = 1


class RecentRunsClient:
    """Best-effort queries of the actions that executors have run."""

    def __init__(self, guarded_action: Channel) -> None:
        self._actions = GuardedActionServiceStub(guarded_action.stub_channel)

    async def list_recent(self, caller: Identity) -> list[Action]:
        """Returns the latest actions with a run in the workspaces of `caller`."""
        return await self._list_latest(caller, _MAX_RECENT_RUNS)

    async def add_latest_states(self, entries: Iterable[Entry], caller: Identity) -> None:
        """Sets `latest_run_state` on each of `entries` that has a registered executor."""

        async def add_latest_state(entry: Entry) -> None:
            for action in await self._list_latest(caller, 1, entry.family, entry.kind.name):
                entry.latest_run_state = action.state

        await asyncio.gather(*(add_latest_state(entry) for entry in entries if entry.version))

    async def _list_latest(
        self, caller: Identity, count: int, family: str = "", kind: str = ""
    ) -> list[Action]:
        # The registry's own identity sees every workspace, so the filter must apply the caller's scope.
        action_filter = ActionFilter(with_run=True, workspaces=caller.workspaces, family=family, kind=kind)
        request = ListActionsRequest(filter=action_filter, page_size=count)
        try:
            return list((await self._actions.ListActions(request, timeout=_TIMEOUT_SECONDS)).actions)
        except InterlockError:
            return []
