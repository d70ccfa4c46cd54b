"""Idempotency records for the requests that decide or start an action."""

from dataclasses import dataclass

from interlock.errors import Reason, RequestError
from interlock.v1.guarded_action_pb2 import (
    ApproveRequest,
    CancelActionRequest,
    RejectRequest,
    StartActionRequest,
)
from interlock.v1.identity_pb2 import Identity
from interlock_common.database import Transaction
from interlock_common.rpc.idempotency import check_same_request, derive_id, hash_message
from interlock_guarded_action.store.actions import ActionRecord

_Request = ApproveRequest | RejectRequest | CancelActionRequest | StartActionRequest


@dataclass(frozen=True)
class IdempotencyRecord:
    """Identifies the request that made a decision, so that its retry doesn't count as a second decision.

    `key` is empty for a request without a `request_id`, and then nothing is stored.
    """

    key: str
    request_hash: str

    def store_for(self, tx: Transaction, record: ActionRecord) -> None:
        """Stores the key for the action `record`. Raises ALREADY_EXISTS if the key is taken."""
        query = "INSERT INTO decisions VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        if self.key and not tx.execute(query, self.key, record.position, self.request_hash):
            raise make_duplicate_error()

    def is_stored(self, tx: Transaction, record: ActionRecord) -> bool:
        """Returns whether the key is stored. Raises REQUEST_ID_REUSED if it belongs to another request."""
        rows = tx.fetch_all("SELECT position, body FROM decisions WHERE request = ?", self.key)
        if rows:
            check_same_request(rows, [(record.position, self.request_hash)], "decision")
        return bool(rows)


def make_idempotency_record(request: _Request, caller: Identity) -> IdempotencyRecord:
    """Returns the record for `request`. Its hash omits `request.id`, since a prefix names the same action."""
    request_hash = hash_message(request, "id", prefix=request.DESCRIPTOR.name.encode())
    return IdempotencyRecord(request.request_id and derive_id(caller, request.request_id), request_hash.hex())


def make_duplicate_error() -> RequestError:
    """Returns the error that aborts a retried request. Its handler then returns the first result."""
    return RequestError(Reason.ALREADY_EXISTS, "A request with this request_id was already processed.")
