"""What a unary JSON call to the gateway costs on a fresh connection, as a hook makes it."""

import json
import socket
import time
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.measurement import measure_median_ms, record_table
from support.subprocess_server import SubprocessServer


def run_benchmark(directory: Path) -> None:
    """Records the table `gateway`."""
    with SubprocessServer(directory) as server:
        url = urlsplit(server.web)
        request = (
            f"POST /interlock.v1.GuardedActionService/GetStatus HTTP/1.1\r\nHost: {url.netloc}\r\n"
            f"Authorization: Bearer {server.issue_token('hook', 'agent')}\r\n"
            "Content-Type: application/json\r\nConnection: close\r\nContent-Length: 2\r\n\r\n{}"
        ).encode()

        def call_gateway(_number: int) -> None:
            with (
                socket.create_connection((url.hostname, url.port)) as connection,
                connection.makefile("rb") as response,
            ):
                connection.sendall(request)
                assert json.loads(response.read().partition(b"\r\n\r\n")[2])["policy"] == "review"

        start = time.monotonic()
        call_gateway(0)
        rows = [
            ("The first, which loads the gateway", (time.monotonic() - start) * 1000),
            ("JSON on a fresh connection, median", measure_median_ms(call_gateway, 1000)),
            ("gRPC on an open channel, median", measure_median_ms(lambda _: server.agent.status(), 1000)),
        ]
    record_table("gateway", ["`GetStatus`", "ms"], [(name, f"{value:.2f}") for name, value in rows])
