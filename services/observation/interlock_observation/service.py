"""The observation service's entry point and RPC handlers."""

from collections.abc import AsyncGenerator

from interlock.errors import Reason, RequestError
from interlock.v1 import observation_pb2 as pb
from interlock.v1.identity_pb2 import Identity
from interlock_common.service.context import ServiceContext
from interlock_observation.log.event_log import EventLog
from interlock_observation.log.migrations import MIGRATIONS
from interlock_observation.log.retention import prune_events
from interlock_observation.watch import EventFeed
from interlock_observation.watch_filter import WatchFilter


async def start(context: ServiceContext) -> None:
    """Opens the log, starts pruning and any telemetry export, and registers the servicer."""
    database, limits = context.open_database(MIGRATIONS), context.settings.events
    log = EventLog(database)
    if database.shared:
        context.start_periodic_task(log.follow_replicas)
    clock = context.open_retention_clock(limits.max_age)
    context.start_periodic_task(
        lambda: prune_events(database, limits, clock), interval=min(60, limits.max_age.total_seconds())
    )
    context.register_servicer(pb.DESCRIPTOR, ObservationServicer(log))
    if context.settings.telemetry.is_on:
        from interlock_observation.telemetry.export import start_export  # Deferred: a slow import.

        start_export(context, database)


class ObservationServicer:
    """The RPC handlers of ObservationService. The proto documents the methods."""

    def __init__(self, log: EventLog) -> None:
        self._log = log
        self._feed = EventFeed(log)

    async def Publish(self, request: pb.PublishRequest, caller: Identity) -> pb.PublishResponse:
        events = list(request.events)
        if not all(event.id for event in events):
            raise RequestError(Reason.INVALID_REQUEST, "Every event needs an id.")
        await self._log.append_events(events)
        return pb.PublishResponse()

    def Watch(self, request: pb.WatchRequest, caller: Identity) -> AsyncGenerator[pb.WatchResponse, None]:
        return self._feed.watch(request, WatchFilter.from_request(request.filter, caller))
