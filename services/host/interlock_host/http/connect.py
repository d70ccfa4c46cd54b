"""Every public RPC over Connect and gRPC-Web, derived from the descriptors."""

import json
from collections.abc import Iterable
from http import HTTPStatus
from typing import Any

from connectrpc.compat import google_protobuf_binary_codec
from connectrpc.method import IdempotencyLevel, MethodInfo, StreamType
from connectrpc.server import ConnectASGIApplication, Endpoint
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.json_format import MessageToDict, Parse
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from interlock.errors import Reason, RequestError
from interlock.rpc.server import RequestDispatcher, is_read_only
from interlock.traceparent import apply_traceparent_header
from interlock.v1.identity_pb2 import ROLE_SERVICE, Role
from interlock_common.auth.acl import ALLOWED_CALLERS
from interlock_common.auth.tokens import get_role_name
from interlock_host.http.asgi import App, Receive, Scope, Send, get_header
from interlock_host.http.errors import ErrorInterceptor, send_error

_PUBLIC_ROLES = {get_role_name(role) for role in Role.values() if role != ROLE_SERVICE}
_GRPC_WEB_CONTENT_TYPES = ("application/grpc-web+proto", "application/grpc-web+json", "application/grpc-web")
_UNARY_CONTENT_TYPES = ("application/json", "application/proto", *_GRPC_WEB_CONTENT_TYPES)
_STREAMING_CONTENT_TYPES = ("application/connect+json", "application/connect+proto", *_GRPC_WEB_CONTENT_TYPES)


def build_rpc_routes(
    contracts: Iterable[ServiceDescriptor], dispatcher: RequestDispatcher, max_request_bytes: int
) -> dict[str, App]:
    """Maps the path of each RPC that a non-service role may call to its ASGI application."""
    max_body_bytes = max_request_bytes * 4 // 3 + 2**16  # In JSON, bytes are base64.
    return {
        path: _RpcApp(path, method, dispatcher, max_body_bytes)
        for contract in contracts
        for method in contract.methods
        if _PUBLIC_ROLES.intersection(ALLOWED_CALLERS.get(path := f"/{contract.full_name}/{method.name}", ()))
    }


class _JsonCodec:
    """A connectrpc codec that accepts a BOM or an empty body, and rejects unknown fields."""

    def name(self) -> str:
        return "json"

    def encode(self, message: Message) -> bytes:
        return json.dumps(MessageToDict(message), ensure_ascii=False, separators=(",", ":")).encode()

    def decode(self, data: bytes | bytearray, message_class: type[Message]) -> Message:
        # A misspelled `validateOnly` must be an error, or the change would be applied.
        return Parse(data.decode("utf-8-sig").strip() or "{}", message_class())


class _RpcApp(ConnectASGIApplication[None]):
    """The ASGI application of one RPC."""

    def __init__(
        self, path: str, method: MethodDescriptor, dispatcher: RequestDispatcher, max_body_bytes: int
    ) -> None:
        self._path = path
        self._content_types = _STREAMING_CONTENT_TYPES if method.server_streaming else _UNARY_CONTENT_TYPES
        dispatch: Any = dispatcher.stream if method.server_streaming else dispatcher.call
        endpoint: Any = Endpoint.server_stream if method.server_streaming else Endpoint.unary

        def handle_request(request: Message, context: Any) -> Any:
            apply_traceparent_header(request, context.request_headers.get("traceparent"))
            return dispatch(path, request, context.request_headers.get("authorization", ""))

        super().__init__(
            service=None,
            endpoints=lambda _: {path: endpoint(method=_describe_method(method), function=handle_request)},
            interceptors=[ErrorInterceptor()],
            read_max_bytes=max_body_bytes,
            compressions=(),
            codecs=[_JsonCodec(), google_protobuf_binary_codec()],
        )

    @property
    def path(self) -> str:
        return self._path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        content_type = get_header(scope, b"content-type").partition(";")[0].strip().lower()
        if scope["method"] == "POST" and content_type not in self._content_types:
            message = f"Set Content-Type to one of {', '.join(self._content_types)}."
            await send_error(
                send, HTTPStatus.UNSUPPORTED_MEDIA_TYPE, RequestError(Reason.INVALID_REQUEST, message)
            )
        else:
            await super().__call__(scope, receive, send)


def _describe_method(method: MethodDescriptor) -> MethodInfo[Any, Any]:
    level = IdempotencyLevel.NO_SIDE_EFFECTS if is_read_only(method) else IdempotencyLevel.UNKNOWN
    return MethodInfo(
        name=method.name,
        service_name=method.containing_service.full_name,
        input=GetMessageClass(method.input_type),
        output=GetMessageClass(method.output_type),
        idempotency_level=level,
        stream_type=StreamType.SERVER_STREAM if method.server_streaming else StreamType.UNARY,
    )
