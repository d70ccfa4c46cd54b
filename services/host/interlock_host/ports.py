"""Lock and address files by which the processes of one home divide services, ports and the primary role."""

import json
import os
import re
from collections.abc import Collection
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from interlock.errors import Reason, RequestError
from interlock.home import SERVER_FILE
from interlock.rpc.addresses import is_wildcard
from interlock_common.durable_io import try_lock_file, write_private_file
from interlock_common.service.context import ServiceContext
from interlock_host.admin.bypass_log import start_bypass_relay
from interlock_host.admin.token_renewal import start_token_renewal

_DEFAULT_LISTEN_ADDRESS, _DEFAULT_WEB_ADDRESS = "127.0.0.1:7433", "127.0.0.1:7434"
_PORT = re.compile(r":\d+$")


@dataclass(frozen=True)
class Ports:
    """The addresses that a process binds and advertises."""

    listen: str
    web: str | None  # None unless the process can become the primary.
    advertise: str | None

    def get_advertised_address(self, bound_address: str) -> str:
        """Returns the address that a team's other processes use for `bound_address`."""
        if not self.advertise:
            return bound_address
        return (
            self.advertise
            if _PORT.search(self.advertise)
            else f"{self.advertise}:{bound_address.rpartition(':')[2]}"
        )


def get_address_path(home: Path, service: str) -> Path:
    """Returns the file that holds the address of `service` in `home`."""
    return home / "services" / f"{service}.json"


def lock_services(host: ServiceContext, services: Collection[str]) -> None:
    """Locks `services` in the home until `host` stops. Raises IN_USE if another process runs one."""
    for service in services:
        if not _try_lock(host, service):
            message = (
                "Another server runs in this home. Add the directory to it with `interlock workspace add`."
            )
            raise RequestError(Reason.IN_USE, message, service=service)


def choose_ports(
    host: ServiceContext, services: Collection[str], overridden: Collection[str], *, is_team: bool
) -> Ports:
    """Gives the default ports and those in the home's file to one process of the home. Others get free ports.

    `overridden` names the settings that this process got from its command line or environment.
    """
    settings = host.settings
    serves_clients = "guarded-action" in services or (is_team and "file-mutation" in services)

    def choose_address(name: str, address: str | None, default: str) -> tuple[str, bool]:
        needs_lock = name not in overridden and (serves_clients or (is_team and address is not None))
        if (needs_lock and _try_lock(host, name)) or (address and name in overridden):
            return address or default, True
        return f"{(address or default).rpartition(':')[0]}:0", False

    listen, is_configured = choose_address("listen", settings.listen, _DEFAULT_LISTEN_ADDRESS)
    advertise = settings.advertise
    if advertise and not (is_configured or "advertise" in overridden):
        advertise = _PORT.sub("", advertise)  # That port is another process's.
    if is_team and is_wildcard(Ports(listen, None, advertise).get_advertised_address(listen)):
        message = "A wildcard address can't be called. Set `advertise` to this machine's name or address."
        raise RequestError(Reason.INVALID_REQUEST, message)
    return Ports(
        listen,
        choose_address("web", settings.web, _DEFAULT_WEB_ADDRESS)[0] if serves_clients else None,
        advertise,
    )


async def start_primary_election(host: ServiceContext, exit_stack: AsyncExitStack, **fields: str) -> None:
    """Elects one process of the home as primary, and another when it stops.

    The primary writes `fields` to server.json for clients, renews the home's tokens and publishes bypasses.
    """
    is_primary = False

    async def try_become_primary() -> None:
        nonlocal is_primary
        if not is_primary and (is_primary := _try_lock(host, "front")):
            await start_token_renewal(host)
            start_bypass_relay(host)
            write_address_file(exit_stack, host.home / SERVER_FILE, **fields)

    await try_become_primary()
    if not is_primary:
        host.start_periodic_task(try_become_primary, interval=0.5)


def _try_lock(host: ServiceContext, name: str) -> bool:
    lock = get_address_path(host.home, name).with_suffix(".lock")
    lock.parent.mkdir(mode=0o700, exist_ok=True)
    if (descriptor := try_lock_file(lock)) is not None:
        host.exit_stack.callback(os.close, descriptor)
    return descriptor is not None


def write_address_file(exit_stack: AsyncExitStack, path: Path, **fields: str) -> None:
    """Writes `fields` and this process's id to `path`, until `exit_stack` unwinds."""
    write_private_file(path, json.dumps({**fields, "pid": os.getpid()}).encode())
    exit_stack.callback(path.unlink, missing_ok=True)
