"""An edit through the official MCP filesystem server: no approval, backup, record or fsync.

It is called in plain JSON-RPC, since the Python SDK's round trip would cost more than the edit.
"""

import itertools
import json
import subprocess
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PROGRAM = "mcp-server-filesystem"
_INITIALIZE_PARAMS = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "bench", "version": "1"},
}


@contextmanager
def start_editor(root: Path, _home: Path, _needs_approval: bool) -> Iterator[Callable[[str, str, str], None]]:
    """Starts the server on `root`, and yields a thread-safe edit function."""
    ids, pending = itertools.count(), dict[int, Future[Any]]()

    def send_message(**message: object) -> None:
        server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        server.stdin.flush()

    def call_method(method: str, params: object) -> Any:
        response = pending[id := next(ids)] = Future()
        send_message(id=id, method=method, params=params)
        return response.result(timeout=60)["result"]

    def read_responses() -> None:
        for response in map(json.loads, server.stdout):
            pending.pop(response["id"]).set_result(response)

    def edit_file(name: str, old: str, new: str) -> None:
        arguments = {"path": str(root / name), "edits": [{"oldText": old, "newText": new}]}
        assert not call_method("tools/call", {"name": "edit_file", "arguments": arguments}).get("isError")

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([PROGRAM, root], **pipes) as server:
        reader = threading.Thread(target=read_responses)
        reader.start()
        try:
            call_method("initialize", _INITIALIZE_PARAMS)
            send_message(method="notifications/initialized")
            yield edit_file
        finally:
            server.terminate()
            reader.join()
