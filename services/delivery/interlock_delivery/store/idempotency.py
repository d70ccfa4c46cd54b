"""The idempotency records of notes and answers, in the table `receipts`."""

from interlock.v1 import delivery_pb2 as pb
from interlock.v1.identity_pb2 import Identity
from interlock_common.database import Transaction
from interlock_common.rpc.idempotency import check_same_request, derive_id, hash_message


def record_request(
    tx: Transaction, request: pb.AddNoteRequest | pb.FinishStepRequest, caller: Identity
) -> bool:
    """Stores an idempotency record for `request` in `tx`. Returns False if `request` is a retry.

    Raises REQUEST_ID_REUSED if `caller` used its request id for a different request.
    """
    key, request_hash = derive_id(caller, request.request_id), hash_message(request).hex()
    if stored_hash := tx.fetch_value("SELECT request_hash FROM receipts WHERE request = ?", key):
        check_same_request(stored_hash, request_hash, "request")
        return False
    tx.execute("INSERT INTO receipts VALUES (?, ?)", key, request_hash)
    return True
