"""Paginated queries of deliveries and transcripts."""

from interlock.v1 import delivery_pb2 as pb
from interlock.v1.identity_pb2 import Identity
from interlock.worktrees import matches_workspace
from interlock_common.database import Transaction
from interlock_common.rpc import pagination
from interlock_delivery.store import transcript
from interlock_delivery.store.deliveries import DeliveryStore
from interlock_delivery.store.model import Phase

_MAX_POSITION = 2**63 - 1


def list_deliveries(
    store: DeliveryStore, request: pb.ListDeliveriesRequest, caller: Identity, tx: Transaction
) -> pb.ListDeliveriesResponse:
    """Returns one page of the deliveries that match `request` and are visible to `caller`, newest first."""
    before = pagination.parse_page_token(request, _parse_position) or _MAX_POSITION
    latest_phase = Phase.FREEING_SLOT if request.open else Phase.CLOSED
    response, remaining_bytes, last_position = pb.ListDeliveriesResponse(), pagination.MAX_PAGE_BYTES, 0
    for record in store.iter_records(
        tx, "position < ? AND phase <= ? ORDER BY position DESC", before, latest_phase
    ):
        is_requested = not request.workspace or matches_workspace(
            [request.workspace], record.delivery.workspace
        )
        if is_requested and record.is_visible_to(caller):
            if len(response.deliveries) == pagination.get_page_size(request) or remaining_bytes < 0:
                response.next_page_token = pagination.encode_page_token(last_position)
                break
            response.deliveries.append(record.delivery)
            remaining_bytes, last_position = remaining_bytes - record.delivery.ByteSize(), record.position
    return response


def list_transcript_entries(
    store: DeliveryStore,
    delivery_id: str,
    request: pb.ReadTranscriptRequest,
    caller: Identity,
    tx: Transaction,
) -> pb.ReadTranscriptResponse:
    """Returns one page of the transcript of `delivery_id`, or of all visible ones if it is empty."""
    start, search = (
        pagination.parse_page_token(request, _parse_entry_key) or (0, 0),
        request.search.casefold(),
    )
    response, remaining_bytes = pb.ReadTranscriptResponse(), pagination.MAX_PAGE_BYTES
    for record in store.iter_records(
        tx, "position >= ? AND ? IN ('', id) ORDER BY position", start[0], delivery_id
    ):
        for index, entry in enumerate(
            transcript.read_entries(tx, record.id) if record.is_visible_to(caller) else ()
        ):
            if (record.position, index) >= start and search in entry.text.casefold():
                if len(response.entries) == pagination.get_page_size(request) or remaining_bytes < 0:
                    response.next_page_token = pagination.encode_page_token(f"{record.position} {index}")
                    return response
                response.entries.append(entry)
                remaining_bytes -= entry.ByteSize()
    return response


def _parse_entry_key(key: str) -> tuple[int, int]:
    position, index = map(_parse_position, key.split())
    return position, index


def _parse_position(key: str) -> int:
    return max(0, min(int(key), _MAX_POSITION))
