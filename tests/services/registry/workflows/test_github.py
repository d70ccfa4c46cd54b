"""Fetching packages from a fake GitHub's releases."""

import asyncio
import time

import pytest

from interlock_common.config.settings import Source
from interlock_common.workflows.archive import MAX_ARCHIVE_BYTES
from interlock_common.workflows.versions import Selector
from interlock_registry.workflows.sources.resolver import SourceResolver
from support.checks import assert_raises_reason, compute_sha256
from support.github import TOKEN, FakeGitHub
from support.packages import build_archive

FILE = "tidy-1.0.0.tar"


@pytest.fixture
def github(monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", TOKEN)
    with FakeGitHub() as running:
        yield running


def make_fetcher(github, repository="team/flows"):
    sources = SourceResolver({"hub": Source(github=repository, api=github.api, token_variable="HUB_TOKEN")})
    return lambda selector="tidy": asyncio.run(sources.fetch_package("hub", Selector.from_text(selector)))


def test_latest_is_highest_full_release_on_any_page(github):
    def add_release(version, **options):
        github.add_release(f"tidy-{version}.tar", build_archive("tidy", version), **options)

    add_release("1.10.0")
    for number in range(200):
        github.add_release(f"other-{number}.zip", b"")
    add_release("1.9.0")
    add_release("2.0.0-rc.1")
    add_release("3.0.0", prerelease=True)
    add_release("4.0.0", draft=True)
    add_release("5.0.0", state="open")
    fetch = make_fetcher(github)
    assert fetch().workflow.version == "1.10.0"
    assert len(github.requests) == 3 + 2
    assert [fetch(f"tidy@{version}").workflow.version for version in ("2.0.0-rc.1", "3.0.0")] == [
        "2.0.0-rc.1",
        "3.0.0",
    ]
    with assert_raises_reason("NOT_FOUND"):
        fetch("tidy@4.0.0")


@pytest.mark.parametrize("streams", [False, True])
def test_redirect_drops_token(github, streams):
    github.streams = streams
    github.add_release(FILE, build_archive())
    assert make_fetcher(github, "team/old")().archive == build_archive()
    assert github.requests == [
        ("/repos/team/old/releases", f"Bearer {TOKEN}"),
        ("/repositories/1/releases", None),
        ("/repos/team/flows/releases/assets/0", f"Bearer {TOKEN}"),
        *([] if streams else [("/signed/0", None)]),
    ]


def test_url_outside_api_is_not_followed(github):
    github.add_release(FILE, build_archive(), url=f"{github.storage}/signed/0")
    for answer in (None, (200, {"Link": f'<{github.storage}/signed/0>; rel="next"'}, b"[]")):
        github.answer = answer
        with assert_raises_reason("SOURCE_UNAVAILABLE"):
            make_fetcher(github)()
    assert [path for path, _ in github.requests] == ["/repos/team/flows/releases"] * 2


def test_redirect_to_other_host_requires_tls(github):
    github.answer = (302, {"Location": github.storage.replace("127.0.0.1", "localhost")}, b"")
    with assert_raises_reason("SOURCE_UNAVAILABLE"):
        make_fetcher(github)()
    assert len(github.requests) == 1


@pytest.mark.parametrize(
    ("data", "fields", "reason"),
    [
        (build_archive(prompt="Other."), {"digest": f"sha256:{compute_sha256(build_archive())}"}, "TAMPERED"),
        (build_archive(version="0.9.0"), {}, "TAMPERED"),
        (build_archive(), {"digest": None}, "INVALID_PACKAGE"),
        (b"not a package", {}, "INVALID_PACKAGE"),
        (bytes(MAX_ARCHIVE_BYTES + 1), {}, "LIMIT_EXCEEDED"),
    ],
    ids=["changed", "mislabelled", "no digest", "no archive", "too large"],
)
def test_unverifiable_asset_is_rejected(github, data, fields, reason):
    github.add_release(FILE, data, **fields)
    with assert_raises_reason(reason):
        make_fetcher(github)()


def test_version_with_two_digests_is_ambiguous(github):
    github.add_release(FILE, build_archive())
    github.add_release(FILE, build_archive())
    assert make_fetcher(github)().archive == build_archive()
    github.add_release(FILE, build_archive(prompt="Other."), prerelease=True)
    with assert_raises_reason("AMBIGUOUS_MATCH"):
        make_fetcher(github)()


@pytest.mark.parametrize("status", [403, 429])
@pytest.mark.parametrize(("kind", "seconds"), [("primary", 900), ("retry-after", 300), ("secondary", 60)])
def test_rate_limit_is_reported_and_respected(github, status, kind, seconds):
    headers = {"x-ratelimit-remaining": int(kind != "primary"), "x-ratelimit-reset": int(time.time()) + 900}
    headers |= {"retry-after": seconds} if kind == "retry-after" else {}
    github.answer = (status, headers, b'{"message": "Over a secondary rate limit."}')
    fetch = make_fetcher(github)
    for _ in range(2):
        with assert_raises_reason("LIMIT_EXCEEDED") as caught:
            fetch()
        assert int(caught.value.metadata["retry_after"]) == pytest.approx(seconds, abs=30)
    assert len(github.requests) == 1


def test_fetch_failure_is_reported_and_not_cached(github, monkeypatch):
    github.add_release(FILE, build_archive())
    fetch = make_fetcher(github)
    failures = [(status, {}, b"<html>") for status in (200, 401, 403, 404, 502)]
    for answer in (*failures, (307, {"Location": "/again"}, b"")):
        github.answer = answer
        with assert_raises_reason("SOURCE_UNAVAILABLE"):
            fetch()
    github.answer = (200, {"Link": f'<{github.api}/again>; rel="next"'}, b"[]")
    with assert_raises_reason("LIMIT_EXCEEDED"):
        fetch()
    github.answer = None
    assert fetch().archive == build_archive()
    monkeypatch.delenv("HUB_TOKEN")
    with assert_raises_reason("SOURCE_UNAVAILABLE"):
        fetch()


def test_dropped_connection_is_reported(github):
    github.answer = (200, {"Transfer-Encoding": "chunked"}, b"")
    with assert_raises_reason("SOURCE_UNAVAILABLE"):
        make_fetcher(github)()
