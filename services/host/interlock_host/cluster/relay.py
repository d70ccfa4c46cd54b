"""The client and the server of RelayService, which carries a call to a service in another process."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from interlock.errors import InterlockError, Reason, RequestError
from interlock.rpc.channel import Channel, find_method, open_stream
from interlock.rpc.server import is_read_only
from interlock.v1 import relay_pb2 as pb
from interlock.v1.identity_pb2 import Identity
from interlock.v1.relay_pb2_grpc import RelayServiceStub

RELAY_SERVICE = pb.DESCRIPTOR.services_by_name["RelayService"]


@dataclass(frozen=True)
class RelayServicer:
    """Runs relayed calls on this process's services, with the original caller's token."""

    machine: str
    get_local_channel: Callable[[str, str], Channel | None]  # By service and token.

    async def RelayChange(self, request: pb.RelayChangeRequest, caller: Identity) -> pb.RelayChangeResponse:
        """Runs a unary mutation, which continues if the relay disconnects."""
        channel, inner_request = self._unpack_call(request.call)
        return pb.RelayChangeResponse(
            response=(await channel.call(request.call.path, inner_request)).SerializeToString()
        )

    async def RelayRead(
        self, request: pb.RelayReadRequest, caller: Identity
    ) -> AsyncGenerator[pb.RelayReadResponse, None]:
        """Runs a read-only or streaming call, which is cancelled if the relay disconnects."""
        (channel, inner_request), path = self._unpack_call(request.call), request.call.path
        if not find_method(path).server_streaming:
            yield pb.RelayReadResponse(response=(await channel.call(path, inner_request)).SerializeToString())
            return
        async with open_stream(channel.stream(path, inner_request)) as responses:
            async for response in responses:
                yield pb.RelayReadResponse(response=response.SerializeToString())

    def _unpack_call(self, call: pb.RelayedCall) -> tuple[Channel, Message]:
        channel = self.get_local_channel(call.service, call.token)
        if channel is None or call.machine not in ("", self.machine):
            raise RequestError(
                Reason.UNAVAILABLE, f"Another process has the {call.service} service's address."
            )
        return channel, GetMessageClass(find_method(call.path).input_type).FromString(call.request)


@dataclass(frozen=True)
class RelayChannel(Channel):
    """Relays calls to `service`.

    Tries each cached address, and then refreshed ones in case it has restarted.
    """

    service: str
    machine: str
    get_token: Callable[[], str]
    find_addresses: Callable[[bool], Awaitable[Sequence[str]]]  # The argument is whether to refresh.
    connect: Callable[[str], Channel]
    make_unavailable_error: Callable[[InterlockError | None], InterlockError]  # From the last failure.

    async def call(self, path: str, request: Message, timeout: float | None = None) -> Any:
        try:
            async with asyncio.timeout(timeout):
                (response,) = [response async for response in self.stream(path, request)]
                return response
        except TimeoutError:
            raise RequestError(Reason.TIMED_OUT, "The call took too long.") from None

    async def stream(self, path: str, request: Message) -> AsyncGenerator[Any, None]:
        decode = GetMessageClass(find_method(path).output_type).FromString
        call = pb.RelayedCall(
            service=self.service,
            machine=self.machine,
            path=path,
            request=request.SerializeToString(),
            token=self.get_token(),
        )
        # Without a request id, the next replica would repeat a mutation that a dying one has committed.
        is_retryable, failure = getattr(request, "request_id", None) != "", None
        async with open_stream(self._iter_channels()) as channels:
            async for channel in channels:
                try:
                    async with open_stream(_send_call(channel, call)) as responses:
                        async for response in responses:
                            is_retryable = False
                            yield decode(response)
                    return
                except InterlockError as error:
                    if not error.has_reason(Reason.UNAVAILABLE):
                        raise
                    failure = error
                    if not is_retryable:
                        break
        raise self.make_unavailable_error(failure)

    async def _iter_channels(self) -> AsyncGenerator[Channel, None]:
        cached = await self.find_addresses(False)
        for _ in cached:  # The connection takes the next address after each failure.
            yield self.connect(",".join(cached))
        if (refreshed := await self.find_addresses(True)) != cached:
            for _ in refreshed:
                yield self.connect(",".join(refreshed))


async def _send_call(channel: Channel, call: pb.RelayedCall) -> AsyncGenerator[bytes, None]:
    relay, method = RelayServiceStub(channel.stub_channel), find_method(call.path)
    if method.server_streaming or is_read_only(method):
        async with open_stream(relay.RelayRead(pb.RelayReadRequest(call=call))) as responses:
            async for message in responses:
                yield message.response
    else:
        yield (await relay.RelayChange(pb.RelayChangeRequest(call=call))).response
