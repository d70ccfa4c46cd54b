"""The HTTP port. It is bound at start-up, and its application is imported on the first connection.

The application's libraries take as long to import as all the services, and many servers never need them.
"""

import asyncio
import importlib
import socket
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from google.protobuf.descriptor import ServiceDescriptor

from interlock.errors import Reason, RequestError
from interlock.rpc.server import RequestDispatcher, to_public_error
from interlock.rpc.server_tls import ServerCertificate
from interlock_common.concurrency import run_in_thread, stop_task
from interlock_common.config.settings import Settings
from interlock_host.admin.tls import get_local_address


class WebPort:
    """The listening socket and the configuration of the HTTP server."""

    def __init__(
        self,
        home: Path,
        settings: Settings,
        contracts: Sequence[ServiceDescriptor],
        dispatcher: RequestDispatcher,
        is_ready: Callable[[], bool],
    ) -> None:
        self.home = home
        self.settings = settings
        self.contracts = contracts
        self.dispatcher = dispatcher
        self.is_ready = is_ready
        self.certificate: ServerCertificate | None = None
        self._server_task: asyncio.Task[None] | None = None

    def start_listening(self, address: str, certificate: ServerCertificate | None = None) -> str:
        """Starts serving on `address`, and returns the URL with the port that was bound."""
        self.certificate = certificate
        host, _, port = address.rpartition(":")
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            listener = socket.create_server((host.strip("[]"), int(port)), family=family, backlog=2048)
        except OSError:
            raise RequestError(
                Reason.IN_USE, f"Can't listen on {address}. Is another server using it?"
            ) from None
        self._server_task = asyncio.create_task(self._serve_listener(listener))
        local_endpoint = get_local_address(f"{host}:{listener.getsockname()[1]}", self.settings.tls)
        return f"https://{local_endpoint}" if certificate else f"http://{local_endpoint}"

    async def close(self) -> None:
        """Stops serving and ends the open calls. Idempotent."""
        if self._server_task:
            await stop_task(self._server_task)

    async def _serve_listener(self, listener: socket.socket) -> None:
        with closing(listener):
            await _wait_for_connection(listener)
            try:
                app_module = await run_in_thread(importlib.import_module, "interlock_host.http.app")
                await app_module.serve_http(self, listener)
            except Exception as error:
                to_public_error(error)  # Logs it. The port then closes, so that callers don't hang.


async def _wait_for_connection(listener: socket.socket) -> None:
    loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(listener.fileno(), is_readable.set)
    try:
        await is_readable.wait()
    finally:
        loop.remove_reader(listener.fileno())
