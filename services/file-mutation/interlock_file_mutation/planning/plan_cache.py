"""Caches a plan between its preview and the run that usually follows."""

import threading
import time
from collections import OrderedDict
from typing import Generic, TypeVar

T = TypeVar("T")


class PlanCache(Generic[T]):
    """A thread-safe cache bounded by `max_bytes` and `ttl_seconds`, with FIFO eviction.

    Each value is returned once.
    """

    def __init__(self, max_bytes: int, ttl_seconds: float) -> None:
        self._max_bytes = max_bytes
        self._ttl_seconds = ttl_seconds
        self._entries = OrderedDict[str, tuple[T, int, float]]()
        self._total_bytes = 0
        self._lock = threading.RLock()

    def put(self, key: str, value: T, size: int) -> None:
        """Stores `value` under `key`, unless its `size` in bytes exceeds the capacity."""
        if size > self._max_bytes:
            return
        with self._lock:
            self.pop(key)
            self._entries[key] = value, size, time.monotonic() + self._ttl_seconds
            self._total_bytes += size
            self.evict_entries()

    def pop(self, key: str) -> T | None:
        """Removes and returns the value of `key`, or returns None."""
        with self._lock:
            value, size, _ = self._entries.pop(key, (None, 0, 0))
            self._total_bytes -= size
            return value

    def evict_entries(self) -> None:
        """Evicts the oldest entries while they are expired or the cache is over capacity."""
        with self._lock:
            while self._entries:
                key, (_, _, expires_at) = next(iter(self._entries.items()))
                if self._total_bytes <= self._max_bytes and time.monotonic() < expires_at:
                    return
                self.pop(key)
