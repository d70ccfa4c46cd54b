"""Failover between several addresses.

Each address is a proxy to the same server, as replicas share one database.
"""

import asyncio
import socket
import time
from contextlib import asynccontextmanager, suppress

from anyio.from_thread import start_blocking_portal

from interlock import AsyncClient, Client
from interlock.rpc.channel import Channel
from interlock.rpc.server import GrpcServer
from interlock.v1 import guarded_action_pb2 as pb
from support.checks import get_state


class TcpProxy:
    """Forwards connections to `target`, and can drop requests or responses."""

    def __init__(self, target):
        self.target, self.writers, self.connections = target.split(":"), [], 0
        self.forwards_requests = self.forwards_responses = True

    async def __aenter__(self):
        self.server = await asyncio.start_server(self._forward_connection, "127.0.0.1")
        self.address = f"127.0.0.1:{self.server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_error):
        self.close()

    def close(self):
        self.server.close()
        for writer in self.writers:
            writer.close()

    async def _forward_connection(self, reader, writer):
        self.connections += 1
        target_reader, target_writer = await asyncio.open_connection(*self.target)
        self.writers += [writer, target_writer]
        with suppress(OSError, asyncio.CancelledError):
            await asyncio.gather(
                self._copy_stream(reader, target_writer, "forwards_requests"),
                self._copy_stream(target_reader, writer, "forwards_responses"),
            )

    async def _copy_stream(self, reader, writer, flag_name):
        while data := await reader.read(2**16):
            if getattr(self, flag_name) and not writer.is_closing():
                writer.write(data)


class BlockingChannel(Channel):
    """Blocks its event loop for longer than the keepalive timeout."""

    call_count = 0

    async def call(self, path, request, timeout=None):
        self.call_count += 1
        time.sleep(7.5)  # noqa: ASYNC251
        return pb.GetStatusResponse(version="busy")

    def stream(self, path, request):
        raise NotImplementedError


@asynccontextmanager
async def serve_channel(channel, *, draining=False):
    server = GrpcServer(pb.DESCRIPTOR.services_by_name.values(), lambda _token: channel, 2**20)
    if draining:
        await server.dispatcher.drain_calls(0)
    yield await server.start_listening("127.0.0.1:0")
    await server.grpc.stop(None)


def test_call_skips_dead_and_draining_servers_without_retry_timeout(plain_server):
    with (
        socket.socket() as unconnected_socket,
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(serve_channel(None, draining=True)) as draining,
    ):
        unconnected_socket.bind(("127.0.0.1", 0))
        addresses = f"127.0.0.1:{unconnected_socket.getsockname()[1]}, {draining},{plain_server.address},"
        with Client(addresses, plain_server.issue_token("hasty", "monitor"), patience=0) as client:
            assert client.status().version


async def test_call_with_lost_response_retries_on_next_address_and_runs_once(plain_server):
    async with (
        TcpProxy(plain_server.address) as first,
        TcpProxy(plain_server.address) as second,
        AsyncClient([first.address, second.address], plain_server.issue_token("once", "agent")) as agent,
    ):
        await agent.status()
        first.forwards_responses = False
        write_task = asyncio.create_task(agent.write("once.txt", "1"))
        while not list(plain_server.reviewer.actions(requester="once")):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        assert not second.connections
        first.close()
        assert [(await write_task).id] == [
            action.id for action in plain_server.reviewer.actions(requester="once")
        ]


async def test_failover_leaves_stalled_server_but_not_busy_one(plain_server):
    busy, action = BlockingChannel(), plain_server.agent.write("stalled.txt", "1")
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(serve_channel(busy)) as slow:
        async with (
            TcpProxy(plain_server.address) as first,
            TcpProxy(plain_server.address) as second,
            AsyncClient(
                [first.address, second.address], plain_server.issue_token("stalled", "reviewer")
            ) as client,
            AsyncClient(
                [slow, plain_server.address], plain_server.issue_token("patient", "monitor")
            ) as slow_client,
        ):
            status_task = asyncio.create_task(slow_client.status())
            events = client.watch(action_id=action.id)
            received = [await anext(events)]
            first.forwards_requests = first.forwards_responses = False
            wait_task = asyncio.create_task(client.wait(action.id))
            plain_server.approve_action(action)

            assert get_state(await wait_task) == "EXECUTED"
            while get_state(received[-1].action) != "EXECUTED":
                received.append(await anext(events))
            await events.aclose()
            direct = plain_server.monitor.watch(action_id=action.id)
            assert received == [next(direct) for _ in received]
            assert ((await status_task).version, busy.call_count) == ("busy", 1)
