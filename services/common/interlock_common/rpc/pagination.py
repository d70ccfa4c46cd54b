"""Keyset pagination: a page token encodes the key of the previous page's last item."""

import base64
from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

from interlock.errors import Reason, RequestError

T = TypeVar("T")
MAX_PAGE_BYTES = 3 * 2**20  # Under the 4 MiB that gRPC clients take by default.
_DEFAULT_PAGE_SIZE = 100
_MAX_PAGE_SIZE = 1000


class PageRequest(Protocol):
    """The pagination fields of a List request."""

    page_size: int
    page_token: str


def get_page_size(request: PageRequest) -> int:
    """Returns `request.page_size` with the default and the maximum applied."""
    return min(request.page_size or _DEFAULT_PAGE_SIZE, _MAX_PAGE_SIZE)


def parse_page_token(request: PageRequest, parse: Callable[[str], T]) -> T | None:
    """Returns the key in `request.page_token`, converted by `parse`, or None for the first page."""
    if not request.page_token:
        return None
    try:
        return parse(base64.b64decode(request.page_token, b"-_", validate=True).decode())
    except ValueError:
        raise RequestError(Reason.INVALID_REQUEST, "page_token was not returned by this RPC.") from None


def encode_page_token(key: object) -> str:
    """Returns the token of the page that starts after `key`."""
    return base64.urlsafe_b64encode(str(key).encode()).decode()


def paginate_items(items: Iterable[T], key: Callable[[T], str], request: PageRequest) -> tuple[list[T], str]:
    """Sorts the in-memory `items` by `key`, and returns the requested page and the next page's token."""
    after, size = parse_page_token(request, str) or "", get_page_size(request)
    remaining = sorted((item for item in items if key(item) > after), key=key)
    return remaining[:size], encode_page_token(key(remaining[size - 1])) if len(remaining) > size else ""
