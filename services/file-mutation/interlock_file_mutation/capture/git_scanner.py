"""Finds the parts of git's state that differ from the baseline. Runs git only if its files have changed."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256

from interlock.errors import InterlockError
from interlock_common.workspace.repository import Repository
from interlock_file_mutation.capture.scanner import (
    INVALID_SIGNATURE,
    ScanEntry,
    compute_signature,
    has_stable_signature,
)
from interlock_file_mutation.fs.tree import Tree
from interlock_file_mutation.git.state import GIT_DIRECTORY, IN_PROGRESS_NAMES, INDEX, MIRRORED_NAMESPACES

_CONFIG = f"{GIT_DIRECTORY}/config"
_FileSignatures = dict[str, int]


class GitScanner:
    """Scans git's state.

    `signatures` has one for each part, and one at `.git` that identifies the repository.
    """

    def __init__(self) -> None:
        self.signatures: dict[str, int] = {}
        self._committed_files: tuple[_FileSignatures | None, _FileSignatures | None] = None, None
        self._scanned_files: tuple[_FileSignatures | None, _FileSignatures | None] = None, None

    def scan_state(self, tree: Tree) -> list[ScanEntry]:
        """Returns an entry for each part whose signature differs from the baseline's."""
        try:
            current_signatures = self._compute_signatures(tree)
        except InterlockError:  # git is missing, or can't read the repository.
            self._scanned_files, current_signatures = (None, None), {GIT_DIRECTORY: 1}
        removals = [ScanEntry(path, None) for path in self.signatures.keys() - current_signatures.keys()]
        return removals + [
            ScanEntry(path, signature, coverable=path not in (GIT_DIRECTORY, _CONFIG))
            for path, signature in current_signatures.items()
            if self.signatures.get(path) != signature
        ]

    def commit_scan(self) -> None:
        """Records that the baseline has stored the last scan, so unchanged parts are not read again."""
        self._committed_files = (
            self._scanned_files if INVALID_SIGNATURE not in self.signatures.values() else (None, None)
        )

    def _compute_signatures(self, tree: Tree) -> dict[str, int]:
        if not (tree.repository and tree.git):
            self._scanned_files = None, None
            return {}
        git_directory = tree.repository.git_directory
        index_file, other_files = self._scanned_files = (
            _stat_files([f"{git_directory}/index"]),
            _stat_files(_iter_state_files(tree.repository)),
        )
        signatures = dict(self.signatures)
        if other_files is None or other_files != self._committed_files[1]:
            signatures = {
                path: _hash_content(data) for path, data in tree.git.read_all_except_index().items()
            }
        is_index_stale = (
            index_file is None or index_file != self._committed_files[0] or INDEX not in self.signatures
        )
        signatures[INDEX] = (
            _hash_content(tree.git.read(INDEX) or b"") if is_index_stale else self.signatures[INDEX]
        )
        with suppress(OSError):
            signatures[_CONFIG] = _hash_content((tree.repository.common_directory / "config").read_bytes())
        signatures[GIT_DIRECTORY] = _hash_content(
            b"%d %s" % (git_directory.stat().st_ino, bytes(git_directory))
        )
        return signatures


def _hash_content(data: bytes) -> int:
    return int.from_bytes(sha256(data).digest()[:7])


def _iter_state_files(repository: Repository) -> Iterator[str]:
    """Yields every file in which git may store a part other than the index."""
    for git_directory in {repository.git_directory, repository.common_directory}:
        for name in ("HEAD", "packed-refs", "refs", "logs/refs/stash", "reftable", *IN_PROGRESS_NAMES):
            yield f"{git_directory}/{name}"
            for directory, directories, names in os.walk(f"{git_directory}/{name}"):
                if directory == f"{git_directory}/refs":
                    directories[:] = set(directories).difference(MIRRORED_NAMESPACES)
                yield from (f"{directory}/{file_name}" for file_name in names)


def _stat_files(files: Iterable[str]) -> _FileSignatures | None:
    """Returns the signature of each existing file in `files`, or None if any timestamp is not yet stable."""
    signatures = {}
    for file in files:
        with suppress(FileNotFoundError, NotADirectoryError):
            if not has_stable_signature(status := os.stat(file)):
                return None
            signatures[file] = compute_signature(status)
    return signatures
