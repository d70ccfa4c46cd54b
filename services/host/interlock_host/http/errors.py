"""Gives every error on the HTTP port the code and the ErrorInfo that it would have over gRPC."""

import base64
import json
from http import HTTPStatus
from typing import Any

from connectrpc.code import Code
from connectrpc.errors import ConnectError
from google.rpc import error_details_pb2, status_pb2
from protobuf import message_to_json_value
from protobuf.wkt import FileDescriptorProto, FileDescriptorSet

from interlock.errors import InterlockError, Reason, RequestError, to_status
from interlock.rpc.server import to_public_error
from interlock_host.http.asgi import Send, send_response


def _build_error_info_class() -> Any:
    """Builds ErrorInfo in connectrpc's protobuf runtime, since it renders only such details as JSON."""
    source = error_details_pb2.DESCRIPTOR
    files = [FileDescriptorProto.from_binary(file.serialized_pb) for file in (*source.dependencies, source)]
    info = next(message for message in files[-1].message_type if message.name == "ErrorInfo")
    for field in info.field:
        field.json_name = field.name  # Embedded descriptors leave it out.
    descriptor: Any = FileDescriptorSet(file=files).to_registry().message("google.rpc.ErrorInfo")
    return descriptor.type


_ErrorInfo = _build_error_info_class()


class ErrorInterceptor:
    """A connectrpc interceptor that converts the errors of both request decoding and the call."""

    async def on_start(self, ctx: Any) -> None:
        """Required by connectrpc's interceptor protocol."""

    async def on_end(self, token: None, ctx: Any, error: Exception | None) -> None:
        """Raises `error`, if any, as a ConnectError with an ErrorInfo."""
        if error:
            raise _to_connect(
                _from_connect(error) if isinstance(error, ConnectError) else to_public_error(error)
            )


async def send_error(send: Send, status: HTTPStatus, error: InterlockError) -> None:
    """Sends `error` in Connect's JSON format, for a request that reaches no RPC."""
    connect_error = _to_connect(error)
    info: Any = connect_error.details[0]
    detail = {
        "type": info.type_name,
        "value": base64.b64encode(info.message_bytes).decode().rstrip("="),
        "debug": message_to_json_value(info.value()),
    }
    body = {"code": connect_error.code.value, "message": connect_error.message, "details": [detail]}
    await send_response(send, status, json.dumps(body).encode(), "application/json")


def _from_connect(error: ConnectError) -> InterlockError:
    match error.code:
        case Code.RESOURCE_EXHAUSTED:
            message = "The request is over the server's limit request_bytes. Split it."
            return RequestError(Reason.LIMIT_EXCEEDED, message, limit="request_bytes")
        case Code.DEADLINE_EXCEEDED:
            return RequestError(Reason.TIMED_OUT, "The call took too long.")
        case Code.CANCELED:  # A disconnected caller reads no response, so only shutdown matters.
            return RequestError(Reason.UNAVAILABLE, "The server is stopping. Try again shortly.")
        case _:
            return RequestError(Reason.INVALID_REQUEST, f"The request can't be read: {error.message}")


def _to_connect(error: InterlockError) -> ConnectError:
    code, message, [(_, status)] = to_status(error)
    details = [_ErrorInfo.from_binary(item.value) for item in status_pb2.Status.FromString(status).details]
    return ConnectError(Code[code.name.replace("CANCELLED", "CANCELED")], message, details)
