"""A pool of connections to other processes, by address."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import Message

from interlock.rpc.channel import Channel, open_stream
from interlock.rpc.connection import Connection

_DEFAULT_IDLE_SECONDS = 60


@dataclass
class _PoolEntry:
    """A pooled connection and its usage."""

    connection: Connection
    call_count: int = 0
    used_at: float = 0


class ConnectionPool:
    """Closes connections that are unused for `idle_seconds`, since a restarted process often changes port."""

    def __init__(
        self, connect: Callable[[str], Connection], idle_seconds: float = _DEFAULT_IDLE_SECONDS
    ) -> None:
        self._connect = connect
        self._idle_seconds = idle_seconds
        self._entries: dict[str, _PoolEntry] = {}

    def get_channel(self, address: str, token: str) -> Channel:
        """Returns a channel to `address` with `token`. It reconnects on demand, so it can be cached."""
        return _PooledChannel(self, address, token)

    @asynccontextmanager
    async def acquire_connection(self, address: str) -> AsyncIterator[Connection]:
        """Yields the connection to `address`, which stays open during the block."""
        await self._close_idle()
        if address not in self._entries:
            self._entries[address] = _PoolEntry(self._connect(address))
        entry = self._entries[address]
        entry.call_count += 1
        try:
            yield entry.connection
        finally:
            entry.call_count -= 1
            entry.used_at = time.monotonic()

    async def close(self) -> None:
        """Closes all connections, and cancels their calls."""
        while self._entries:
            await self._entries.popitem()[1].connection.close()

    async def _close_idle(self) -> None:
        cutoff = time.monotonic() - self._idle_seconds
        idle = [
            address
            for address, entry in self._entries.items()
            if not entry.call_count and entry.used_at < cutoff
        ]
        for entry in [self._entries.pop(address) for address in idle]:  # Remove all before the first await.
            await entry.connection.close()


@dataclass(frozen=True)
class _PooledChannel(Channel):
    """Acquires a connection from the pool for each call."""

    connections: ConnectionPool
    address: str
    token: str

    async def call(self, path: str, request: Message, timeout: float | None = None) -> Any:
        async with self.connections.acquire_connection(self.address) as connection:
            return await connection.call(path, request, self.token, timeout)

    async def stream(self, path: str, request: Message) -> AsyncGenerator[Any, None]:
        async with (
            self.connections.acquire_connection(self.address) as connection,
            open_stream(connection.stream(path, request, self.token)) as responses,
        ):
            async for response in responses:
                yield response
