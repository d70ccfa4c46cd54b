"""Starts and drains the services, embedded in a program or as a standalone process."""

import asyncio
import gc
import importlib
import resource
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import uvloop
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from interlock.errors import InterlockError, Reason, RequestError
from interlock.rpc.server import GrpcServer, log
from interlock.v1.file_mutation_pb2 import AddWorkspaceRequest, ListWorkspacesRequest
from interlock.v1.file_mutation_pb2_grpc import FileMutationServiceStub
from interlock.v1.guarded_action_pb2 import ListRevocationsRequest
from interlock.v1.guarded_action_pb2_grpc import GuardedActionServiceStub
from interlock.v1.workspace_pb2 import Workspace
from interlock.version import VERSION
from interlock_common.auth.signing_keys import get_key_path, record_key_path
from interlock_common.auth.tokens import TokenAuthority
from interlock_common.config.settings import Settings
from interlock_common.database import DatabaseUnavailableError, hide_database_login
from interlock_common.service.context import ServiceContext
from interlock_host.admin.tls import get_local_address, load_certificate
from interlock_host.admin.token_renewal import OPERATOR
from interlock_host.http.listener import WebPort
from interlock_host.logging_config import start_logging
from interlock_host.notifier import start_notifier
from interlock_host.ports import choose_ports, lock_services, start_primary_election
from interlock_host.rpc.local_channel import InProcessChannel
from interlock_host.startup_retry import retry_startup
from interlock_host.topology import Topology

_DRAIN_TIMEOUT_SECONDS = 5
_GC_THRESHOLD = 10_000  # Python's default of 700 causes a collection every few actions.
_ENVELOPE_BYTES = 32 * 2**20  # For the fields that services add to a request when they forward it.


@dataclass(frozen=True)
class ServerInfo:
    """The gRPC address, web URL and workspaces of a server that has started."""

    address: str
    web: str
    workspaces: Sequence[Workspace]


def run_server(
    home: Path,
    settings: Settings,
    directories: Sequence[Path],
    only: Collection[str],
    overridden: Collection[str],
    on_ready: Callable[[ServerInfo], None],
) -> None:
    """Runs all services, or those in `only`, until SIGTERM or SIGINT. Raises InterlockError if it can't
    start.

    `overridden` names the settings that come from this process's command line or environment.
    """
    start_logging(settings.log)
    with suppress(ValueError, OSError):  # macOS starts at 256 descriptors.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10240)), hard))
    if directories and only and "file-mutation" not in only:
        raise RequestError(Reason.INVALID_REQUEST, "Only the file-mutation service takes directories.")
    uvloop.run(_serve_until_signal(home, settings, directories, only, overridden, on_ready))


async def _serve_until_signal(
    home: Path,
    settings: Settings,
    directories: Sequence[Path],
    only: Collection[str],
    overridden: Collection[str],
    on_ready: Callable[[ServerInfo], None],
) -> None:
    stopping = asyncio.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, stopping.set)
    hide_database_login(settings.database)
    async with retry_startup(
        lambda: start_services(home, settings, directories, only, overridden), stopping
    ) as server_info:
        if server_info is None:
            return
        gc.freeze()  # Start-up objects are permanent, so collections need not scan them.
        gc.set_threshold(_GC_THRESHOLD)
        log.info("Interlock %s is ready on %s.", VERSION, server_info.address)
        on_ready(server_info)
        await stopping.wait()
        log.info("Stopping.")
    log.info("Stopped.")


@asynccontextmanager
async def start_services(
    home: Path,
    settings: Settings,
    directories: Sequence[Path],
    only: Collection[str] = (),
    overridden: Collection[str] = (),
) -> AsyncIterator[ServerInfo]:
    """Runs the services in the current event loop during the block. `run_server` sets process-wide state."""
    serving = asyncio.Event()
    certificate, key_path = load_certificate(settings), get_key_path(home, settings.signing_key)
    tokens = TokenAuthority(home, key_path)
    home.mkdir(mode=0o700, parents=True, exist_ok=True)  # noqa: ASYNC240
    topology = Topology(home, settings, tokens, only)
    host, guarded_action = topology.host, topology.contexts.get("guarded-action")
    async with AsyncExitStack() as exit_stack:
        await exit_stack.enter_async_context(host.exit_stack)
        deployment = topology.deployment
        lock_services(host, deployment.list_exclusive_services())
        ports = choose_ports(host, topology.contexts, overridden, is_team=deployment.is_team)
        record_key_path(home, key_path)
        message_bytes = settings.limits.request_bytes + _ENVELOPE_BYTES
        server = GrpcServer(
            topology.contracts, topology.get_channel, message_bytes, deployment.max_calls_per_connection
        )
        set_health = await _add_standard_services(server, topology)
        address = get_local_address(await server.start_listening(ports.listen, certificate), settings.tls)
        exit_stack.push_async_callback(server.grpc.stop, None)
        port = WebPort(home, settings, topology.contracts, server.dispatcher, serving.is_set)
        web = port.start_listening(ports.web, certificate) if ports.web else ""
        exit_stack.push_async_callback(port.close)

        await topology.join_cluster(address, ports.get_advertised_address(address))
        for name, context in topology.contexts.items():
            deployment.publish_address(name, exit_stack)
            await exit_stack.enter_async_context(context.exit_stack)
            await exit_stack.enter_async_context(context.early_exit_stack)
            await importlib.import_module(f"interlock_{name.replace('-', '_')}.service").start(context)
        workspaces = await _add_workspaces(topology, directories)
        if not guarded_action:
            await _start_revocation_polling(host)
        elif settings.notify.command:
            start_notifier(guarded_action, deployment.open_notification_store())

        serving.set()
        await set_health(health_pb2.HealthCheckResponse.SERVING)
        if web:
            trust = {"ca": settings.tls.trust} if certificate else {}
            await start_primary_election(host, exit_stack, address=address, web=web, **trust)
        try:
            yield ServerInfo(address, web, workspaces)
        finally:
            serving.clear()
            await set_health(health_pb2.HealthCheckResponse.NOT_SERVING)
            for context in topology.contexts.values():
                await context.early_exit_stack.aclose()
            await server.drain_calls(_DRAIN_TIMEOUT_SECONDS)
            await port.close()  # Its streams must end before the services do.


async def _add_standard_services(server: GrpcServer, topology: Topology) -> Callable[[int], Awaitable[None]]:
    """Adds health checking and reflection, which need no token. Returns the setter of the health status."""
    names = [contract.full_name for contract in topology.contracts]
    health_servicer = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(health_servicer, server.grpc)
    reflection.enable_server_reflection([*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server.grpc)

    async def set_health(status: int) -> None:
        for name in ["", *names]:
            await health_servicer.set(name, status)

    await set_health(health_pb2.HealthCheckResponse.NOT_SERVING)
    return set_health


async def _add_workspaces(topology: Topology, directories: Sequence[Path]) -> Sequence[Workspace]:
    context = topology.contexts.get("file-mutation")
    if context is None:
        return []
    files = FileMutationServiceStub(InProcessChannel(context.servicers, lambda: OPERATOR).stub_channel)
    for directory in directories:
        try:
            await files.AddWorkspace(AddWorkspaceRequest(root=str(directory.absolute())))
        except InterlockError as error:  # In a team this needs the registry, which may start later.
            raise (
                DatabaseUnavailableError(error.message) if error.has_reason(Reason.UNAVAILABLE) else error
            ) from None
    return (await files.ListWorkspaces(ListWorkspacesRequest())).workspaces


async def _start_revocation_polling(context: ServiceContext) -> None:
    """Loads revocations before the process reports ready, since until then it rejects all client tokens."""
    actions = GuardedActionServiceStub(context.get_channel("guarded-action").stub_channel)

    async def load_revocations() -> bool:
        try:
            response = await actions.ListRevocations(ListRevocationsRequest(), timeout=5)
        except InterlockError:  # Nothing can be revoked while guarded-action is unavailable.
            return False
        context.tokens.add_revocations(response.revocations)
        return True

    is_loaded = await load_revocations()

    async def poll_revocations() -> None:
        nonlocal is_loaded
        await asyncio.sleep(2 if is_loaded else 0.1)
        is_loaded = await load_revocations()

    context.start_periodic_task(poll_revocations, interval=0)
