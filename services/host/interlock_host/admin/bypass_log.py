"""Publishes the records that `interlock bypass` wrote in the home as events."""

from contextlib import suppress

from interlock.errors import InterlockError
from interlock.rpc.server import log
from interlock.v1.observation_pb2 import PublishRequest
from interlock.v1.observation_pb2_grpc import ObservationServiceStub
from interlock_common.service.context import ServiceContext
from interlock_host.admin.bypass import list_bypass_records, read_record

_PUBLISH_TIMEOUT_SECONDS = 10


def start_bypass_relay(context: ServiceContext) -> None:
    """Publishes and deletes new bypass records until `context` stops."""
    observation = ObservationServiceStub(context.get_channel("observation").stub_channel)

    async def publish_records() -> None:
        with suppress(InterlockError):  # Records stay while observation is unavailable.
            for path in list_bypass_records(context.home):
                if event := read_record(path):
                    await observation.Publish(
                        PublishRequest(events=[event]), timeout=_PUBLISH_TIMEOUT_SECONDS
                    )
                    path.unlink()  # A resend after a crash is deduplicated by the event's id.
                else:
                    log.warning("The bypass record %s is damaged, and was set aside.", path.name)
                    path.rename(path.with_suffix(".damaged"))

    context.start_periodic_task(publish_records, interval=0.5)
