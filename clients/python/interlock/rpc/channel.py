"""The interface under the generated stubs, for both remote and in-process calls."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import aclosing
from functools import cache, partial
from typing import Any, TypeVar, cast

import grpc
from google.protobuf import descriptor_pool
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

T = TypeVar("T")


class Channel(ABC):
    """Makes RPCs with one caller's identity. A failed call raises InterlockError."""

    @abstractmethod
    async def call(self, path: str, request: Message, timeout: float | None = None) -> Any:
        """Makes a unary call."""

    @abstractmethod
    def stream(self, path: str, request: Message) -> AsyncGenerator[Any, None]:
        """Makes a server-streaming call, which ends when the generator is closed."""

    @property
    def stub_channel(self) -> grpc.aio.Channel:
        """This channel, typed as the argument of a generated stub."""
        return cast(grpc.aio.Channel, self)

    def unary_unary(self, path: str, **_codecs: object) -> object:
        """Called by a generated stub to bind the unary RPC at `path`."""
        return partial(self.call, path)

    def unary_stream(self, path: str, **_codecs: object) -> object:
        """Called by a generated stub to bind the server-streaming RPC at `path`."""
        return partial(self.stream, path)


def open_stream(call: AsyncIterable[T]) -> aclosing[AsyncGenerator[T, None]]:
    """Returns a context manager that cancels the streaming `call` on exit."""
    return aclosing(cast(AsyncGenerator[T, None], call))


@cache
def find_method(path: str) -> MethodDescriptor:
    """Returns the descriptor of the RPC at `path`, such as `/interlock.v1.RegistryService/Resolve`."""
    method: MethodDescriptor = descriptor_pool.Default().FindMethodByName(path[1:].replace("/", "."))
    return method
