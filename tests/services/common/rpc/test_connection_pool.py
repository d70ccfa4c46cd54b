"""Eviction from the connection pool."""

from interlock.rpc.connection import AsyncConnection
from interlock.v1.registry_pb2 import ListEntriesRequest
from interlock_common.rpc.connection_pool import ConnectionPool
from support.checks import assert_raises_reason
from support.service_harness import ServiceHarness

LIST_ENTRIES_PATH = "/interlock.v1.RegistryService/ListEntries"


async def test_acquire_connection_closes_only_idle_connections(tmp_path):
    async with ServiceHarness(tmp_path, "registry") as harness:
        address, request = await harness.start_listening(), ListEntriesRequest()
        connections = ConnectionPool(lambda _key: AsyncConnection(lambda: address), idle_seconds=0)
        async with connections.acquire_connection("idle") as idle:
            pass
        async with connections.acquire_connection("busy") as busy, connections.acquire_connection("other"):
            with assert_raises_reason("CANCELLED"):
                await idle.call(LIST_ENTRIES_PATH, request, "", None)
            with assert_raises_reason("UNAUTHENTICATED"):  # The server's answer.
                await busy.call(LIST_ENTRIES_PATH, request, "", None)
        with assert_raises_reason("UNAUTHENTICATED"):
            await connections.get_channel("idle", "").call(LIST_ENTRIES_PATH, request)
        await connections.close()
