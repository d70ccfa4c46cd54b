"""The path of a call through the host: authenticate the caller, apply its rate limits, route the call."""

from collections.abc import AsyncGenerator, Callable
from contextlib import nullcontext
from typing import Any, NamedTuple, Self

from google.protobuf.message import Message

from interlock.errors import Reason, RequestError
from interlock.rpc.channel import Channel, open_stream
from interlock.v1.identity_pb2 import ROLE_SERVICE, Identity
from interlock_common.auth.tokens import TokenAuthority
from interlock_host.rpc.rate_limit import RateLimiter, RateLimiters


class Caller(NamedTuple):
    """An authenticated identity, and the source of the token that proves it to another process."""

    identity: Identity
    get_token: Callable[[], str]
    check_revocation: Callable[[], None] = lambda: None

    @classmethod
    def from_token(cls, tokens: TokenAuthority, token: str) -> Self:
        """Verifies `token`. Raises as `TokenAuthority.verify_token` does."""
        version = tokens.revocation_version

        def check_revocation() -> None:
            if tokens.revocation_version != version:
                tokens.verify_token(token)

        return cls(tokens.verify_token(token), lambda: token, check_revocation)

    def get_current_identity(self) -> Identity:
        """Returns `identity`, unless its token was revoked while the call was queued or being routed."""
        self.check_revocation()
        return self.identity


class CallDispatcher(Channel):
    """Authenticates each call once, and sends it to the channel that `route_call(caller, path)` returns.

    Without `rate_limiters` no limit applies, as for internal calls and those that another process admitted.
    """

    def __init__(
        self,
        authenticate: Callable[[], Caller],
        route_call: Callable[[Caller, str], Channel],
        rate_limiters: RateLimiters | None = None,
    ) -> None:
        self._authenticate = authenticate
        self._route_call = route_call
        self._rate_limiters = rate_limiters

    async def call(self, path: str, request: Message, timeout: float | None = None) -> Any:
        caller, limiter = self._accept_call()
        async with limiter.limit_call(path) if limiter else nullcontext():
            return await self._route_call(caller, path).call(path, request, timeout)

    async def stream(self, path: str, request: Message) -> AsyncGenerator[Any, None]:
        caller, limiter = self._accept_call()
        async with (
            limiter.limit_stream() if limiter else nullcontext(),
            open_stream(self._route_call(caller, path).stream(path, request)) as responses,
        ):
            async for response in responses:
                self._revalidate_caller(caller)
                yield response

    def _accept_call(self) -> tuple[Caller, RateLimiter | None]:
        """Authenticates first, so that a revoked token can't use up the limits of its replacement."""
        caller = self._authenticate()
        if self._rate_limiters is None or caller.identity.role == ROLE_SERVICE:
            return caller, None
        limiter = self._rate_limiters.get_limiter(caller.identity)
        limiter.acquire()
        return caller, limiter

    def _revalidate_caller(self, caller: Caller) -> None:
        """During a long stream a token can expire, be revoked or have its key retired."""
        try:
            self._authenticate()
        except RequestError:
            if caller.identity.role != ROLE_SERVICE:
                raise
            raise RequestError(Reason.UNAVAILABLE, "The signing key has changed. Call again.") from None
