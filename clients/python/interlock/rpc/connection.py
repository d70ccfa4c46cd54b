"""gRPC connections, blocking and asynchronous, behind one interface."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import grpc
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from interlock.errors import Reason, RequestError, from_status
from interlock.rpc.addresses import split_addresses
from interlock.rpc.channel import Channel, find_method
from interlock.rpc.tls import explain_handshake_failure, find_ca, load_root_certificates

_PING_TIMEOUT_MS = 5000
_OPTIONS = [
    ("grpc.enable_http_proxy", 0),  # A proxy in the environment must not see tokens.
    ("grpc.enable_retries", 0),  # With retries, a call that races a shutdown can hang forever.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.min_reconnect_backoff_ms", _PING_TIMEOUT_MS),  # Despite its name, how long connecting may take.
    ("grpc.max_receive_message_length", -1),
    ("grpc.use_local_subchannel_pool", 1),  # Otherwise clients share their reconnect backoff.
]
# gRPC's own threads answer pings, so a server whose Python is busy still does.
_KEEPALIVE_OPTIONS = [
    ("grpc.keepalive_time_ms", 2000),
    ("grpc.keepalive_timeout_ms", _PING_TIMEOUT_MS),
    ("grpc.http2.ping_timeout_ms", _PING_TIMEOUT_MS),
    ("grpc.http2.max_pings_without_data", 0),  # Otherwise pings stop during an idle stream.
]
_THIRD_PARTY_KEEPALIVE_OPTIONS = [("grpc.keepalive_time_ms", 30_000)]


class _Endpoint(NamedTuple):
    """The key of a gRPC channel."""

    address: str
    root_certificates: bytes | None  # None without TLS. A renewed CA gives a different endpoint.


class Connection(ABC):
    """A connection with failover between the comma-separated addresses that `find_address` returns.

    It uses one address until that is unavailable. It then calls `find_address` again, since a restart can
    change the result, and uses the next address. `is_third_party` lowers the ping rate, because another gRPC
    server may disconnect a client that pings often. For `ca`, see `interlock.rpc.tls`. It defaults to
    `find_ca`.
    """

    _grpc: Any

    def __init__(
        self, find_address: Callable[[], str], *, ca: str | None = None, is_third_party: bool = False
    ) -> None:
        self.address_count = 1  # From the last call of `find_address`.
        self._find_address = find_address
        self._options = _OPTIONS + (_THIRD_PARTY_KEEPALIVE_OPTIONS if is_third_party else _KEEPALIVE_OPTIONS)
        self._ca = ca
        self._endpoint: _Endpoint | None = None
        self._failed_address = ""
        self._channels: dict[_Endpoint, Any] = {}
        self._methods: dict[tuple[_Endpoint, str], Any] = {}
        self._closed = threading.Event()

    @abstractmethod
    async def call(self, path: str, request: Message, token: str, timeout: float | None) -> Any:
        """Makes the unary call at `path` with the bearer `token`. `timeout` is in seconds."""

    @abstractmethod
    def stream(self, path: str, request: Message, token: str) -> AsyncGenerator[Any, None]:
        """Makes the server-streaming call at `path` with the bearer `token`."""

    @abstractmethod
    async def sleep(self, seconds: float) -> None:
        """Waits between retries, blocking or suspending as this connection's calls do."""

    @abstractmethod
    async def close(self) -> None:
        """Cancels all calls. Idempotent."""

    def _choose_endpoint(self) -> _Endpoint:
        self._check_open()
        if endpoint := self._endpoint:
            return endpoint
        addresses = split_addresses(self._find_address())
        self.address_count = len(addresses)
        next_index = addresses.index(self._failed_address) + 1 if self._failed_address in addresses else 0
        address = addresses[next_index % len(addresses)]
        ca = find_ca(address) if self._ca is None else self._ca
        self._endpoint = endpoint = _Endpoint(address, load_root_certificates(address, ca))
        return endpoint

    def _open(self, endpoint: _Endpoint) -> Any:
        if endpoint.root_certificates is None:
            return self._grpc.insecure_channel(endpoint.address, self._options)
        credentials = grpc.ssl_channel_credentials(endpoint.root_certificates or None)
        return self._grpc.secure_channel(endpoint.address, credentials, self._options)

    def _start_call(
        self, endpoint: _Endpoint, path: str, request: Message, token: str, timeout: float | None = None
    ) -> Any:
        if (endpoint, path) not in self._methods:
            if endpoint not in self._channels:
                self._channels.setdefault(endpoint, self._open(endpoint))
            channel, method = self._channels[endpoint], find_method(path)
            self._methods[endpoint, path] = (
                channel.unary_stream if method.server_streaming else channel.unary_unary
            )(path, type(request).SerializeToString, GetMessageClass(method.output_type).FromString)
        metadata = (("authorization", f"Bearer {token}"),)
        return self._methods[endpoint, path](request, metadata=metadata, timeout=timeout)

    def _check_open(self) -> None:
        if self._closed.is_set():
            raise RequestError(Reason.CANCELLED, "The client is closed.") from None

    @contextmanager
    def _attempt_call(self) -> Iterator[_Endpoint]:
        """Yields the endpoint for one call, and converts gRPC errors to InterlockError."""
        endpoint = self._choose_endpoint()
        try:
            yield endpoint
        except grpc.RpcError as rpc_error:
            self._check_open()
            error = from_status(rpc_error)
            if error.has_reason(Reason.UNAVAILABLE):
                # Only the first of concurrent failures advances, or they would skip a healthy server.
                if endpoint is self._endpoint:
                    self._failed_address, self._endpoint = endpoint.address, None
                details, encrypted = rpc_error.details() or "", endpoint.root_certificates is not None
                error = explain_handshake_failure(endpoint.address, details, encrypted=encrypted) or error
            raise error from None
        except (asyncio.CancelledError, ValueError):  # What gRPC raises when its channel closes.
            self._check_open()
            raise


class AsyncConnection(Connection):
    """A connection over `grpc.aio`, for use in an event loop."""

    _grpc = grpc.aio

    async def call(self, path: str, request: Message, token: str, timeout: float | None) -> Any:
        with self._attempt_call() as endpoint:
            call = self._start_call(endpoint, path, request, token, timeout)
            try:
                # Unshielded, gRPC replaces the task's CancelledError with one that anyio doesn't recognize.
                return await asyncio.shield(call)
            finally:
                call.cancel()

    async def stream(self, path: str, request: Message, token: str) -> AsyncGenerator[Any, None]:
        with self._attempt_call() as endpoint:
            call = self._start_call(endpoint, path, request, token)
            try:
                while (response := await call.read()) is not grpc.aio.EOF:
                    yield response
            finally:
                call.cancel()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        self._closed.set()
        while self._channels:
            await self._channels.popitem()[1].close()


class BlockingConnection(Connection):
    """A connection whose coroutines block instead of suspending, so they need no event loop."""

    _grpc = grpc

    async def call(self, path: str, request: Message, token: str, timeout: float | None) -> Any:
        with self._attempt_call() as endpoint:
            return self._start_call(endpoint, path, request, token, timeout)

    async def stream(self, path: str, request: Message, token: str) -> AsyncGenerator[Any, None]:
        with self._attempt_call() as endpoint:
            call = self._start_call(endpoint, path, request, token)
            try:
                for response in call:
                    yield response
            finally:
                call.cancel()

    async def sleep(self, seconds: float) -> None:
        self._closed.wait(seconds)

    async def close(self) -> None:
        self._closed.set()
        while self._channels:
            self._channels.popitem()[1].close()


class RemoteChannel(Channel):
    """A connection used with one caller's token."""

    def __init__(self, connection: Connection, token: Callable[[], str]) -> None:
        self._connection = connection
        self._get_token = token

    async def call(self, path: str, request: Message, timeout: float | None = None) -> Any:
        return await self._connection.call(path, request, self._get_token(), timeout)

    def stream(self, path: str, request: Message) -> AsyncGenerator[Any, None]:
        return self._connection.stream(path, request, self._get_token())
