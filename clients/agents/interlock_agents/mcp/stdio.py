"""Stdin and stdout on the event loop. The SDK's own files cost three trips to a thread for each call."""

import asyncio
import os
import stat
import sys
from collections.abc import AsyncIterator
from typing import Any, BinaryIO, TextIO, cast


async def open_standard_streams() -> tuple[Any, Any]:
    """Returns streams for the SDK's `stdio_server`, or None twice for a terminal or file, which it handles
    itself.
    """
    stats = [os.fstat(stream.fileno()) for stream in (sys.stdin, sys.stdout)]
    if not all(stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode) for status in stats):
        return None, None
    if stats[0].st_ino == stats[1].st_ino:
        return None, None  # With one socket for both, asyncio would treat a request as EOF on stdout.
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(limit=sys.maxsize)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), _duplicate_stream(sys.stdin))
    _, output = await loop.connect_write_pipe(_StdoutProtocol, _duplicate_stream(sys.stdout))
    return _iter_lines(reader), output


def _duplicate_stream(stream: TextIO) -> BinaryIO:
    """Returns a duplicate of `stream`, because a transport closes its file."""
    return open(os.dup(stream.fileno()), "r+b", buffering=0)


async def _iter_lines(reader: asyncio.StreamReader) -> AsyncIterator[str]:
    async for line in reader:
        yield line.decode(errors="replace")


class _StdoutProtocol(asyncio.Protocol):
    """An asynchronous text writer whose `flush` waits until the transport's buffer is empty."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.WriteTransport, transport)
        self._transport.set_write_buffer_limits(0)
        self._drained = asyncio.Event()
        self._drained.set()

    def pause_writing(self) -> None:
        self._drained.clear()

    def resume_writing(self) -> None:
        self._drained.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._drained.set()

    async def write(self, text: str) -> None:
        if not self._transport.is_closing():
            self._transport.write(text.encode())

    async def flush(self) -> None:
        await self._drained.wait()
