"""A JSON-RPC client for a child process, with newline-delimited messages on its stdin and stdout."""

import asyncio
import importlib
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from interlock.errors import Reason
from interlock_common.concurrency import run_in_thread
from interlock_common.process.runner import ExitStatus, Program, run_program

if TYPE_CHECKING:
    from acp.connection import Connection

T = TypeVar("T")
Listener = Callable[[str, Any], Any]
"""Handles a call from the program. Returns the result, or None if the method is unknown."""

_MAX_STDERR_BYTES = 16 * 1024
_EXIT_GRACE_SECONDS = 1.0  # Lets the program save its state and exit after its stdin is closed.


class JsonRpcError(Exception):
    """A request got no result. The message gives the cause, and may quote the program's output."""


class JsonRpcResponseError(JsonRpcError):
    """The program returned an error response."""


class ProcessExitedError(JsonRpcError):
    """The program exited before it responded."""


class JsonRpcClient:
    """Sends requests and notifications to a program started by `start_jsonrpc_client`."""

    def __init__(
        self, connection: "Connection", exit_task: "asyncio.Task[ExitStatus]", stderr_tail: bytearray
    ) -> None:
        self._connection, self._exit_task, self._stderr_tail = connection, exit_task, stderr_tail

    async def send_request(self, method: str, params: object) -> Any:
        """Calls `method` with `params` and returns the result. Raises JsonRpcError on failure."""
        from acp import RequestError

        try:
            return await self.await_while_running(self._connection.send_request(method, params))
        except RequestError as error:
            raise JsonRpcResponseError(f"{error} {error.data}" if error.data else str(error)) from None
        except ConnectionError:
            raise await self._build_exit_error() from None

    async def send_notification(self, method: str) -> None:
        """Sends the notification `method` with empty parameters."""
        with suppress(ConnectionError):  # The next request reports the failure.
            await self._connection.send_notification(method, {})

    async def await_while_running(self, work: Awaitable[T]) -> T:
        """Returns the result of `work`. Raises JsonRpcError if the program exits first."""
        task = asyncio.ensure_future(work)
        try:
            await asyncio.wait([task, self._exit_task], return_when=asyncio.FIRST_COMPLETED)
            if not task.done():  # The program's final messages may still be buffered.
                await asyncio.wait([task], timeout=_EXIT_GRACE_SECONDS)
            if not task.done():
                raise await self._build_exit_error()
            return task.result()
        finally:
            task.cancel()

    async def _build_exit_error(self) -> JsonRpcError:
        await asyncio.wait([self._exit_task], timeout=_EXIT_GRACE_SECONDS)
        if not self._exit_task.done() or self._exit_task.exception():
            return JsonRpcError("it closed the JSON-RPC connection")
        last_line = get_last_line(bytes(self._stderr_tail))
        return ProcessExitedError(
            f"it exited with code {self._exit_task.result().exit_code}{last_line and f': {last_line}'}"
        )


@asynccontextmanager
async def start_jsonrpc_client(program: Program, listener: Listener) -> AsyncIterator[JsonRpcClient]:
    """Starts `program` and yields its client. On exit, terminates it and all its descendants."""
    # Two socket pairs, because asyncio treats input on a program's stdout socket as the reader closing.
    (stdin_peer, stdin), (stdout_peer, stdout) = socket.socketpair(), socket.socketpair()
    stop: asyncio.Future[Reason.ValueType] = asyncio.get_running_loop().create_future()
    stderr_tail = bytearray()

    def append_stderr(data: bytes) -> None:
        stderr_tail.extend(data)
        del stderr_tail[:-_MAX_STDERR_BYTES]

    async def stop_program() -> None:
        stop.set_result(Reason.CANCELLED)
        await asyncio.wait([exit_task])
        exit_task.exception()  # Ignored: if the subreaper was killed, so was the program.

    async def handle_call(method: str, params: Any, is_notification: bool) -> Any:
        if (result := listener(method, params)) is None and not is_notification:
            raise acp.RequestError.method_not_found(method)
        return result

    async with AsyncExitStack() as exit_stack:
        exit_stack.enter_context(stdin)
        exit_stack.enter_context(stdout)
        reader, unused_writer = await asyncio.open_connection(sock=stdout_peer)
        exit_stack.callback(unused_writer.transport.abort)
        _, writer = await asyncio.open_connection(sock=stdin_peer)
        exit_stack.callback(writer.transport.abort)
        exit_task = asyncio.create_task(run_program(program, append_stderr, stop, None, (stdin, stdout)))
        exit_stack.push_async_callback(stop_program)
        acp = await run_in_thread(importlib.import_module, "acp")  # Slow, so overlap it with start-up.
        connection = acp.connection.Connection(handle_call, writer, reader)
        exit_stack.push_async_callback(_close_connection, connection)
        exit_stack.callback(
            writer.transport.abort
        )  # Otherwise a program that stopped reading blocks the close.
        yield JsonRpcClient(connection, exit_task, stderr_tail)
        with suppress(OSError, RuntimeError):  # The program may have exited already.
            writer.write_eof()
        await asyncio.wait([exit_task], timeout=_EXIT_GRACE_SECONDS)


def get_last_line(output: bytes) -> str:
    """Returns the last non-blank line of `output`, decoded leniently."""
    return output.decode(errors="replace").strip().rpartition("\n")[2]


async def _close_connection(connection: "Connection") -> None:
    with suppress(OSError):
        await connection.close()
