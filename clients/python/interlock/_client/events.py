"""Methods that read actions, their output and the event stream."""

import math
import time
from collections.abc import AsyncGenerator
from datetime import timedelta
from typing import Any

from interlock._client.base import MAX_PAGE_SIZE, BaseClient, iter_pages
from interlock.errors import InterlockError
from interlock.rpc.channel import open_stream
from interlock.rpc.retry import RetryState
from interlock.states import is_final
from interlock.v1 import file_mutation_pb2 as files_pb
from interlock.v1 import guarded_action_pb2 as actions_pb
from interlock.v1 import observation_pb2 as events_pb
from interlock.v1.action_pb2 import Action
from interlock.v1.change_set_pb2 import FileDiff
from interlock.v1.executor_pb2 import Output

_MAX_WAIT_SECONDS = 60.0


class EventsMixin(BaseClient):
    """Reads and waits for actions, and watches events."""

    async def get(self, id: str) -> Action:
        """Returns the action whose id is `id`, or uniquely starts with it."""
        return (await self._actions.GetAction(actions_pb.GetActionRequest(id=id))).action

    async def detail(self, id: str) -> actions_pb.GetDetailResponse:
        """Returns the action `id` with its preview. For reviewers and the action's requester."""
        return await self._actions.GetDetail(actions_pb.GetDetailRequest(id=id))

    async def wait(self, id: str, timeout: float | None = None) -> Action:
        """Returns the action `id` once it is final, or in its current state after `timeout` seconds.

        It continues across server restarts. If the action is superseded, it waits for the replacement.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        action = await self.get(id)
        while action.superseded_by or not (is_final(action) or time.monotonic() >= deadline):
            remaining_seconds = max(0.0, deadline - time.monotonic())
            request = actions_pb.WaitRequest(id=action.superseded_by or action.id)
            request.timeout.FromTimedelta(timedelta(seconds=min(remaining_seconds, _MAX_WAIT_SECONDS)))
            try:
                action = (await self._actions.Wait(request)).action
            except InterlockError as error:
                await RetryState(self._connection, max(0.0, deadline - time.monotonic())).wait_before_retry(
                    error
                )
        return action

    async def actions(self, /, limit: int | None = None, **filter: Any) -> AsyncGenerator[Action, None]:
        """Yields at most `limit` actions, newest first.

        `filter` takes the fields of `ActionFilter`, such as `states`.
        """
        remaining_count = math.inf if limit is None else limit
        request = actions_pb.ListActionsRequest(
            filter=actions_pb.ActionFilter(**filter), page_size=int(min(remaining_count, MAX_PAGE_SIZE))
        )
        async with open_stream(iter_pages(self._actions.ListActions, request, "actions")) as actions:
            while remaining_count > 0 and (action := await anext(actions, None)):
                remaining_count -= 1
                yield action

    async def output(self, id: str) -> bytes:
        """Returns the output of the action `id` so far.

        Of long output, only the head and the tail are stored.
        """
        return b"".join([chunk.data async for chunk in self.stream_output(id, follow=False)])

    async def stream_output(self, id: str, *, follow: bool = True) -> AsyncGenerator[Output, None]:
        """Yields the output of the action `id` in chunks: with `follow`, until the action is final.

        A gap in `offset` marks bytes that were not stored.
        """
        request = actions_pb.ReadOutputRequest(id=id, follow=follow)
        retry_state = RetryState(self._connection, self._retry_timeout)
        while True:
            try:
                async with open_stream(self._actions.ReadOutput(request)) as responses:
                    async for response in responses:
                        retry_state = RetryState(self._connection, self._retry_timeout)
                        request.offset = response.output.offset + len(response.output.data)
                        yield response.output
                return
            except InterlockError as error:
                await retry_state.wait_before_retry(error)

    async def changes(self, id: str) -> list[FileDiff]:
        """Returns the diffs that the action `id` applied: for a command, its captured changes.

        For reviewers.
        """
        request = files_pb.GetChangeRequest(action_id=(await self.get(id)).id)
        return list((await self._files.GetChange(request)).diffs)

    async def backup(self, id: str, path: str, *, after: bool = False) -> AsyncGenerator[bytes, None]:
        """Yields in chunks the content of `path` before the action `id`, or with `after`, after it.

        `path` is relative to the workspace's root.
        """
        request = files_pb.ReadBackupRequest(action_id=(await self.get(id)).id, path=path, after=after)
        async with open_stream(self._files.ReadBackup(request)) as responses:
            async for response in responses:
                yield response.data

    async def watch(
        self,
        /,
        after: str | None = None,
        *,
        from_now: bool = False,
        snapshot: bool = False,
        until_now: bool = False,
        **filter: Any,
    ) -> AsyncGenerator[events_pb.Event, None]:
        """Yields every event exactly once and in order, across reconnects and server restarts.

        It starts after the cursor `after`, with the next event (`from_now`), with the latest event of every
        open action (`snapshot`), or by default at the oldest retained event. With `until_now` it ends once it
        has caught up. `filter` takes the fields of `EventFilter`, such as `workspaces`.
        """
        start_options: dict[str, Any] = {"after": after, "from_now": from_now, "snapshot": snapshot}
        start = {name: value for name, value in start_options.items() if value}
        if len(start) > 1:
            raise ValueError("Give only one of after, from_now and snapshot.")
        request = events_pb.WatchRequest(filter=events_pb.EventFilter(**filter), until_now=until_now, **start)
        retry_state = RetryState(self._connection, self._retry_timeout)
        while True:
            # Until a cursor arrives: a reconnect resends a partial snapshot.
            buffered: list[events_pb.Event] = []
            try:
                async with open_stream(self._events.Watch(request)) as batches:
                    async for batch in batches:
                        retry_state = RetryState(
                            self._connection, self._retry_timeout if until_now else math.inf
                        )
                        buffered += batch.events
                        if batch.cursor:
                            request.after = batch.cursor
                            for event in buffered:
                                yield event
                            buffered = []
                if until_now:
                    return
            except InterlockError as error:
                await retry_state.wait_before_retry(error)
