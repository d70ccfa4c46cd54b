"""Retries calls while another service is unavailable."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Any

from google.protobuf.message import Message

from interlock.errors import InterlockError, Reason
from interlock.rpc.channel import Channel, open_stream
from interlock.rpc.retry import RETRY_INTERVAL_SECONDS
from interlock_common.concurrency import run_uninterrupted


class RetryForeverChannel(Channel):
    """Retries UNAVAILABLE errors with no deadline. Buffers streams, so that a retry yields no duplicate."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    async def call(self, path: str, request: Message, timeout: float | None = None) -> Any:
        while True:
            try:
                pending_call = self._channel.call(path, request, timeout)
                # In a single process, cancellation could leave an action stored but never started.
                return await (
                    run_uninterrupted(pending_call) if getattr(request, "detach", False) else pending_call
                )
            except InterlockError as error:
                await _wait_before_retry(error)

    async def stream(self, path: str, request: Message) -> AsyncGenerator[Any, None]:
        buffered = None
        while buffered is None:
            try:
                async with open_stream(self._channel.stream(path, request)) as responses:
                    buffered = [response async for response in responses]
            except InterlockError as error:
                await _wait_before_retry(error)
        for response in buffered:
            yield response


async def _wait_before_retry(error: InterlockError) -> None:
    if not error.has_reason(Reason.UNAVAILABLE):
        raise error
    await asyncio.sleep(RETRY_INTERVAL_SECONDS)
