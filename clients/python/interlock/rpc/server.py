"""Serves a Channel over gRPC, and converts exceptions to gRPC statuses."""

import asyncio
import logging
import os
import traceback
from collections.abc import AsyncGenerator, Callable, Iterable
from typing import Any, NoReturn

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.descriptor_pb2 import MethodOptions
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from interlock.background_tasks import BackgroundTasks
from interlock.errors import InterlockError, Reason, RequestError, to_status
from interlock.rpc.channel import Channel, find_method, open_stream
from interlock.rpc.server_tls import ServerCertificate, require_tls
from interlock.traceparent import apply_traceparent_header

log = logging.getLogger("interlock")
_MAX_QUEUED_CALLS = 100_000
RpcContext = grpc.aio.ServicerContext[Any, Any]


def to_public_error(error: Exception) -> InterlockError:
    """Converts `error` to an error that a caller may see, and logs the traceback of an unexpected one.

    The text of an unexpected exception can contain file content, so it is neither returned nor logged.
    """
    if isinstance(error, InterlockError):
        return error
    if isinstance(error, OSError) and error.errno:
        return RequestError(Reason.STORAGE_FAILED, f"A system call failed: {os.strerror(error.errno)}.")
    frames = traceback.extract_tb(error.__traceback__)
    locations = " > ".join(f"{os.path.basename(frame.filename)}:{frame.lineno}" for frame in frames)
    log.error("%s at %s", type(error).__name__, locations, extra={"reason": "INTERNAL"})
    return RequestError(
        Reason.INTERNAL, f"An unexpected {type(error).__name__}. The server's log has the traceback."
    )


class RequestDispatcher:
    """Passes each gRPC or HTTP call to `get_channel(bearer_token)`, and tracks mutations for shutdown."""

    def __init__(self, get_channel: Callable[[str], Channel]) -> None:
        self._get_channel = get_channel
        self._mutations = BackgroundTasks()
        self._draining = False

    async def call(self, path: str, request: Message, authorization: str) -> Any:
        """Makes a unary call. `authorization` is the value of the request's header."""
        pending_call = self._open_channel(authorization).call(path, request)
        if is_read_only(find_method(path)):
            return await pending_call
        # A caller that disconnects must not leave a mutation half recorded.
        return await asyncio.shield(self._mutations.start(pending_call))

    def stream(self, path: str, request: Message, authorization: str) -> AsyncGenerator[Any, None]:
        """Makes a server-streaming call. `authorization` is the value of the request's header."""
        return self._open_channel(authorization).stream(path, request)

    async def drain_calls(self, seconds: float) -> None:
        """Rejects new calls, and waits up to `seconds` for running mutations."""
        self._draining = True
        await self._mutations.wait(seconds)

    def _open_channel(self, authorization: str) -> Channel:
        if self._draining:
            raise RequestError(Reason.UNAVAILABLE, "The server is stopping. Try again shortly.")
        scheme, _, token = authorization.partition(" ")
        return self._get_channel(token.strip() if scheme.lower() == "bearer" else "")


def is_read_only(method: MethodDescriptor) -> bool:
    """Whether the proto declares `method` as NO_SIDE_EFFECTS."""
    return bool(method.GetOptions().idempotency_level == MethodOptions.NO_SIDE_EFFECTS)


class GrpcServer:
    """A gRPC server that passes each call to `get_channel(bearer_token)`.

    Calls beyond `calls_per_connection` queue in their own client, so they don't delay other callers.
    """

    def __init__(
        self,
        services: Iterable[ServiceDescriptor],
        get_channel: Callable[[str], Channel],
        message_bytes: int,
        calls_per_connection: int | None = None,
    ) -> None:
        self.dispatcher = RequestDispatcher(get_channel)
        options = [
            ("grpc.so_reuseport", 0),  # Otherwise a second server silently shares the port.
            ("grpc.max_receive_message_length", message_bytes),
            ("grpc.http2.min_ping_interval_without_data_ms", 500),
            (
                "grpc.max_concurrent_streams",
                min(calls_per_connection or _MAX_QUEUED_CALLS, _MAX_QUEUED_CALLS),
            ),
            # Above these limits gRPC cancels random calls, so a flood could cancel a reviewer's.
            ("grpc.server.max_pending_requests", _MAX_QUEUED_CALLS),
            ("grpc.server.max_pending_requests_hard_limit", _MAX_QUEUED_CALLS),
        ]
        self.grpc = grpc.aio.server(options=options)
        for service in services:
            handlers = {method.name: self._make_handler(method) for method in service.methods}
            # Generic handlers: with registered methods, gRPC iterates over one task a method for each call.
            self.grpc.add_generic_rpc_handlers(
                [grpc.method_handlers_generic_handler(service.full_name, handlers)]
            )

    async def start_listening(self, address: str, certificate: ServerCertificate | None = None) -> str:
        """Starts serving on `address`, and returns it with the port that was bound."""
        require_tls(address, certificate)
        try:
            if certificate:
                port = self.grpc.add_secure_port(address, certificate.make_grpc_credentials())
            else:
                port = self.grpc.add_insecure_port(address)
        except RuntimeError:
            raise RequestError(
                Reason.IN_USE, f"Can't listen on {address}. Is another server using it?"
            ) from None
        await self.grpc.start()
        return f"{address.rpartition(':')[0]}:{port}"

    async def drain_calls(self, seconds: float) -> None:
        """Rejects new calls, waits up to `seconds` for running mutations, and stops."""
        await self.dispatcher.drain_calls(seconds)
        await self.grpc.stop(grace=0.1)

    def _make_handler(self, method: MethodDescriptor) -> "grpc.RpcMethodHandler[Any, Any]":
        path = f"/{method.containing_service.full_name}/{method.name}"

        async def handle_unary(request: Message, context: RpcContext) -> Any:
            try:
                apply_traceparent_header(request, _get_header(context, "traceparent"))
                return await self.dispatcher.call(path, request, _get_header(context, "authorization"))
            except Exception as error:
                await _abort_call(context, error)

        async def handle_stream(request: Message, context: RpcContext) -> None:
            try:
                async with open_stream(
                    self.dispatcher.stream(path, request, _get_header(context, "authorization"))
                ) as responses:
                    async for response in responses:
                        await context.write(response)
            except grpc.aio.InternalError:  # The caller disconnected during a write. gRPC would log it.
                raise asyncio.CancelledError from None
            except Exception as error:
                await _abort_call(context, error)

        codecs = (
            GetMessageClass(method.input_type).FromString,
            GetMessageClass(method.output_type).SerializeToString,
        )
        if method.server_streaming:
            return grpc.unary_stream_rpc_method_handler(handle_stream, *codecs)
        return grpc.unary_unary_rpc_method_handler(handle_unary, *codecs)


def _get_header(context: RpcContext, name: str) -> str:
    headers: Any = context.invocation_metadata() or ()
    return str(dict(headers).get(name, ""))


async def _abort_call(context: RpcContext, error: Exception) -> NoReturn:
    await context.abort(*to_status(to_public_error(error)))
