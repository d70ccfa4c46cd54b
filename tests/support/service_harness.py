"""Runs selected services in the test's event loop, for tests of the calls between them."""

import asyncio
import importlib
import time

from interlock.rpc.server import GrpcServer
from interlock.v1.identity_pb2 import Identity
from interlock_common.auth.tokens import TokenAuthority, parse_role
from interlock_common.config.settings import Settings
from interlock_host.rpc.local_channel import InProcessChannel
from interlock_host.topology import Topology
from support.postgres import get_default_database


class ServiceHarness:
    """An async context manager. A service that is not started is unavailable, and a test may replace it."""

    def __init__(self, home, *services, **settings):
        settings.setdefault("database", get_default_database(home))
        self.tokens = TokenAuthority(home)
        self.tokens.add_revocations([])
        self._topology = Topology(home, Settings(**settings), self.tokens, None)
        self.contexts = self._topology.contexts
        self._services = services

    async def __aenter__(self):
        await self._topology.join_cluster("", "")  # The harness has no address until `start_listening`.
        await self.start(*self._services)
        return self

    async def __aexit__(self, *_error):
        await self.stop(*reversed(self.contexts))
        await self._topology.host.exit_stack.aclose()

    async def start(self, *services):
        for name in services:
            module = importlib.import_module(f"interlock_{name.replace('-', '_')}.service")
            await module.start(self.contexts[name])

    async def stop(self, *services):
        for name in services:
            await self.contexts[name].exit_stack.aclose()

    async def restart(self, *services):
        await self.stop(*services)
        await self.start(*services)

    def get_channel(self, service, name, role, **scope):
        """Returns a stub channel to `service` that calls as the identity `name` with `role`."""
        caller = Identity(name=name, role=parse_role(role), **scope)
        return InProcessChannel(self.contexts[service].servicers, lambda: caller).stub_channel

    async def start_listening(self, address="127.0.0.1:0"):
        """Serves the services on `address` until the first one stops, and returns the bound address."""
        server = GrpcServer(self._topology.contracts, self._topology.get_channel, 2**26)
        self.contexts[self._services[0]].exit_stack.push_async_callback(server.drain_calls, 1)
        return await server.start_listening(address)


async def wait_until_async(condition, timeout=60):
    """Polls the coroutine function `condition` and returns its first true value.

    Fails after `timeout` seconds.
    """
    deadline = time.monotonic() + timeout
    while not (result := await condition()):
        assert time.monotonic() < deadline, f"Still {result!r} after {timeout} s"
        await asyncio.sleep(0.01)
    return result
