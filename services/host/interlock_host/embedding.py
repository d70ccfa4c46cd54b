"""Runs all services inside another program, without changing its signals, logging or garbage collector."""

import os
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from anyio.from_thread import start_blocking_portal

from interlock import AsyncClient, Client
from interlock.home import OPERATOR_TOKEN_FILE, expand_user
from interlock.proposals import StrPath
from interlock_common.auth.agent_tokens import ensure_agent_token
from interlock_common.config.settings import Settings
from interlock_common.config.toml import validate_document
from interlock_host.server import start_services

_FREE_PORTS = {"listen": "127.0.0.1:0", "web": "127.0.0.1:0"}

C = TypeVar("C", Client, AsyncClient)


@dataclass(frozen=True)
class Embedded(Generic[C]):
    """The home, gRPC address and web URL of an embedded server, and a reviewer's client."""

    home: Path
    address: str
    web: str
    reviewer: C
    """The operator's client, whose workspace is the first of `folders`."""

    def agent_token(self, name: str) -> str:
        """Returns the token of the agent `name`, for its client or its INTERLOCK_TOKEN."""
        return ensure_agent_token(self.home, name)


@asynccontextmanager
async def embed_async(
    home: StrPath, folders: Iterable[StrPath] | StrPath = (), **settings: Any
) -> AsyncIterator[Embedded[AsyncClient]]:
    """Guards the directories in `folders`, in the running event loop. Raises InterlockError if it can't
    start.

    `settings` are the keys of settings.toml, as in `policy="flow", limits={"paths": 100}`. That file and the
    environment are not read, and the ports default to free ones.
    """
    home_path, roots = expand_user(home).resolve(), _resolve_roots(folders)
    async with (
        start_services(
            home_path, validate_document(Settings, _FREE_PORTS | settings, "The settings"), roots
        ) as server,
        AsyncClient(
            server.address, (home_path / OPERATOR_TOKEN_FILE).read_text, *roots[:1], ca=_get_ca(settings)
        ) as reviewer,
    ):
        yield Embedded(home_path, server.address, server.web, reviewer)


@contextmanager
def embed(
    home: StrPath, folders: Iterable[StrPath] | StrPath = (), **settings: Any
) -> Iterator[Embedded[Client]]:
    """The blocking form of `embed_async`. The services run in a background thread."""
    roots = _resolve_roots(folders)
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(embed_async(home, roots, **settings)) as embedded,
        Client(
            embedded.address,
            (embedded.home / OPERATOR_TOKEN_FILE).read_text,
            *roots[:1],
            ca=_get_ca(settings),
        ) as reviewer,
    ):
        yield Embedded(embedded.home, embedded.address, embedded.web, reviewer)


def _get_ca(settings: dict[str, Any]) -> str:
    return validate_document(Settings, settings, "The settings").tls.trust


def _resolve_roots(directories: Iterable[StrPath] | StrPath) -> list[Path]:
    paths = [directories] if isinstance(directories, str | os.PathLike) else directories
    return [expand_user(directory).absolute() for directory in paths]
