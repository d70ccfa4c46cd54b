"""Renews an executor's registration periodically."""

import asyncio
from typing import NoReturn

from interlock.errors import InterlockError, Reason
from interlock.executor.base import Executor
from interlock.rpc.channel import Channel
from interlock.rpc.retry import RETRY_INTERVAL_SECONDS
from interlock.rpc.server import log
from interlock.v1.registry_pb2 import RegisterRequest, Route
from interlock.v1.registry_pb2_grpc import RegistryServiceStub

_REGISTER_TIMEOUT_SECONDS = 30


class Heartbeat:
    """Registers `executor` at `route` with `registry`, at the interval that the registry requests."""

    def __init__(self, executor: Executor, route: Route, registry: Channel, machine_name: str = "") -> None:
        self._registry = RegistryServiceStub(registry.stub_channel)
        self._request = RegisterRequest(
            family=executor.family,
            version=executor.version,
            kinds=executor.kinds,
            route=route,
            machine_name=machine_name,
        )
        self._delay_seconds = 0.0
        self._last_tls_error = ""

    async def register_once(self) -> None:
        """Sends one registration. A transient error only schedules a retry; any other error is raised."""
        try:
            response = await self._registry.Register(self._request, timeout=_REGISTER_TIMEOUT_SECONDS)
            self._delay_seconds = response.heartbeat.ToTimedelta().total_seconds()
        except InterlockError as error:
            is_unavailable = error.has_reason(Reason.UNAVAILABLE, Reason.TIMED_OUT, Reason.STORAGE_FAILED)
            if not (is_unavailable or "retry_after" in error.metadata):
                raise
            if (cause := error.metadata.get("tls", "")) not in ("", self._last_tls_error):
                log.warning("%s", error.message)
                self._last_tls_error = cause
            self._delay_seconds = float(error.metadata.get("retry_after", RETRY_INTERVAL_SECONDS))

    async def register_forever(self) -> NoReturn:
        """Registers repeatedly, until it is cancelled or the registry rejects the registration."""
        while True:
            await asyncio.sleep(self._delay_seconds)
            await self.register_once()
