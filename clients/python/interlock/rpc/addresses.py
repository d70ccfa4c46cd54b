"""Parses server addresses: HOST:PORT, or a comma-separated list of them."""

import ipaddress
import re
from collections.abc import Callable, Sequence

from interlock.errors import Reason, RequestError
from interlock.home import find_address

Addresses = str | Sequence[str]


def make_address_resolver(addresses: Addresses | None) -> Callable[[], str]:
    """Returns a function that gives `addresses` as one string, or `find_address` if there are none."""
    if not addresses:
        return find_address
    joined = addresses if isinstance(addresses, str) else ",".join(addresses)
    return lambda: joined


def split_addresses(text: str) -> list[str]:
    """Returns the distinct addresses in `text`, in order. Raises INVALID_REQUEST if there is none."""
    addresses = list(dict.fromkeys(re.findall(r"[^,\s]+", text)))
    if not addresses:
        raise RequestError(Reason.INVALID_REQUEST, "The address is empty. Write HOST:PORT.")
    return addresses


def get_host(address: str) -> str:
    """Returns the host of `address`, without the port or IPv6 brackets."""
    host, colon, port = address.rpartition(":")
    return (host if colon and port.isdigit() else address).strip("[]")


def with_host(address: str, host: str) -> str:
    """Returns `address` with its host replaced by `host`."""
    return f"{f'[{host}]' if ':' in host else host}:{address.rpartition(':')[2]}"


def is_loopback(address: str) -> bool:
    """Whether `address` is a loopback literal, localhost or a Unix socket.

    DNS can change, so it is not used.
    """
    host = get_host(address).lower().removeprefix("dns:///")
    try:
        return host == "localhost" or host.startswith("unix:") or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def is_wildcard(address: str) -> bool:
    """Whether `address` means all interfaces, so that it can be bound but not called."""
    return get_host(address) in ("0.0.0.0", "::")
