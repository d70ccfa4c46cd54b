"""Sources, through a running registry."""

import tomllib

import pytest

from interlock_common.config.settings import Settings
from interlock_common.config.toml import validate_document
from interlock_host.admin.config_template import as_toml
from support.checks import assert_raises_reason, compute_sha256
from support.github import TOKEN
from support.packages import build_archive, write_package


def add_to_catalog(registry, name, data, sums="{digest}  {file}\n"):
    file = f"{name}-1.0.0.tar"
    write_package(
        registry.shelf,
        {file: data, "SHA256SUMS": sums.format(digest=compute_sha256(data), file=file).encode()},
    )
    return registry.shelf / file


def test_catalog_is_verified_on_every_fetch(registry):
    file = add_to_catalog(registry, "shelved", build_archive("shelved"))
    fetched = registry.reviewer.fetch_workflow("shelved@1.0.0", "shelf")
    assert (fetched.archive, fetched.package.source) == (build_archive("shelved"), "shelf")
    file.write_bytes(build_archive("shelved", prompt="Other."))
    with assert_raises_reason("TAMPERED"):
        registry.reviewer.fetch_workflow("shelved@1.0.0", "shelf")
    add_to_catalog(registry, "shelved", file.read_bytes())  # With the digest changed to match.
    with assert_raises_reason("TAMPERED"):
        registry.reviewer.fetch_workflow("shelved@1.0.0", "shelf")
    file.unlink()
    with assert_raises_reason("SOURCE_UNAVAILABLE"):
        registry.reviewer.fetch_workflow("shelved@1.0.0", "shelf")


def test_fetch_never_falls_back_to_another_source(registry):
    registry.reviewer.publish_workflow(build_archive("elsewhere"))
    registry.github.add_release("elsewhere-1.0.0.tar", build_archive("elsewhere"))
    registry.github.requests.clear()
    add_to_catalog(registry, "apart", build_archive("apart"), "\ufeff# Ours\r\n\r\n{digest} *./{file}\r\n")
    registry.reviewer.fetch_workflow("apart@1.0.0", "shelf")
    for selector, source in (("elsewhere@1.0.0", "shelf"), ("apart@1.0.0", ""), ("apart@1.0.0", "unknown")):
        with assert_raises_reason("NOT_FOUND"):
            registry.reviewer.fetch_workflow(selector, source)
    assert registry.github.requests == []


@pytest.mark.parametrize(
    ("selector", "holds", "sums", "reason"),
    [
        ("odd", "odd", "{digest}  {file}", "INVALID_REQUEST"),
        ("odd@1.0.0", "other", "{digest}  {file}", "TAMPERED"),
        ("odd@1.0.0", "odd", "{digest}  {file}\n" + "0" * 64 + "  {file}", "AMBIGUOUS_MATCH"),
        ("odd@1.0.0", "odd", "{file}", "SOURCE_UNAVAILABLE"),
    ],
)
def test_invalid_catalog_entry_is_rejected(registry, selector, holds, sums, reason):
    add_to_catalog(registry, "odd", build_archive(holds), sums)
    with assert_raises_reason(reason):
        registry.reviewer.fetch_workflow(selector, "shelf")
    assert registry.reviewer.workflows(holds) == []


def test_release_is_downloaded_once_and_token_is_not_stored(registry):
    registry.github.private = True
    registry.github.add_release("released-1.0.0.tar", build_archive("released"))
    fetched = registry.reviewer.fetch_workflow("released", "hub")
    assert (fetched.archive, fetched.package.source) == (build_archive("released"), "hub")
    registry.github.requests.clear()
    assert registry.reviewer.fetch_workflow("released@1.0.0", "hub") == fetched
    assert registry.github.requests == []
    written = [registry.log, *(path for path in registry.home.rglob("*") if path.is_file())]
    assert [path for path in written if TOKEN.encode() in path.read_bytes()] == []


@pytest.mark.parametrize(
    "source",
    [
        {},
        {"catalog": "/a", "github": "a/b"},
        {"catalog": "relative"},
        {"github": "a/.."},
        {"github": "a/b", "api": "http://example.com"},
        {"github": "a/b", "api": "https://me:ghp_secret@example.com"},
        {"github": "a/b", "token_variable": "ghp_secret"},
    ],
)
def test_invalid_source_is_rejected_without_echoing_secret(source):
    with assert_raises_reason("INVALID_REQUEST") as caught:
        validate_document(Settings, {"sources": {"team": source}}, "settings.toml")
    assert "sources.team" in caught.value.message
    assert "ghp_secret" not in caught.value.message


def test_settings_with_sources_round_trip():
    settings = Settings.model_validate({"sources": {"a": {"catalog": "~/a"}, "b": {"github": "a/.github"}}})
    assert Settings.model_validate(tomllib.loads(as_toml(settings))) == settings
