"""The server allows each caller 50 calls a second and 2 streams."""

import asyncio
import json
from contextlib import closing
from http.client import HTTPConnection

from interlock import AsyncClient
from support.checks import assert_raises_reason


async def send_burst(server, name, role, retry_timeout=0):
    """Makes 80 concurrent calls, and returns the rate limit errors."""
    async with AsyncClient(server.address, server.issue_token(name, role), patience=retry_timeout) as client:
        errors = await asyncio.gather(*(client.get("0" * 32) for _ in range(80)), return_exceptions=True)
    return [error for error in errors if error.reason not in ("NOT_FOUND", "PERMISSION_DENIED")]


async def test_burst_is_rate_limited_per_caller(plain_server):
    for _ in range(20):  # A slow machine may need several bursts to exceed the rate.
        if errors := await send_burst(plain_server, "flood", "agent"):
            break
    assert {(error.reason, error.metadata["limit"]) for error in errors} == {
        ("LIMIT_EXCEEDED", "calls_per_second")
    }
    assert all(0 < float(error.metadata["retry_after"]) < 1 for error in errors)
    assert plain_server.create_client("flood", "reviewer", patience=0).status().version


async def test_client_honors_retry_after_and_services_are_exempt(plain_server):
    assert await send_burst(plain_server, "patient", "agent", retry_timeout=30) == []
    assert await send_burst(plain_server, "delivery", "service") == []


async def test_stream_limit_counts_open_watches_and_waits_on_both_ports(plain_server):
    action, token = plain_server.agent.write("waited.txt", "1"), plain_server.issue_token("many", "reviewer")

    def wait_over_http():
        with closing(HTTPConnection(plain_server.web.removeprefix("http://"))) as connection:
            headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
            body = json.dumps({"id": action.id, "timeout": "0.001s"})
            connection.request("POST", "/interlock.v1.GuardedActionService/Wait", body, headers)
            response = connection.getresponse()
            return response.status, json.load(response)

    async with AsyncClient(plain_server.address, token, patience=0) as client:
        watches = [client.watch(), client.watch()]
        for watch in watches:
            await anext(watch)
        with assert_raises_reason("LIMIT_EXCEEDED"):
            await anext(client.watch())
        status, error = wait_over_http()
        assert (status, error["details"][0]["debug"]["metadata"]["limit"]) == (429, "streams")
        assert (await client.get(action.id)).id == action.id
        await watches.pop().aclose()
        while wait_over_http()[0] != 200:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
