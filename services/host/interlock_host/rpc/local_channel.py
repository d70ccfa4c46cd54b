"""Calls servicers in this process, with the access checks and errors that a call over gRPC gets."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from typing import Any

from google.protobuf.message import Message

from interlock.errors import Reason, RequestError
from interlock.rpc.channel import Channel, find_method, open_stream
from interlock.rpc.server import to_public_error
from interlock.v1.identity_pb2 import Identity
from interlock_common.auth.acl import authorize_call


class InProcessChannel(Channel):
    """Authorizes each call, and runs `Rpc(request, caller)` on the entry of `servicers` for its gRPC service.

    Messages are not copied, so neither side may modify one that it has passed or received.
    """

    def __init__(self, servicers: Mapping[str, object], get_caller: Callable[[], Identity]) -> None:
        self._servicers = servicers
        self._get_caller = get_caller

    async def call(self, path: str, request: Message, timeout: float | None = None) -> Any:
        try:
            pending_call = self._dispatch(path, request)
            if timeout is None:
                return await pending_call
            async with asyncio.timeout(timeout):
                return await pending_call
        except TimeoutError:
            raise RequestError(Reason.TIMED_OUT, "The call took too long.") from None
        except Exception as error:
            raise to_public_error(error) from None

    async def stream(self, path: str, request: Message) -> AsyncGenerator[Any, None]:
        try:
            async with open_stream(self._dispatch(path, request)) as responses:
                async for response in responses:
                    yield response
        except Exception as error:
            raise to_public_error(error) from None

    def _dispatch(self, path: str, request: Message) -> Any:
        caller = self._get_caller()
        authorize_call(caller, path)
        method = find_method(path)
        servicer = self._servicers.get(method.containing_service.full_name)
        if servicer is None:
            raise RequestError(Reason.UNAVAILABLE, "The service is starting or stopping. Try again shortly.")
        return getattr(servicer, method.name)(request, caller)
