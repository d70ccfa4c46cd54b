"""Turns functions into an outside executor: a process that serves them and keeps them registered."""

import asyncio
import hmac
import json
import logging
import os
import secrets
import signal
import sys
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from google.protobuf.message import Message

from interlock._client.base import to_duration
from interlock.errors import InterlockError, Reason, RequestError
from interlock.executor.functions import FunctionExecutor, Handler
from interlock.executor.heartbeat import Heartbeat
from interlock.executor.invoke import Call, Failed
from interlock.executor.run_store import RunStore
from interlock.executor.servicer import ExecutorServicer
from interlock.home import find_home
from interlock.proposals import StrPath
from interlock.rpc.addresses import Addresses, is_loopback, is_wildcard, make_address_resolver
from interlock.rpc.channel import Channel, find_method
from interlock.rpc.connection import AsyncConnection, RemoteChannel
from interlock.rpc.server import GrpcServer, log
from interlock.rpc.server_tls import ServerCertificate
from interlock.v1 import executor_pb2
from interlock.v1.identity_pb2 import ROLE_SERVICE, Identity
from interlock.v1.registry_pb2 import Kind, Route

__all__ = ["Call", "Failed", "OutsideExecutor"]

Function = TypeVar("Function", bound=Callable[..., Any])

_MAX_OUTPUT_BYTES = 16 * 2**20
_MAX_MESSAGE_BYTES = 2**31 - 1  # The server has its own limit. A lower one here could only fail a run.
_SHUTDOWN_TIMEOUT_SECONDS = 2
_INTERLOCK_IDENTITY = Identity(name="interlock", role=ROLE_SERVICE)


class OutsideExecutor:
    """The executor of one `family`. Change `version` whenever a function's behaviour for an input changes."""

    def __init__(self, family: str, *, version: str) -> None:
        self._family, self._version = family, version
        self._handlers: list[Handler] = []
        self._probe: Callable[[], Any] | None = None

    def kind(
        self,
        schema: Mapping[str, Any],
        *,
        name: str = "",
        preview: Callable[[dict[str, Any]], Any] | None = None,
        timeout: float = 60,
        irreversible: bool = True,
        cleanup: str = "",
        rollback: str = "Interlock can't reverse it.",
    ) -> Callable[[Function], Function]:
        """Returns a decorator that registers a function as a kind, with the JSON Schema `schema` for its
        input.

        The function takes a `Call`, and its return value is the run's output. Its docstring describes the
        kind, and `name` defaults to its name. `preview` converts the input to the text that a reviewer
        approves. `timeout` is in seconds. `irreversible` flags the kind's actions for the policy. `cleanup`
        and `rollback` are descriptions for the registry.
        """
        if not isinstance(schema, Mapping):
            raise TypeError('Give the input\'s JSON Schema, as in @executor.kind({"type": "object"}).')

        def register_handler(function: Function) -> Function:
            kind = Kind(
                name=name or function.__name__,
                description=" ".join((function.__doc__ or "").split()),
                input_schema=json.dumps(dict(schema)),
                timeout=to_duration(timeout or None),
                cleanup=cleanup,
                rollback=rollback,
            )
            self._handlers.append(Handler(kind, function, preview, irreversible))
            return function

        return register_handler

    def probe(self, function: Function) -> Function:
        """Registers `function` as the probe.

        It returns None if actions can run, or else the unmet requirement.
        """
        self._probe = function
        return function

    def serve(
        self,
        address: Addresses | None = None,
        token: str | None = None,
        *,
        ledger: str | os.PathLike[str] | None = None,
        grace: float = 5,
        ca: StrPath | None = None,
        listen: str = "127.0.0.1:0",
        tls: tuple[StrPath, StrPath] | None = None,
    ) -> NoReturn:
        """Serves until SIGTERM or SIGINT, and then exits the process.

        `address`, `token` and `ca` are as for `AsyncClient`. `ledger` is the SQLite file that records runs. A
        function has `grace` seconds to finish at shutdown, and `grace` seconds more after any stop request.
        Interlock calls the executor at `listen`. A non-loopback address needs `tls`: the paths of a
        certificate for that host and of its key.
        """
        logging.basicConfig(format="%(message)s")
        log.setLevel(logging.INFO)
        path = Path(ledger or find_home() / "outside-executors" / f"{self._family}.sqlite")
        loop = asyncio.new_event_loop()  # `asyncio.run` would wait for a function that never ends.
        try:
            if is_wildcard(listen):
                raise RequestError(
                    Reason.INVALID_REQUEST, "`listen` must name a host that Interlock can call."
                )
            certificate = ServerCertificate(*tls) if tls and not is_loopback(listen) else None
            connection = AsyncConnection(make_address_resolver(address), ca=os.fspath(ca) if ca else None)
            loop.run_until_complete(
                self._serve_until_stopped(
                    connection, self._resolve_token(token), path, grace, listen, certificate
                )
            )
        except InterlockError as error:
            sys.exit(f"error: {error.message} ({error.reason})")
        sys.exit(0)

    def _resolve_token(self, explicit_token: str | None) -> str:
        token = (explicit_token or os.environ.get("INTERLOCK_TOKEN", "")).strip()
        if not (token and token.isascii() and token.isprintable()):
            command = f"interlock token create NAME --role executor --family {self._family}"
            raise RequestError(
                Reason.UNAUTHENTICATED, f"Put a token in INTERLOCK_TOKEN. `{command}` makes one."
            )
        return token

    async def _serve_until_stopped(
        self,
        connection: AsyncConnection,
        token: str,
        run_store_path: Path,
        grace_seconds: float,
        listen: str,
        certificate: ServerCertificate | None,
    ) -> None:
        async with AsyncExitStack() as exit_stack:
            run_store = RunStore(run_store_path)
            exit_stack.callback(run_store.close)
            executor = FunctionExecutor(
                self._family, self._version, self._handlers, self._probe, run_store, grace_seconds
            )
            servicer = ExecutorServicer([executor], _MAX_OUTPUT_BYTES)
            auth_channel = _SecretAuthChannel(servicer)
            server = GrpcServer(
                executor_pb2.DESCRIPTOR.services_by_name.values(),
                auth_channel.authenticate_caller,
                _MAX_MESSAGE_BYTES,
            )
            route = Route(
                address=await server.start_listening(listen, certificate), secret=auth_channel.secret
            )
            exit_stack.push_async_callback(
                server.grpc.stop, _SHUTDOWN_TIMEOUT_SECONDS
            )  # Lets the last results be sent.
            exit_stack.push_async_callback(connection.close)
            heartbeat = Heartbeat(executor, route, RemoteChannel(connection, lambda: token))

            heartbeat_task = asyncio.create_task(heartbeat.register_forever())
            for signal_number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(signal_number, heartbeat_task.cancel)
            log.info(
                "Serving %s %s. `interlock executors` shows if it is ready.", self._family, self._version
            )
            await asyncio.wait([heartbeat_task])

            executor.closing = True
            if heartbeat_task.cancelled():
                # The probe now fails, so no more runs are routed here.
                with suppress(InterlockError, TimeoutError):
                    await asyncio.wait_for(heartbeat.register_once(), _SHUTDOWN_TIMEOUT_SECONDS)
            await executor.calls.wait(grace_seconds)
            await servicer.drain_runs()
            if not heartbeat_task.cancelled():
                heartbeat_task.result()  # Raises the registry's error.


class _SecretAuthChannel(Channel):
    """Requires the secret that only Interlock received, because any local process can reach the port."""

    def __init__(self, servicer: ExecutorServicer) -> None:
        self.secret = secrets.token_urlsafe(32)
        self._servicer = servicer

    def authenticate_caller(self, bearer: str) -> Channel:
        """Returns this channel if `bearer` is the secret, or else raises UNAUTHENTICATED."""
        if not hmac.compare_digest(bearer.encode(errors="replace"), self.secret.encode()):
            raise RequestError(Reason.UNAUTHENTICATED, "Only Interlock may call an executor.")
        return self

    async def call(self, path: str, request: Message, timeout: float | None = None) -> Any:
        return await self._call_servicer(path, request)

    def stream(self, path: str, request: Message) -> AsyncGenerator[Any, None]:
        responses: AsyncGenerator[Any, None] = self._call_servicer(path, request)
        return responses

    def _call_servicer(self, path: str, request: Message) -> Any:
        return getattr(self._servicer, find_method(path).name)(request, _INTERLOCK_IDENTITY)
