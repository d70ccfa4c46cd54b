"""Error types, and their conversion to and from gRPC statuses."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from interlock.v1 import errors_pb2
from interlock.v1.errors_pb2 import Reason

__all__ = [
    "InterlockError",
    "Reason",
    "RequestError",
    "format_truncated_list",
    "from_status",
    "to_status",
    "truncate_utf8",
]

_DOMAIN = "interlock"
_DETAILS_TRAILER = "grpc-status-details-bin"
# A status travels in HTTP/2 trailers, and gRPC drops those that are over 8 KiB once escaped.
_MAX_MESSAGE_BYTES = 900
_MAX_METADATA_VALUE_BYTES = 800

_REASONS_BY_STATUS_CODE = {
    grpc.StatusCode.UNAVAILABLE: Reason.UNAVAILABLE,
    grpc.StatusCode.CANCELLED: Reason.UNAVAILABLE,  # The server stopped during the call.
    grpc.StatusCode.DEADLINE_EXCEEDED: Reason.TIMED_OUT,
    grpc.StatusCode.RESOURCE_EXHAUSTED: Reason.LIMIT_EXCEEDED,
    grpc.StatusCode.UNAUTHENTICATED: Reason.UNAUTHENTICATED,
    grpc.StatusCode.INVALID_ARGUMENT: Reason.INVALID_REQUEST,
}


class InterlockError(Exception):
    """A failed call.

    `reason` is a stable code to branch on, such as "NO_MATCH". `message` gives the cause and the next step,
    and `metadata` has the details as strings.
    """

    def __init__(self, reason: str, message: str, metadata: Mapping[str, str] | None = None) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message
        self.metadata = dict(metadata or {})

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"

    def has_reason(self, *reasons: Reason.ValueType) -> bool:
        """Returns whether `reason` is one of `reasons`."""
        return any(self.reason == Reason.Name(reason) for reason in reasons)


class RequestError(InterlockError):
    """An InterlockError built from a `Reason`. Truncates `message` and `metadata` to fit gRPC trailers."""

    def __init__(self, reason: Reason.ValueType, message: str, /, **metadata: object) -> None:
        truncated_metadata = {
            key: truncate_utf8(str(value), _MAX_METADATA_VALUE_BYTES) for key, value in metadata.items()
        }
        super().__init__(Reason.Name(reason), truncate_utf8(message, _MAX_MESSAGE_BYTES), truncated_metadata)


def truncate_utf8(text: str, max_bytes: int) -> str:
    """Returns `text` truncated to `max_bytes` bytes of UTF-8, ending in an ellipsis if it was longer."""
    data = text[: max_bytes + 1].encode(errors="replace")
    return data.decode() if len(data) <= max_bytes else data[: max_bytes - 3].decode(errors="ignore") + "…"


def format_truncated_list(names: Sequence[str], max_count: int = 5) -> str:
    """Joins at most `max_count` of `names` for a message, as in "a, b and 3 more"."""
    listed = ", ".join(names[:max_count])
    return listed if len(names) <= max_count else f"{listed} and {len(names) - max_count:,} more"


def to_status(error: InterlockError) -> tuple[grpc.StatusCode, str, tuple[tuple[str, bytes]]]:
    """Returns the gRPC status code, message and trailers that encode `error`."""
    from google.rpc import error_details_pb2, status_pb2  # Lazy, to keep the CLI's start-up fast.

    reasons = Reason.DESCRIPTOR.values_by_name
    options: Any = reasons.get(error.reason, reasons["INTERNAL"]).GetOptions()
    code = grpc.StatusCode[options.Extensions[errors_pb2.status]]
    status = status_pb2.Status(code=code.value[0], message=error.message)
    info = error_details_pb2.ErrorInfo(reason=error.reason, domain=_DOMAIN, metadata=error.metadata)
    status.details.add().Pack(info)
    return code, error.message, ((_DETAILS_TRAILER, status.SerializeToString()),)


def from_status(rpc_error: Any) -> InterlockError:
    """Decodes the error in `rpc_error`.

    If it has no Interlock details, the status code determines the reason.
    """
    from google.rpc import error_details_pb2, status_pb2

    message = rpc_error.details() or ""
    info = error_details_pb2.ErrorInfo()
    for key, value in rpc_error.trailing_metadata() or ():
        with suppress(DecodeError):  # An outside executor may send anything.
            details = status_pb2.Status.FromString(value).details if key == _DETAILS_TRAILER else ()
            if any(item.Unpack(info) for item in details) and info.domain == _DOMAIN:
                return InterlockError(info.reason, message, info.metadata)
    reason = _REASONS_BY_STATUS_CODE.get(rpc_error.code(), Reason.INTERNAL)
    if reason == Reason.UNAVAILABLE:
        return RequestError(reason, "The server can't be reached. Check that `interlock serve` is running.")
    if reason == Reason.LIMIT_EXCEEDED:
        return RequestError(
            reason, "The request is over the server's limit request_bytes.", limit="request_bytes"
        )
    return RequestError(reason, message)
