"""Resolves a registry entry's route to a channel to its executor."""

from interlock.errors import Reason, RequestError
from interlock.rpc.addresses import is_loopback
from interlock.rpc.channel import Channel
from interlock.rpc.connection import AsyncConnection
from interlock.v1.registry_pb2 import Route
from interlock_common.config.types import validate_address
from interlock_common.rpc.connection_pool import ConnectionPool
from interlock_common.service.context import ServiceContext

_MAX_SECRET_LENGTH = 1024


class ExecutorChannels:
    """Caches the channels to built-in and outside executors until the service stops."""

    def __init__(self, context: ServiceContext) -> None:
        self._context = context
        self._service_channels: dict[tuple[str, str], Channel] = {}
        self._connections = ConnectionPool(self._open_connection)
        context.exit_stack.push_async_callback(self._connections.close)

    def get_channel(self, route: Route) -> Channel:
        """Returns the channel for `route`. Raises INVALID_REQUEST if the route is invalid."""
        if route.service:
            if (key := (route.service, route.machine)) not in self._service_channels:
                self._service_channels[key] = self._context.get_channel(*key)
            return self._service_channels[key]
        secret = route.secret
        if not (secret.isascii() and secret.isprintable() and len(secret) <= _MAX_SECRET_LENGTH):
            message = f"route.secret must be at most {_MAX_SECRET_LENGTH} printable ASCII characters."
            raise RequestError(Reason.INVALID_REQUEST, message)
        try:
            validate_address(route.address)
        except ValueError as error:
            raise RequestError(Reason.INVALID_REQUEST, f"route.address: {error}.") from None
        if not (is_loopback(route.address) or self._context.settings.tls.trust):
            message = "route.address must be a loopback address, since this server has no TLS settings."
            raise RequestError(Reason.INVALID_REQUEST, message)
        return self._connections.get_channel(route.address, secret)

    def _open_connection(self, address: str) -> AsyncConnection:
        ca = "" if is_loopback(address) else self._context.settings.tls.trust
        return AsyncConnection(lambda: address, ca=ca, is_third_party=True)
