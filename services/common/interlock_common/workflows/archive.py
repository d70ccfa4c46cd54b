"""The package format: an uncompressed tar of workflow.toml and the prompts that it names.

Without compression, the digest does not depend on a compressor, and a decompression bomb is impossible.
"""

import hashlib
import os
import stat
import tarfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from interlock.errors import Reason, RequestError
from interlock_common.config.toml import parse_toml, validate_document
from interlock_common.workflows.schema import Workflow
from interlock_common.workflows.types import validate_package_path
from interlock_common.workspace.patterns import fold_case

WORKFLOW_FILE = "workflow.toml"
MAX_ARCHIVE_BYTES = 2 * 2**20
MAX_FILE_BYTES = 256 * 2**10
MAX_FILE_COUNT = 100

_BLOCK_BYTES = tarfile.BLOCKSIZE
_REPACK_ADVICE = "Make it with `interlock workflow pack`."


@dataclass(frozen=True)
class Package:
    """A validated archive, with its parsed workflow and its files' `texts` by path."""

    workflow: Workflow
    sha256: str
    archive: bytes
    texts: Mapping[str, str]

    def get_text(self, path: str) -> str:
        """Returns the text of the file at `path` in the package."""
        return self.texts[path]


def hash_archive(archive: bytes) -> str:
    """Returns the hexadecimal SHA-256 that identifies `archive`."""
    return hashlib.sha256(archive).hexdigest()


def pack(directory: Path) -> bytes:
    """Returns a reproducible archive of `directory`.

    Omits files that the workflow doesn't name, like `.env`.
    """
    _, texts = _load_workflow(lambda path: _read_package_file(directory, path))
    blocks = []
    for path, text in sorted(texts.items()):
        data, header = text.encode(), tarfile.TarInfo(path)  # Mode 644, with no mtime or owner.
        header.size = len(data)
        blocks += [header.tobuf(tarfile.USTAR_FORMAT, "utf-8"), data, bytes(-len(data) % _BLOCK_BYTES)]
    return unpack_archive(b"".join(blocks) + bytes(2 * _BLOCK_BYTES)).archive


def unpack_archive(archive: bytes) -> Package:
    """Parses and validates `archive` in memory. Raises INVALID_PACKAGE."""
    if len(archive) > MAX_ARCHIVE_BYTES:
        _raise_invalid_package(
            f"The package is over the limit of {MAX_ARCHIVE_BYTES:,} bytes.", limit="archive_bytes"
        )
    files: dict[str, bytes] = {}
    paths_by_folded_case: dict[str, str] = {}
    for path, data in _iter_members(archive):
        if colliding_path := paths_by_folded_case.get(fold_case(path)):
            _raise_invalid_package(
                f"The package contains both {colliding_path} and {path}, which may name the same file.",
                path=path,
            )
        if len(files) == MAX_FILE_COUNT:
            _raise_invalid_package(f"The package is over the limit of {MAX_FILE_COUNT} files.", limit="files")
        files[path], paths_by_folded_case[fold_case(path)] = data, path
    workflow, texts = _load_workflow(files.get)
    return Package(workflow, hash_archive(archive), archive, texts)


def read_bounded(path: Path, limit: int = MAX_ARCHIVE_BYTES) -> bytes:
    """Reads at most `limit` + 1 bytes of a regular file, so that the caller can detect an oversized one."""
    if not stat.S_ISREG(path.stat().st_mode):  # Opening a FIFO would block indefinitely.
        _raise_invalid_package(f"{path.name} is not a regular file.", path=path.name)
    with path.open("rb") as file:
        return file.read(limit + 1)


def _iter_members(archive: bytes) -> Iterator[tuple[str, bytes]]:
    """Parses headers directly, because TarFile applies extended and sparse headers before validation."""
    offset = 0
    while any(block := archive[offset : offset + _BLOCK_BYTES]):
        try:
            header = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
        except tarfile.HeaderError:
            _raise_invalid_package(f"The archive is damaged, or not an uncompressed tar. {_REPACK_ADVICE}")
        if header.type != tarfile.REGTYPE or header.size < 0:
            _raise_invalid_package(
                f"{header.name!r} in the archive is not a plain file. {_REPACK_ADVICE}", path=header.name
            )
        try:
            path = validate_package_path(header.name)
        except ValueError as error:
            _raise_invalid_package(f"{error}. {_REPACK_ADVICE}", path=header.name)
        start, end = offset + _BLOCK_BYTES, offset + _BLOCK_BYTES + header.size
        offset = end + -end % _BLOCK_BYTES
        if any(archive[end:offset]):
            _raise_invalid_package(f"{path} is longer than the archive says. {_REPACK_ADVICE}", path=path)
        yield path, archive[start:end]
    if len(archive) < offset + 2 * _BLOCK_BYTES or archive[offset:].strip(b"\0"):
        _raise_invalid_package(f"The archive is truncated, or has trailing data. {_REPACK_ADVICE}")


def _load_workflow(read: Callable[[str], bytes | None]) -> tuple[Workflow, dict[str, str]]:
    """Returns the workflow, and the text of each of its files by path."""
    if (document := read(WORKFLOW_FILE)) is None:
        _raise_invalid_package(
            f"There is no {WORKFLOW_FILE}. `interlock workflow init DIR` starts one.", path=WORKFLOW_FILE
        )
    texts = {WORKFLOW_FILE: _decode_text(WORKFLOW_FILE, document)}
    try:
        workflow = validate_document(
            Workflow, parse_toml(texts[WORKFLOW_FILE].encode(), WORKFLOW_FILE), WORKFLOW_FILE
        )
    except RequestError as error:
        _raise_invalid_package(error.message, path=WORKFLOW_FILE)
    for path, key_path in workflow.prompts.items():
        if (prompt := read(path)) is None:
            _raise_invalid_package(f"{WORKFLOW_FILE}: {key_path}: there is no file {path}.", path=path)
        texts[path] = _decode_text(path, prompt)
        if not texts[path].strip():
            _raise_invalid_package(f"{WORKFLOW_FILE}: {key_path}: {path} is empty.", path=path)
    return workflow, texts


def _decode_text(path: str, data: bytes) -> str:
    """Strips a BOM and converts CRLF, so that a Windows checkout packs to the same bytes."""
    if len(data) > MAX_FILE_BYTES:
        _raise_invalid_package(
            f"{path} is over the limit of {MAX_FILE_BYTES:,} bytes.", path=path, limit="file_bytes"
        )
    if b"\0" in data:
        _raise_invalid_package(f"{path} contains a NUL, so it is not text. Save it as UTF-8.", path=path)
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        _raise_invalid_package(f"{path} is not UTF-8. Save it as UTF-8.", path=path)


def _read_package_file(directory: Path, path: str) -> bytes | None:
    file = Path(os.path.realpath(directory), path)
    if os.path.realpath(file) != str(file):
        _raise_invalid_package(
            f"{path} is a symlink, or is under one. Replace it with a regular file.", path=path
        )
    try:
        return read_bounded(file, MAX_FILE_BYTES)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        _raise_invalid_package(f"{path} can't be read: {error.strerror}.", path=path)


def _raise_invalid_package(message: str, **metadata: str) -> NoReturn:
    raise RequestError(Reason.INVALID_PACKAGE, message, **metadata) from None
