"""Creates the contexts of a process's services, and the channels between them."""

from collections.abc import Collection
from datetime import timedelta
from functools import partial
from pathlib import Path

from google.protobuf.descriptor import ServiceDescriptor

from interlock.errors import Reason, RequestError
from interlock.rpc.channel import Channel
from interlock.v1.identity_pb2 import ROLE_SERVICE, Identity
from interlock_common.auth.tokens import TokenAuthority
from interlock_common.config.settings import Settings
from interlock_common.database import is_postgres
from interlock_common.service.context import ServiceContext
from interlock_host.deployment import Deployment
from interlock_host.rpc.dispatcher import CallDispatcher, Caller
from interlock_host.rpc.rate_limit import RateLimiters
from interlock_host.service_table import SERVICES

_INTERNAL_TOKEN_LIFETIME = timedelta(days=3650)  # Such a token never leaves the services.


class Topology:
    """The services of one process, which are those in `only` or else all, and its `Deployment`."""

    def __init__(
        self, home: Path, settings: Settings, tokens: TokenAuthority, only: Collection[str] | None
    ) -> None:
        def create_context(name: str) -> ServiceContext:
            get_channel = partial(self._get_internal_channel, name)
            return ServiceContext(name, home, settings, tokens, get_channel, self._get_channel_as)

        self.host = create_context("host")  # Owns the resources of the process that belong to no service.
        self.contexts = {name: create_context(name) for name in SERVICES if not only or name in only}
        self._tokens = tokens
        self._rate_limiters = RateLimiters(settings.limits)
        self.deployment = self._create_deployment()

    @property
    def contracts(self) -> list[ServiceDescriptor]:
        """The gRPC services that this process implements or relays."""
        return list(self.deployment.owners)

    async def join_cluster(self, address: str, advertised_address: str) -> None:
        """Gives `address` to the local services, and `advertised_address` to a team's other processes."""
        for context in (self.host, *self.contexts.values()):
            context.address = address
        await self.deployment.join_cluster(advertised_address)

    def get_channel(self, token: str) -> Channel:
        """Returns the channel for external calls with `token`. Every process accepts every RPC."""
        authenticate = partial(Caller.from_token, self._tokens, token)
        return CallDispatcher(authenticate, self.deployment.route_call, self._rate_limiters)

    def _create_deployment(self) -> Deployment:
        is_team = is_postgres(self.host.settings.database)
        if not is_team and len(self.contexts) == len(SERVICES):
            return Deployment(self.host, self.contexts)
        # Deferred: a single process needs nothing from the cluster package.
        from interlock_host.cluster.deployments import SplitDeployment, TeamDeployment

        return (TeamDeployment if is_team else SplitDeployment)(self.host, self.contexts)

    def _get_channel_as(self, identity: Identity) -> Channel:
        """Each relayed call gets a new token, so that an earlier revocation of the name can't affect it."""
        caller = Caller(identity, partial(self._tokens.issue_token, identity, _INTERNAL_TOKEN_LIFETIME))
        return CallDispatcher(lambda: caller, self.deployment.route_call)

    def _get_internal_channel(self, caller_name: str, service: str, machine: str = "") -> Channel:
        if service not in SERVICES:
            raise RequestError(Reason.INVALID_REQUEST, "route.service is not the name of a built-in service.")
        identity = Identity(name=caller_name, role=ROLE_SERVICE)
        caller = Caller(identity, partial(self._tokens.get_service_token, caller_name))
        return self.deployment.get_internal_channel(caller, service, machine)
