"""Retries calls during a server restart, a failover or rate limiting."""

import math
import time
from collections.abc import Callable
from typing import Any

from google.protobuf.message import Message

from interlock.errors import InterlockError, Reason
from interlock.rpc.connection import Connection, RemoteChannel

RETRY_INTERVAL_SECONDS = 0.2  # Between a service's attempts to reach another service or its database.


class RetryState:
    """Backoff for one call. Retries UNAVAILABLE and rate-limit errors for `timeout_seconds` after the first
    failure.

    Each of the connection's addresses gets one attempt, however short the timeout is.
    """

    def __init__(self, connection: Connection, timeout_seconds: float) -> None:
        self._connection = connection
        self._timeout_seconds = timeout_seconds
        self._failed_at: float | None = None
        self._round_errors: list[InterlockError] = []

    async def wait_before_retry(self, error: InterlockError) -> None:
        """Sleeps until the next attempt, or raises if `error` is not retryable or the timeout has passed."""
        now = time.monotonic()
        if self._failed_at is None:
            self._failed_at = now
        elapsed = now - self._failed_at
        delay = min(0.05 + elapsed / 4, 1)
        if error.has_reason(Reason.LIMIT_EXCEEDED) and "retry_after" in error.metadata:
            retry_after = float(error.metadata["retry_after"])
            if elapsed + retry_after > self._timeout_seconds:
                raise error
            delay = max(delay, retry_after)
        elif not error.has_reason(Reason.UNAVAILABLE):
            raise error
        else:
            self._round_errors.append(error)
            if len(self._round_errors) < self._connection.address_count:
                return
            errors, self._round_errors = self._round_errors, []
            tls_errors = [failure for failure in errors if "tls" in failure.metadata]
            # A TLS error needs a manual fix, so it is retried only if the timeout is infinite.
            if elapsed >= self._timeout_seconds or (
                tls_errors == errors and self._timeout_seconds < math.inf
            ):
                raise (tls_errors or errors)[0]
        await self._connection.sleep(delay)


class RetryingChannel(RemoteChannel):
    """Retries unary calls, which is safe because every mutation carries a request id."""

    def __init__(self, connection: Connection, token: Callable[[], str], seconds: float) -> None:
        super().__init__(connection, token)
        self._timeout_seconds = seconds

    async def call(self, path: str, request: Message, timeout: float | None = None) -> Any:
        retry_state = RetryState(self._connection, self._timeout_seconds)
        while True:
            try:
                return await super().call(path, request, timeout)
            except InterlockError as error:
                await retry_state.wait_before_retry(error)
