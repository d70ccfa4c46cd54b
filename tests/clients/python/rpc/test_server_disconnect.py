"""A client that stops reading and then disconnects causes no server error."""

import asyncio

import grpc

from interlock.rpc.channel import Channel
from interlock.rpc.server import GrpcServer
from interlock.v1 import observation_pb2 as pb
from interlock.v1.observation_pb2_grpc import ObservationServiceStub


class LargeResponseChannel(Channel):
    """Streams one response that is larger than a connection can buffer."""

    async def call(self, path, request, timeout=None):
        raise NotImplementedError

    async def stream(self, path, request):
        try:
            self.writing.set()
            yield pb.WatchResponse(events=[pb.Event(actor="x" * 2**24)])
        finally:
            self.ended.set()


async def test_disconnect_during_write_ends_stream_and_logs_nothing(caplog):
    handler = LargeResponseChannel()
    server = GrpcServer(pb.DESCRIPTOR.services_by_name.values(), lambda _token: handler, 2**20)
    async with grpc.aio.insecure_channel(await server.start_listening("127.0.0.1:0")) as channel:
        for _ in range(10):  # gRPC may detect the disconnect before the write fails.
            handler.writing, handler.ended = asyncio.Event(), asyncio.Event()
            watch = ObservationServiceStub(channel).Watch(pb.WatchRequest())
            await handler.writing.wait()
            await watch.initial_metadata()
            watch.cancel()
            await handler.ended.wait()
    await server.drain_calls(0)
    assert caplog.messages == []
