"""Deployments of several processes: those that share one home, and a team."""

from collections.abc import Collection, Mapping
from contextlib import AsyncExitStack
from functools import partial

from interlock.errors import InterlockError, Reason, RequestError
from interlock.home import read_address
from interlock.rpc.channel import Channel, find_method
from interlock.rpc.connection import AsyncConnection
from interlock_common.rpc.connection_pool import ConnectionPool
from interlock_common.service.context import ServiceContext
from interlock_host.cluster.membership import Membership
from interlock_host.cluster.notification_store import TeamNotificationStore
from interlock_host.cluster.relay import RELAY_SERVICE, RelayChannel, RelayServicer
from interlock_host.cluster.router import TeamRouter
from interlock_host.cluster.workspace_locator import WorkspaceLocator
from interlock_host.deployment import Deployment
from interlock_host.notifier import NotificationStore
from interlock_host.ports import get_address_path
from interlock_host.rpc.dispatcher import CallDispatcher, Caller
from interlock_host.service_table import PER_MACHINE


class SplitDeployment(Deployment):
    """Several processes that find each other by the address files in their home, and relay calls."""

    def __init__(
        self, host: ServiceContext, contexts: Mapping[str, ServiceContext], machine: str = ""
    ) -> None:
        super().__init__(host, {**contexts, host.name: host})
        self._services = list(contexts)
        self._machine = machine
        self.max_calls_per_connection = None  # A relay's connection carries the streams of all its callers.
        ca = host.settings.tls.trust
        self._connections = ConnectionPool(lambda addresses: AsyncConnection(lambda: addresses, ca=ca))
        host.exit_stack.push_async_callback(self._connections.close)
        host.servicers[RELAY_SERVICE.full_name] = RelayServicer(machine, self._get_local_channel)
        self.owners[RELAY_SERVICE] = host.name

    def list_exclusive_services(self) -> Collection[str]:
        return self._services

    def get_channel(self, caller: Caller, service: str, machine: str) -> Channel:
        if service in self._contexts and machine in ("", self._machine):
            return super().get_channel(caller, service, machine)
        return RelayChannel(
            service,
            machine,
            caller.get_token,
            partial(self._find_addresses, service, machine),
            self._connect_relay,
            partial(self._make_unavailable_error, service, machine),
        )

    def _connect_relay(self, addresses: str) -> Channel:
        return self._connections.get_channel(addresses, self._host.tokens.get_service_token(self._host.name))

    def _get_local_channel(self, service: str, token: str) -> Channel | None:
        """Returns the channel for a call that was relayed here, or None if `service` runs elsewhere."""
        if service not in self._services:
            return None
        authenticate = partial(Caller.from_token, self._host.tokens, token)
        return CallDispatcher(authenticate, lambda caller, _path: self.get_channel(caller, service, ""))

    async def _find_addresses(self, service: str, machine: str, refresh: bool) -> list[str]:
        try:
            return [read_address(get_address_path(self._host.home, service))]
        except InterlockError:
            return []

    def _make_unavailable_error(
        self, service: str, machine: str, cause: InterlockError | None
    ) -> InterlockError:
        message = f"The {service} service is unavailable. {_describe_cause(service, cause)}"
        return RequestError(Reason.UNAVAILABLE, message, **(cause.metadata if cause else {}))


class TeamDeployment(SplitDeployment):
    """Processes on any number of machines, which find each other by the members table in PostgreSQL."""

    is_team = True

    def __init__(self, host: ServiceContext, contexts: Mapping[str, ServiceContext]) -> None:
        super().__init__(host, contexts, host.machine_id)
        self._members = Membership(host, contexts)
        self._locator = WorkspaceLocator(host, self._members)

    def list_exclusive_services(self) -> Collection[str]:
        return [service for service in self._services if service in PER_MACHINE]

    async def join_cluster(self, address: str) -> None:
        await self._members.join_team(address)

    def publish_address(self, service: str, exit_stack: AsyncExitStack) -> None:
        """Does nothing: the members table has the address."""

    def open_notification_store(self) -> NotificationStore:
        return TeamNotificationStore(self._members.database, self._host.settings)

    def route_call(self, caller: Caller, path: str) -> Channel:
        if find_method(path).containing_service == RELAY_SERVICE:
            return super().route_call(caller, path)
        return self._make_router(caller)

    def get_internal_channel(self, caller: Caller, service: str, machine: str) -> Channel:
        if service in PER_MACHINE and not machine:
            if caller.identity.name not in PER_MACHINE:
                return self._make_router(caller)
            machine = self._machine
        return self.get_channel(caller, service, machine)

    def _make_router(self, caller: Caller) -> Channel:
        return TeamRouter(self._machine, self._locator, partial(self.get_channel, caller), caller.identity)

    async def _find_addresses(self, service: str, machine: str, refresh: bool) -> list[str]:
        return await self._members.list_addresses(service, machine, refresh)

    def _make_unavailable_error(
        self, service: str, machine: str, cause: InterlockError | None
    ) -> InterlockError:
        if not machine:
            return super()._make_unavailable_error(service, machine, cause)
        name = self._members.get_machine_name(machine)
        message = f"The {service} service on the machine {name} is unavailable."
        return RequestError(Reason.UNAVAILABLE, f"{message} {_describe_cause(service, cause)}", machine=name)


def _describe_cause(service: str, cause: InterlockError | None) -> str:
    return cause.message if cause else f"It is not running. Start it with `interlock serve --only {service}`."
