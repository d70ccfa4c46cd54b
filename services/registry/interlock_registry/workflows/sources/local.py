"""A source that is a directory of archives, with their digests in a SHA256SUMS file."""

import re
from pathlib import Path

from interlock.errors import Reason, RequestError
from interlock.home import expand_user
from interlock_common.workflows.archive import MAX_ARCHIVE_BYTES, read_bounded
from interlock_common.workflows.versions import Selector, format_archive_name
from interlock_registry.workflows.sources.base import PackageCandidate, require_single_digest

_CHECKSUM_FILE = "SHA256SUMS"
_CHECKSUM_LINE = re.compile(r"([0-9a-fA-F]{64})\s+\*?(?:\./)?(.+)")


def read_catalog_candidate(directory: Path, selector: Selector) -> PackageCandidate:
    """Reads the archive for `selector`, which must have an exact version, from `directory`. Blocks."""
    if not selector.version:
        raise RequestError(
            Reason.INVALID_REQUEST, f"A catalog gives exact versions only. Write {selector.name}@VERSION."
        )
    file = format_archive_name(selector.name, selector.version)
    digests = {sha256 for sha256, listed in _read_checksums(directory) if listed == file}
    if not digests:
        raise RequestError(Reason.NOT_FOUND, f"The catalog's {_CHECKSUM_FILE} doesn't list {file}.")
    return PackageCandidate(
        selector.name,
        selector.version,
        require_single_digest(digests, file),
        _read_catalog_file(directory, file),
    )


def _read_checksums(directory: Path) -> list[tuple[str, str]]:
    sums = []
    for number, line in enumerate(
        _read_catalog_file(directory, _CHECKSUM_FILE).decode("utf-8-sig", "replace").split("\n"), 1
    ):
        if match := _CHECKSUM_LINE.fullmatch(line.strip()):
            sums.append((match[1].lower(), match[2]))
        elif line.strip() and not line.startswith("#"):
            raise RequestError(
                Reason.SOURCE_UNAVAILABLE,
                f"Line {number} of the catalog's {_CHECKSUM_FILE} is not a digest and a file's name in "
                f"UTF-8. Write it with `sha256sum *.tar > {_CHECKSUM_FILE}`.",
            )
    return sums


def _read_catalog_file(directory: Path, file: str) -> bytes:
    try:
        data = read_bounded(expand_user(directory) / file)
    except OSError as error:
        raise RequestError(
            Reason.SOURCE_UNAVAILABLE, f"The catalog's {file} can't be read: {error.strerror}."
        ) from None
    if len(data) > MAX_ARCHIVE_BYTES:
        raise RequestError(
            Reason.INVALID_PACKAGE, f"The catalog's {file} is over {MAX_ARCHIVE_BYTES:,} bytes."
        )
    return data
