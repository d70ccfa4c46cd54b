"""A client for GitHub's REST API that restricts where the token is sent and respects rate limits."""

import asyncio
import math
import os
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

import httpx2

from interlock.errors import Reason, RequestError
from interlock.version import VERSION
from interlock_common.config.settings import Source

_HEADERS = {
    "User-Agent": f"interlock/{VERSION}",
    "X-GitHub-Api-Version": "2022-11-28",
    "Accept-Encoding": "identity",  # Bodies are read raw, so decompression can't exceed a size limit.
}
_MAX_REDIRECTS = 5
_SESSION_TIMEOUT_SECONDS = 120
_IO_TIMEOUT_SECONDS = 20
_MAX_ERROR_BYTES = 64 * 2**10
_DEFAULT_RETRY_AFTER_SECONDS = 60
_MAX_RETRY_AFTER_SECONDS = 3600


class GitHubClient:
    """One source's API address and rate limit state."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.api = httpx2.URL(source.api)
        self.rate_limited_until = 0.0  # GitHub may ban a client that keeps sending requests while limited.

    @asynccontextmanager
    async def open_session(self) -> AsyncIterator["GitHubSession"]:
        """Yields a session whose requests share one deadline. Converts HTTP errors to SOURCE_UNAVAILABLE."""
        self.check_rate_limit()
        # Without TLS, a proxy could read the token.
        client = httpx2.AsyncClient(
            headers=_HEADERS, timeout=_IO_TIMEOUT_SECONDS, trust_env=self.api.scheme == "https"
        )
        try:
            async with client, asyncio.timeout(_SESSION_TIMEOUT_SECONDS):
                yield GitHubSession(self, client)
        except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
            # Only the error's type: its text can contain a header or a signed URL.
            raise _make_unavailable_error(
                f"The request to GitHub failed ({type(error).__name__}). Try again."
            ) from None

    def check_rate_limit(self) -> None:
        """Raises LIMIT_EXCEEDED while the last reported rate limit lasts."""
        if (seconds := math.ceil(self.rate_limited_until - time.monotonic())) > 0:
            advice = "" if self.source.token_variable else " A `token_variable` for the source raises it."
            raise RequestError(
                Reason.LIMIT_EXCEEDED,
                f"GitHub's rate limit is reached. Try again in {seconds} s.{advice}",
                limit="github_rate",
                retry_after=seconds,
            )


class GitHubSession:
    """Sends requests over one HTTP client, and follows redirects without the token."""

    def __init__(self, github: GitHubClient, client: httpx2.AsyncClient) -> None:
        self._github = github
        self._client = client

    async def get(self, address: str, accept: str, max_bytes: int) -> tuple[bytes, str]:
        """Returns the body at the API URL `address`, up to `max_bytes`, and the next page's URL or ""."""
        url, api = httpx2.URL(address), self._github.api
        if (url.scheme, url.netloc) != (api.scheme, api.netloc):
            raise _make_unavailable_error(
                "GitHub's response points outside the source's `api`, so it was not followed."
            )
        credentials = self._get_auth_headers()
        for redirects in range(_MAX_REDIRECTS + 1):
            async with self._client.stream("GET", url, headers={"Accept": accept} | credentials) as response:
                if response.status_code == httpx2.codes.OK:
                    return await _read_body(response, max_bytes), response.links.get("next", {}).get(
                        "url", ""
                    )
                if not response.has_redirect_location:
                    raise await self._make_response_error(response, redirected=redirects > 0)
            url, credentials = url.join(response.headers["Location"]), {}
            if url.scheme != "https" and (url.scheme, url.host) != (api.scheme, api.host):
                raise _make_unavailable_error(
                    "GitHub redirected to an address without TLS, so it was not followed."
                )
        raise _make_unavailable_error(f"GitHub redirected more than {_MAX_REDIRECTS} times.")

    def _get_auth_headers(self) -> dict[str, str]:
        if not (variable := self._github.source.token_variable):
            return {}
        token = os.environ.get(variable, "").strip()
        if not (token and token.isascii() and token.isprintable()):
            raise _make_unavailable_error(
                "The source's `token_variable` names no token in the server's environment."
            )
        return {"Authorization": f"Bearer {token}"}

    async def _make_response_error(self, response: httpx2.Response, *, redirected: bool) -> RequestError:
        if seconds := await _parse_retry_after(response):
            self._github.rate_limited_until = time.monotonic() + seconds
            self._github.check_rate_limit()
        if response.is_server_error:
            advice = "Try again."
        elif redirected:
            advice = (
                "That was after a redirect, which gets no token. If the repository moved, update its name "
                "in the settings."
            )
        else:
            advice = "Check the repository's name, and that the source's token may read its contents."
        return _make_unavailable_error(f"GitHub responded with status {response.status_code}. {advice}")


async def _parse_retry_after(response: httpx2.Response) -> float:
    """Returns the seconds until the rate limit ends, or 0 if `response` is not a rate limit error."""
    headers, is_too_many_requests = response.headers, response.status_code == httpx2.codes.TOO_MANY_REQUESTS
    if not is_too_many_requests and response.status_code != httpx2.codes.FORBIDDEN:
        return 0
    if (retry_after := headers.get("Retry-After", "")).isdecimal():
        seconds = float(retry_after)
    elif headers.get("X-RateLimit-Remaining") == "0" and headers.get("X-RateLimit-Reset", "").isdecimal():
        seconds = float(headers["X-RateLimit-Reset"]) - time.time()
    elif is_too_many_requests or b"rate limit" in await _read_body(response, _MAX_ERROR_BYTES):
        seconds = _DEFAULT_RETRY_AFTER_SECONDS
    else:
        return 0
    return min(max(seconds, 1), _MAX_RETRY_AFTER_SECONDS)


async def _read_body(response: httpx2.Response, max_bytes: int) -> bytes:
    body = bytearray()
    async with aclosing(response.aiter_raw()) as chunks:
        async for chunk in chunks:
            body += chunk
            if len(body) > max_bytes:
                raise RequestError(
                    Reason.LIMIT_EXCEEDED,
                    f"GitHub's response is over {max_bytes:,} bytes.",
                    limit="download_bytes",
                )
    return bytes(body)


def _make_unavailable_error(message: str) -> RequestError:
    return RequestError(Reason.SOURCE_UNAVAILABLE, message)
