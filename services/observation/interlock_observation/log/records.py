"""The stored form of an event, and the division of events into batches."""

from collections.abc import Iterable
from typing import NamedTuple

from interlock.v1.observation_pb2 import Event, WatchResponse

MAX_BATCH_EVENTS = 1000
MAX_BATCH_BYTES = 2**20  # Far below the 4 MiB that gRPC clients accept by default.


class EventRecord(NamedTuple):
    """A row of the table `events`."""

    position: int
    bundle: int  # The position of the first of the events that their source committed together.
    workspace: str
    type: str
    action_id: str
    actor: str
    encoded: bytes  # A WatchResponse with only this event. Concatenated, these parse as one response.

    @classmethod
    def from_event(cls, event: Event, position: int, bundle: int, cursor: str) -> "EventRecord":
        """Returns the row for `event`, with `cursor` set in its encoded copy."""
        response = WatchResponse(events=[event])
        response.events[0].cursor = cursor
        kind = event.WhichOneof("type") or ""
        return cls(
            position,
            bundle,
            event.workspace,
            kind,
            event.action_id,
            event.actor,
            response.SerializeToString(),
        )


def decode_cursor(encoded: bytes) -> str:
    """Returns the cursor of the event in a record's `encoded` column."""
    return WatchResponse.FromString(encoded).events[0].cursor


def select_first_batch(records: Iterable[EventRecord]) -> list[EventRecord]:
    """Returns the leading `records` that fit in one message.

    Splits a bundle only if it alone is too large.
    """
    batch: list[EventRecord] = []
    size = 0
    for record in records:
        size += len(record.encoded)
        if batch and (size > MAX_BATCH_BYTES or len(batch) == MAX_BATCH_EVENTS):
            return [selected for selected in batch if selected.bundle != record.bundle] or batch
        batch.append(record)
    return batch


def build_watch_response(records: Iterable[EventRecord], cursor: str) -> WatchResponse:
    """Returns one response with the events of `records`, and `cursor` to resume from."""
    response = WatchResponse.FromString(b"".join([record.encoded for record in records]))
    response.cursor = cursor
    return response
