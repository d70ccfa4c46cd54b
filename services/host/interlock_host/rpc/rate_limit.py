"""Limits each caller's call rate and open streams, so that one caller can't starve the others."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import cache
from time import monotonic

from interlock.errors import Reason, RequestError
from interlock.rpc.channel import find_method
from interlock.rpc.server import is_read_only
from interlock.v1.identity_pb2 import Identity
from interlock_common.config.settings import Limits

_WAIT_PATH = "/interlock.v1.GuardedActionService/Wait"
_BURST_SECONDS = 1
_STREAM_RETRY_AFTER_SECONDS = 1
_MAX_CONCURRENT_READS = 32
_MIN_EVICTION_THRESHOLD = 1024


class RateLimiter:
    """One caller's limits. The call rate is a leaky bucket that holds one second of calls."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._seconds_per_call = 1 / limits.calls_per_second
        self._empty_at = 0.0  # The monotonic time at which the bucket is empty.
        self._stream_count = 0
        self._read_semaphore = asyncio.Semaphore(_MAX_CONCURRENT_READS)

    @property
    def is_idle(self) -> bool:
        """Whether no stream is open and the bucket is empty, so that the limiter can be evicted."""
        return not self._stream_count and self._empty_at <= monotonic()

    def acquire(self) -> None:
        """Counts one call. Raises LIMIT_EXCEEDED above `limits.calls_per_second`."""
        now = monotonic()
        backlog_seconds = max(self._empty_at - now, 0) + self._seconds_per_call
        if backlog_seconds > _BURST_SECONDS:
            raise self._make_error("calls_per_second", "Slow down", backlog_seconds - _BURST_SECONDS)
        self._empty_at = now + backlog_seconds

    def limit_call(self, path: str) -> AbstractAsyncContextManager[None]:
        """Returns the concurrency limit of the unary RPC at `path`.

        Wait counts as a stream, and reads queue. A mutation never queues: it can last as long as its command.
        """
        if path == _WAIT_PATH:
            return self.limit_stream()
        return self._read_semaphore if _is_read_path(path) else nullcontext()

    @asynccontextmanager
    async def limit_stream(self) -> AsyncIterator[None]:
        """Counts one open stream during the block. Raises LIMIT_EXCEEDED above `limits.streams`."""
        if self._stream_count >= self._limits.streams:
            raise self._make_error("streams", "End a watch or a wait", _STREAM_RETRY_AFTER_SECONDS)
        self._stream_count += 1
        try:
            yield
        finally:
            self._stream_count -= 1

    def _make_error(self, limit: str, hint: str, retry_after_seconds: float) -> RequestError:
        maximum = getattr(self._limits, limit)
        message = f"This caller is at the limit {limit} ({maximum:,}). {hint}, and try again."
        retry_after = f"{retry_after_seconds + 0.0005:.3f}"  # Rounded up.
        return RequestError(Reason.LIMIT_EXCEEDED, message, limit=limit, retry_after=retry_after)


class RateLimiters:
    """A limiter for each name and role, shared by all of that caller's tokens and connections."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._limiters: dict[tuple[str, int], RateLimiter] = {}
        self._eviction_threshold = _MIN_EVICTION_THRESHOLD

    def get_limiter(self, caller: Identity) -> RateLimiter:
        """Returns the limiter of `caller`. Creating one evicts the idle limiters if there are many."""
        if limiter := self._limiters.get(key := (caller.name, caller.role)):
            return limiter
        if len(self._limiters) >= self._eviction_threshold:
            self._limiters = {key: other for key, other in self._limiters.items() if not other.is_idle}
            self._eviction_threshold = 2 * len(self._limiters) + _MIN_EVICTION_THRESHOLD
        return self._limiters.setdefault(key, RateLimiter(self._limits))


@cache
def _is_read_path(path: str) -> bool:
    return is_read_only(find_method(path))
