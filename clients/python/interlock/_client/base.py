"""The connection, token and stubs that all client methods share, and their helper functions."""

import logging
import os
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from functools import lru_cache
from typing import Any, Self, TypeVar

from google.protobuf.duration_pb2 import Duration

from interlock.errors import Reason, RequestError
from interlock.proposals import StrPath
from interlock.rpc.addresses import Addresses, make_address_resolver
from interlock.rpc.connection import AsyncConnection, Connection
from interlock.rpc.retry import RetryingChannel
from interlock.traceparent import normalize_traceparent
from interlock.v1.delivery_pb2_grpc import DeliveryServiceStub
from interlock.v1.file_mutation_pb2_grpc import FileMutationServiceStub
from interlock.v1.guarded_action_pb2_grpc import GuardedActionServiceStub
from interlock.v1.observation_pb2_grpc import ObservationServiceStub
from interlock.v1.registry_pb2_grpc import RegistryServiceStub
from interlock.v1.workflow_pb2_grpc import WorkflowServiceStub

MAX_PAGE_SIZE = 1000
T = TypeVar("T")


class BaseClient:
    """Owns the connection and the service stubs. See `AsyncClient` for the arguments."""

    _connection_type: Callable[..., Connection] = AsyncConnection

    def __init__(
        self,
        address: Addresses | None = None,
        token: str | Callable[[], str] | None = None,
        workspace: StrPath | None = None,
        *,
        session: str = "",
        patience: float = 5,
        ca: StrPath | None = None,
        traceparent: str | Callable[[], str | None] | None = None,
    ) -> None:
        self._token = token or os.environ.get("INTERLOCK_TOKEN", "")
        self._workspace = to_workspace_reference(workspace or "")
        self._session = session
        self._retry_timeout = patience
        self._traceparent = traceparent
        self._connection = self._connection_type(
            make_address_resolver(address), ca=os.fspath(ca) if ca else None
        )
        channel = RetryingChannel(self._connection, self._get_bearer_token, patience).stub_channel
        self._actions = GuardedActionServiceStub(channel)
        self._files = FileMutationServiceStub(channel)
        self._registry = RegistryServiceStub(channel)
        self._workflows = WorkflowServiceStub(channel)
        self._events = ObservationServiceStub(channel)
        self._deliveries = DeliveryServiceStub(channel)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes the connection. Calls in progress raise CANCELLED. Idempotent."""
        await self._connection.close()

    def _get_traceparent(self) -> str:
        return normalize_traceparent(
            self._traceparent() if callable(self._traceparent) else self._traceparent
        )

    def _get_bearer_token(self) -> str:
        token = (self._token() if callable(self._token) else self._token).strip()
        if not (token and token.isascii() and token.isprintable()):
            raise RequestError(
                Reason.UNAUTHENTICATED,
                "There is no usable token. Make one with `interlock token create NAME --role agent`, "
                "and pass it as token= or in INTERLOCK_TOKEN.",
            )
        return token


def warn_if_incomplete(response: T) -> T:
    """Logs a warning for each unreachable machine that `response` lists, and returns `response`."""
    for machine in getattr(response, "unreachable", ()):
        _warn_unreachable(machine, time.monotonic() // 60)
    return response


@lru_cache
def _warn_unreachable(machine: str, _minute: float) -> None:
    """Logs the warning.

    The cache key includes `_minute`, which limits it to once a minute for each `machine`.
    """
    logging.getLogger("interlock").warning(
        "The machine %s is unreachable, so its results are omitted.", machine
    )


async def iter_pages(
    list_method: Callable[[Any], Awaitable[Any]], request: Any, field_name: str
) -> AsyncGenerator[Any, None]:
    """Yields the items in `field_name` of every page that `list_method` returns.

    Mutates `request.page_token`.
    """
    while True:
        page = warn_if_incomplete(await list_method(request))
        for item in getattr(page, field_name):
            yield item
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


def to_workspace_reference(workspace: StrPath) -> str:
    """Returns `workspace` unchanged if it is a name, or as an absolute path if it is a directory."""
    return (
        workspace
        if isinstance(workspace, str) and not is_directory_reference(workspace)
        else to_absolute_path(workspace)
    )


def is_directory_reference(reference: str) -> bool:
    """Returns whether the workspace `reference` is a directory path rather than a name."""
    return "/" in reference or reference in (".", "..", "~")


def to_absolute_path(path: StrPath) -> str:
    """Returns `path` as an absolute path with `~` expanded. Symlinks are not resolved."""
    return os.path.abspath(os.path.expanduser(path))


def generate_id() -> str:
    """Returns 128 random bits in hex, for a request id."""
    return os.urandom(16).hex()


def to_duration(seconds: float | None) -> Duration | None:
    """Converts `seconds` to a Duration, or None to None. Raises INVALID_REQUEST if it is out of range."""
    if seconds is None:
        return None
    if not 0 < seconds < 2**32:  # On the wire zero means the default.
        raise RequestError(Reason.INVALID_REQUEST, "A duration must be a positive number of seconds.")
    return Duration(seconds=int(seconds), nanos=int(seconds % 1 * 1e9))
