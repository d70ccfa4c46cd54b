"""Methods for deliveries, which run a workflow on a worktree and verify its goals."""

import math
from collections.abc import AsyncGenerator, Iterable
from typing import Literal

from interlock._client.base import MAX_PAGE_SIZE, BaseClient, generate_id, iter_pages, warn_if_incomplete
from interlock.errors import InterlockError
from interlock.rpc.channel import open_stream
from interlock.rpc.retry import RetryState
from interlock.v1 import delivery_pb2 as pb
from interlock.v1.provider_pb2 import Provider


class DeliveriesMixin(BaseClient):
    """Creates, follows and controls deliveries."""

    async def create_delivery(
        self,
        workflow: str,
        task: str,
        *,
        goals: Iterable[pb.Goal] = (),
        scope: Iterable[str] | str = (),
        title: str = "",
        source: str = "",
        request_id: str | None = None,
    ) -> pb.Delivery:
        """Starts `workflow` on the client's workspace, to perform `task` and meet `goals`.

        `scope` holds gitignore patterns for the only paths that may change. `source` names the source to
        fetch the workflow from. `request_id` is an idempotency key.
        """
        request = pb.CreateDeliveryRequest(
            request_id=request_id or generate_id(),
            workspace=self._workspace,
            workflow=workflow,
            source=source,
            task=task,
            title=title,
            goals=goals,
            scope=[scope] if isinstance(scope, str) else scope,
            traceparent=self._get_traceparent(),
        )
        return (await self._deliveries.CreateDelivery(request)).delivery

    async def deliveries(
        self, workspace: str = "", *, open: bool = False
    ) -> AsyncGenerator[pb.Delivery, None]:
        """Yields the deliveries of `workspace` and its worktrees, or all, newest first.

        `open` omits closed ones.
        """
        request = pb.ListDeliveriesRequest(workspace=workspace, open=open)
        async with open_stream(
            iter_pages(self._deliveries.ListDeliveries, request, "deliveries")
        ) as deliveries:
            async for delivery in deliveries:
                yield delivery

    async def delivery(self, id: str) -> pb.Delivery:
        """Returns the delivery whose id is `id`, or uniquely starts with it."""
        return (await self._deliveries.GetDelivery(pb.GetDeliveryRequest(id=id))).delivery

    async def delivery_detail(self, id: str) -> pb.GetDeliveryDetailResponse:
        """Returns the delivery `id` with its manifest, goals and notes.

        For reviewers and the delivery's agents.
        """
        return await self._deliveries.GetDeliveryDetail(pb.GetDeliveryDetailRequest(id=id))

    async def follow_delivery(self, id: str) -> AsyncGenerator[pb.Delivery, None]:
        """Yields the delivery `id` now and after each change, until it is closed, stopped or waiting for a
        person.

        It continues across server restarts, and while one of the delivery's actions is pending.
        """
        delivery = await self.delivery(id)
        yield delivery
        while delivery.state == pb.DELIVERY_STATE_RUNNING:
            request = pb.GetDeliveryRequest(id=delivery.id, after_revision=delivery.revision)
            try:
                delivery = (await self._deliveries.GetDelivery(request)).delivery
            except InterlockError as error:
                await RetryState(self._connection, math.inf).wait_before_retry(error)
            if delivery.revision > request.after_revision:
                yield delivery

    async def wait_for_delivery(self, id: str) -> pb.Delivery:
        """Returns the delivery `id` once it is closed, stopped or waiting for a person."""
        async with open_stream(self.follow_delivery(id)) as revisions:
            async for delivery in revisions:
                last_revision = delivery
        return last_revision

    async def recover_delivery(
        self, id: str, *, resolution: Literal["undo", "rerun", "skip"] | None = None
    ) -> pb.Delivery:
        """Resumes a stopped delivery from its last durable step.

        A delivery with an `interrupted_action` needs `resolution`: "undo" reverses that command's changes
        and runs it again, "rerun" keeps them and runs it again, and "skip" keeps them and continues.
        """
        value = pb.Resolution.Value(f"RESOLUTION_{(resolution or 'unspecified').upper()}")
        request = pb.RecoverDeliveryRequest(id=id, resolution=value)
        return (await self._deliveries.RecoverDelivery(request)).delivery

    async def finish_step(
        self,
        id: str,
        answer: str = "",
        *,
        send_back: bool = False,
        step: str = "",
        request_id: str | None = None,
    ) -> pb.Delivery:
        """Completes the step of delivery `id` that waits for a person, with `answer`.

        `send_back` fails the step instead, with `answer` as the reason. If `step` is given, it must be the id
        of the waiting step.
        """
        request = pb.FinishStepRequest(
            request_id=request_id or generate_id(), id=id, step=step, answer=answer, send_back=send_back
        )
        return (await self._deliveries.FinishStep(request)).delivery

    async def abandon_delivery(self, id: str, *, undo: bool = False) -> pb.AbandonDeliveryResponse:
        """Stops the delivery `id` and frees its slot.

        `undo` also reverses its changes, even if it is closed.
        """
        return await self._deliveries.AbandonDelivery(pb.AbandonDeliveryRequest(id=id, undo=undo))

    async def set_goal(self, id: str, goal: pb.Goal) -> list[pb.GoalStatus]:
        """Adds `goal` to the delivery `id`, and returns all its goals."""
        return list((await self._deliveries.SetGoal(pb.SetGoalRequest(id=id, goal=goal))).goals)

    async def remove_goal(self, id: str, name: str) -> list[pb.GoalStatus]:
        """Removes the goal `name`, unless it is in the manifest, and returns the remaining goals.

        For reviewers.
        """
        request = pb.SetGoalRequest(id=id, goal=pb.Goal(name=name), remove=True)
        return list((await self._deliveries.SetGoal(request)).goals)

    async def evaluate_goals(
        self, id: str, *names: str, request_id: str | None = None
    ) -> list[pb.GoalStatus]:
        """Runs the commands of the goals in `names`, or of all goals, and returns every goal's status."""
        request = pb.EvaluateGoalsRequest(request_id=request_id or generate_id(), id=id, names=names)
        return list((await self._deliveries.EvaluateGoals(request)).goals)

    async def add_note(
        self, id: str, text: str, *, passes: bool | None = None, request_id: str | None = None
    ) -> None:
        """Adds `text` as a note for later steps of the delivery `id`.

        `passes` is a verifying agent's verdict.
        """
        request = pb.AddNoteRequest(request_id=request_id or generate_id(), id=id, text=text, passes=passes)
        await self._deliveries.AddNote(request)

    async def transcript(self, id: str = "", search: str = "") -> AsyncGenerator[pb.TranscriptEntry, None]:
        """Yields the transcript entries of the delivery `id` that contain `search`, oldest first.

        A reviewer may omit `id` to search all deliveries.
        """
        request = pb.ReadTranscriptRequest(id=id, search=search, page_size=MAX_PAGE_SIZE)
        async with open_stream(iter_pages(self._deliveries.ReadTranscript, request, "entries")) as entries:
            async for entry in entries:
                yield entry

    async def providers(self) -> list[Provider]:
        """Probes each provider in the server's settings, and returns the results."""
        return list(
            warn_if_incomplete(await self._deliveries.ListProviders(pb.ListProvidersRequest())).providers
        )
