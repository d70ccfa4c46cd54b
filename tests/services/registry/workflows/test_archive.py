"""Packing and unpacking of workflow archives."""

import io
import os
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interlock import InterlockError
from interlock_common.workflows.archive import (
    MAX_ARCHIVE_BYTES,
    MAX_FILE_BYTES,
    MAX_FILE_COUNT,
    pack,
    unpack_archive,
)
from support.checks import assert_raises_reason, compute_sha256
from support.packages import build_archive, build_tar, make_package_files, write_package


def test_pack_is_reproducible(tmp_path):
    windows = {
        path: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n") for path, data in make_package_files().items()
    }
    other = write_package(tmp_path / "other", dict(reversed(windows.items())) | {".env": b"KEY=1"})
    for path in make_package_files():
        os.utime(other / path, (1, 1))
        (other / path).chmod(0o700)
    packed = pack(write_package(tmp_path / "plain", make_package_files()))
    assert pack(other) == packed
    # Published digests depend on this value, on every system and Python version.
    assert (
        compute_sha256(packed)
        == unpack_archive(packed).sha256
        == "152b3b63cb12db8d322b5ce7b880efecebbd3013c002c319b562980d95cae83f"
    )
    with tarfile.open(fileobj=io.BytesIO(packed)) as read:
        assert {member.name: read.extractfile(member).read() for member in read} == make_package_files()


@pytest.mark.parametrize("linked", ["prompts", "prompts/work.md", "workflow.toml"])
def test_pack_rejects_symlinks(tmp_path, linked):
    directory = write_package(tmp_path / "package", make_package_files())
    (directory / linked).rename(tmp_path / "outside")
    (directory / linked).symlink_to(tmp_path / "outside")
    with assert_raises_reason("INVALID_PACKAGE"):
        pack(directory)


def test_pack_rejects_fifo_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "workflow.toml")
    with assert_raises_reason("INVALID_PACKAGE"):
        pack(tmp_path)


@pytest.mark.parametrize(
    "member",
    [
        *("../up", "/root", "a/../../up", "a//b", "a\\b", "C:a", "a\x1b[2J"),
        *("workflow.toml", "Workflow.TOML", "PROMPTS/work.md"),
        *({"name": "a", "type": kind, "linkname": "b"} for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE)),
        *(
            {"name": "a", "type": kind}
            for kind in (tarfile.FIFOTYPE, tarfile.CHRTYPE, tarfile.GNUTYPE_SPARSE)
        ),
        {"name": "a", "pax_headers": {"path": "workflow.toml"}},
    ],
    ids=ascii,
)
def test_unpack_rejects_special_or_colliding_members(member):
    assert (
        unpack_archive(build_tar(make_package_files(), "harmless")).get_text("prompts/work.md")
        == "Tidy up.\n"
    )
    with assert_raises_reason("INVALID_PACKAGE") as caught:
        unpack_archive(build_tar(make_package_files(), member))
    assert "path" in caught.value.metadata


@pytest.mark.parametrize(
    ("data", "limit"),
    [
        (build_archive() + bytes(MAX_ARCHIVE_BYTES), "archive_bytes"),
        (build_archive(prompt="a" * (MAX_FILE_BYTES + 1)), "file_bytes"),
        (build_tar(make_package_files(), *map(str, range(MAX_FILE_COUNT))), "files"),
        (build_tar(make_package_files(), mode="w:gz"), None),
        (build_archive()[:1700], None),
        (build_archive() + build_archive(), None),
        (b"", None),
        (build_archive(more="a = " + "[" * 5000), None),
        (build_archive(more="a = " + "1" * 5000), None),
        (build_tar(make_package_files() | {"prompts/work.md": "é".encode("utf-16")}), None),
    ],
    ids=["large", "long", "many", "compressed", "cut", "joined", "empty", "deep", "digits", "utf-16"],
)
def test_unpack_rejects_oversized_or_corrupt_archive(data, limit):
    with assert_raises_reason("INVALID_PACKAGE") as caught:
        unpack_archive(data)
    assert caught.value.metadata.get("limit") == limit


@settings(max_examples=300)
@given(st.integers(0, 500), st.binary(min_size=1, max_size=12) | st.just(b"\xff" * 12))
def test_unpack_fuzzed_header_rejects_or_returns_complete_prompt(offset, noise):
    damaged = bytearray(build_archive())
    damaged[offset : offset + len(noise)] = noise
    damaged[148:156] = b" " * 8
    damaged[148:156] = b"%06o\0 " % sum(damaged[:512])  # Or the checksum would stop them all.
    try:
        outcome = unpack_archive(bytes(damaged)).get_text("prompts/work.md")
    except InterlockError as error:
        outcome = error.reason
    assert outcome in ("Tidy up.\n", "INVALID_PACKAGE")
