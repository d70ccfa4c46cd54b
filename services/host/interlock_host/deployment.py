"""The behaviour that depends on how the services are deployed, with its single-process implementation.

`cluster.deployments` overrides it for several processes. `Topology` chooses the class once, at start-up.
"""

from collections.abc import Collection, Mapping
from contextlib import AsyncExitStack

from interlock.rpc.channel import Channel, find_method
from interlock_common.service.context import ServiceContext
from interlock_host.notifier import NotificationStore
from interlock_host.ports import get_address_path, write_address_file
from interlock_host.rpc.dispatcher import Caller
from interlock_host.rpc.local_channel import InProcessChannel
from interlock_host.service_table import OWNERS

_MAX_UNARY_CALLS = 256  # For each connection, in addition to its streams.


class Deployment:
    """All services in one process, on SQLite. `contexts` holds this process's services by name."""

    is_team = False

    def __init__(self, host: ServiceContext, contexts: Mapping[str, ServiceContext]) -> None:
        self._host = host
        self._contexts = contexts
        self.owners = dict(OWNERS)  # The name of the service that implements each gRPC service.
        self.max_calls_per_connection: int | None = host.settings.limits.streams + _MAX_UNARY_CALLS

    def list_exclusive_services(self) -> Collection[str]:
        """Returns this process's services that no other process of the home may run."""
        return self._contexts

    async def join_cluster(self, address: str) -> None:
        """Advertises `address` to the other machines, if there can be any, until the host stops."""

    def publish_address(self, service: str, exit_stack: AsyncExitStack) -> None:
        """Publishes the address of `service` in the home until `exit_stack` unwinds."""
        write_address_file(exit_stack, get_address_path(self._host.home, service), address=self._host.address)

    def open_notification_store(self) -> NotificationStore:
        """Returns the store that decides which process notifies the reviewer of an action."""
        return NotificationStore()

    def route_call(self, caller: Caller, path: str) -> Channel:
        """Returns the channel for a call of the RPC at `path`, which can belong to any service."""
        return self.get_channel(caller, self.owners[find_method(path).containing_service], "")

    def get_channel(self, caller: Caller, service: str, machine: str) -> Channel:
        """Returns the channel to `service` on `machine`, or on any machine if `machine` is empty."""
        return InProcessChannel(self._contexts[service].servicers, caller.get_current_identity)

    def get_internal_channel(self, caller: Caller, service: str, machine: str) -> Channel:
        """Like `get_channel`, for a `caller` that is a built-in service. See `ChannelFactory`."""
        return self.get_channel(caller, service, machine)
