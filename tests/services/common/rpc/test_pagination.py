"""Keyset pagination of in-memory collections."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from interlock.v1.registry_pb2 import ListEntriesRequest as Request
from interlock_common.rpc.pagination import encode_page_token, get_page_size, paginate_items, parse_page_token
from support.checks import assert_raises_reason


@given(st.sets(st.text(min_size=1), max_size=12), st.integers(1, 5))
def test_paginate_returns_each_item_once_with_no_empty_page(items, size):
    page, token = paginate_items(items, str, Request(page_size=size))
    seen = list(page)
    while token:
        page, token = paginate_items(items, str, Request(page_size=size, page_token=token))
        assert 0 < len(page) <= size
        seen += page
    assert seen == sorted(items)


def test_paginate_with_change_between_pages_repeats_and_skips_nothing():
    _, token = paginate_items("bcde", str, Request(page_size=2))
    assert paginate_items("ade", str, Request(page_token=token)) == (["d", "e"], "")


def test_get_page_size_applies_default_and_maximum():
    assert [get_page_size(Request(page_size=size)) for size in (0, 7, 2**32 - 1)] == [100, 7, 1000]


@pytest.mark.parametrize("token", ["!", "é", "abc", "_w==", encode_page_token("not a number")])
def test_parse_page_token_invalid_is_rejected(token):
    with assert_raises_reason("INVALID_REQUEST"):
        parse_page_token(Request(page_token=token), int)
