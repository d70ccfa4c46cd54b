"""Starts a program for one short JSON-RPC exchange."""

import asyncio
import os
import shutil
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from interlock_common.process.jsonrpc import JsonRpcClient, JsonRpcError, start_jsonrpc_client
from interlock_common.process.runner import Program

PROBE_TIMEOUT_SECONDS = 20


def probe_program(
    command: Sequence[str],
    exchange: Callable[[JsonRpcClient], Awaitable[Any]],
    env: Mapping[str, str],
    cwd: str,
) -> Any:
    """Starts `command`, returns the result of `exchange` and terminates the program. Raises JsonRpcError."""
    if not (executable := shutil.which(command[0], path=env.get("PATH"))):
        raise JsonRpcError(f"{command[0]}: no such program")
    program = Program([os.path.abspath(executable), *command[1:]], Path(cwd), env)

    async def run_exchange() -> Any:
        async with start_jsonrpc_client(program, lambda _method, _params: None) as client:
            return await asyncio.wait_for(exchange(client), PROBE_TIMEOUT_SECONDS)

    try:
        return asyncio.run(run_exchange())
    except TimeoutError:
        raise JsonRpcError("it gave no answer") from None
