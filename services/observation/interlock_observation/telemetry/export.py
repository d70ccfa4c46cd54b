"""Exports the log with one watch per signal, so that a rejected signal does not block the others."""

import asyncio
import time
from contextlib import suppress

from interlock.errors import InterlockError, Reason
from interlock.rpc.channel import open_stream
from interlock.rpc.server import log
from interlock.v1.identity_pb2 import ROLE_MONITOR, Identity
from interlock.v1.observation_pb2 import WatchRequest, WatchResponse
from interlock.v1.observation_pb2_grpc import ObservationServiceStub
from interlock_common.concurrency import run_in_thread
from interlock_common.database import Database
from interlock_common.service.context import ServiceContext
from interlock_observation.log.records import MAX_BATCH_BYTES, MAX_BATCH_EVENTS
from interlock_observation.telemetry.checkpoint import MIGRATIONS, Change, ExportCheckpoint
from interlock_observation.telemetry.exporters import (
    LogExporter,
    SignalExporter,
    TraceExporter,
    describe_process,
    open_exporter,
)
from interlock_observation.telemetry.metrics import MetricExporter

_READER = Identity(name="telemetry", role=ROLE_MONITOR)
_CLOSE_TIMEOUT_SECONDS = 1


def start_export(context: ServiceContext, database: Database) -> None:
    """Starts a background export task for each signal in the telemetry settings."""
    settings, resource = context.settings.telemetry, describe_process(database.replica)
    database.apply_migrations("telemetry", MIGRATIONS)
    for name in dict.fromkeys(settings.signals):
        exporter = open_exporter(name, settings)
        if name == "metrics":
            signal: SignalExporter = MetricExporter(exporter, resource, settings.interval)
        else:
            signal = (TraceExporter if name == "traces" else LogExporter)(exporter, resource)
        context.exit_stack.push_async_callback(_close_exporter, signal)
        context.start_periodic_task(_SignalExportTask(context, database, name, signal).run)


async def _close_exporter(signal: SignalExporter) -> None:
    with suppress(TimeoutError):  # A stalled collector must not keep the server from stopping.
        await asyncio.wait_for(run_in_thread(signal.close), _CLOSE_TIMEOUT_SECONDS)


class _SignalExportTask:
    """Watches the log and exports one signal, on the replica that holds that signal's lock."""

    def __init__(
        self, context: ServiceContext, database: Database, name: str, signal: SignalExporter
    ) -> None:
        self._database = database
        self._name = name
        self._signal = signal
        self._checkpoint = ExportCheckpoint(database, name)
        self._events = ObservationServiceStub(context.get_channel_as(_READER).stub_channel)
        self._interval = context.settings.telemetry.interval.total_seconds()
        self._max_age = context.settings.telemetry.max_age.total_seconds()
        self._is_failing = False

    async def run(self) -> None:
        """Acquires the signal's lock and exports until cancelled. Resets the checkpoint on HISTORY_GONE."""
        async with self._database.acquire_exclusive_lock(f"telemetry {self._name}"):
            log.info("This process exports %s.", self._name)
            try:
                await self._export_events()
            except InterlockError as error:
                if not error.has_reason(Reason.HISTORY_GONE):
                    raise
                message = "Some events were lost before they could be exported as %s."
                log.warning(message, self._name, extra={"reason": error.reason})
                await self._checkpoint.reset()
            finally:
                if isinstance(self._signal, MetricExporter):
                    self._signal.waiting_count = None

    async def _export_events(self) -> None:
        cursor = await self._checkpoint.read_cursor()
        await self._update_waiting_gauge()
        async with open_stream(self._events.Watch(WatchRequest(after=cursor))) as responses:
            async for response in responses:
                if not response.events:
                    continue
                batch = await self._checkpoint.build_batch(response.events, response.cursor)
                await self._send_with_retries(batch.changes)
                await self._checkpoint.save_batch(batch)
                await self._update_waiting_gauge()
                if not _has_backlog(response):
                    await asyncio.sleep(self._interval)

    async def _send_with_retries(self, changes: list[Change]) -> None:
        """Retries until `changes` exceed `max_age`, since exporters don't report whether a failure is
        permanent.
        """
        while changes := self._filter_unexpired(changes):
            if await run_in_thread(self._signal.send, changes):
                if self._is_failing:
                    log.info("The collector accepts %s again.", self._name)
                self._is_failing = False
                return
            if not self._is_failing:
                message = "The collector doesn't accept %s. They stay queued in the event log."
                log.warning(message, self._name, extra={"reason": "UNAVAILABLE"})
            self._is_failing = True
            await asyncio.sleep(self._interval)

    def _filter_unexpired(self, changes: list[Change]) -> list[Change]:
        oldest = time.time() - self._max_age
        return [change for change in changes if change.event.time.seconds + 1 > oldest]

    async def _update_waiting_gauge(self) -> None:
        if isinstance(self._signal, MetricExporter):
            self._signal.waiting_count = await self._checkpoint.count_waiting()


def _has_backlog(response: WatchResponse) -> bool:
    return len(response.events) > MAX_BATCH_EVENTS // 4 or response.ByteSize() > MAX_BATCH_BYTES // 4
