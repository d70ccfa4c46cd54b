"""Finds the paths that may differ from the baseline, using only their `lstat` results."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from interlock_common.config.settings import Capture
from interlock_common.workspace import paths
from interlock_common.workspace.patterns import PathMatcher
from interlock_file_mutation.capture.directory_cache import DirectoryCache, has_stable_timestamp
from interlock_file_mutation.capture.mapped_files import may_be_mapped
from interlock_file_mutation.capture.provenance import Provenance
from interlock_file_mutation.fs.tree import Tree, evict_cached_hash
from interlock_file_mutation.git.state import GIT_DIRECTORY

ROOT_MODE_PATH = "."  # A pseudo-path for the root directory's mode, which a change set can't represent.
INVALID_SIGNATURE = 0  # A signature that never matches.
Signatures = dict[str, dict[str, int]]  # By directory, then by name in the system's encoding.


class ScanEntry(NamedTuple):
    """A path that may differ from the baseline. `coverable` is false if its content can't be backed up."""

    path: str
    signature: int | None  # None if the path was removed.
    size: int = 0
    coverable: bool = True
    same_status: bool = False  # Reported only because its unchanged status doesn't prove unchanged content.
    lossless: bool = False  # The path's previous content, if any, still exists.
    external_origin: bool = False  # Its content may have been moved in from an uncovered location.


class SkipMatcher:
    """Matches the directories whose entries a scan doesn't read."""

    def __init__(self, settings: Capture) -> None:
        self._matcher = PathMatcher(settings.skip_directories, match_aliases=False)

    def is_skipped(self, directory: str) -> bool:
        """Whether `directory` is a git directory, is generated, or matches `capture.skip_directories`."""
        name = directory.rpartition("/")[2]
        return (
            name == GIT_DIRECTORY
            or name in paths.GENERATED_DIRECTORIES
            or self._matcher.matches_path(f"{directory}/")
        )


def compute_signature(status: os.stat_result) -> int:
    """Returns a hash of `status` that changes whenever the path does, since no program can reset `ctime`."""
    if stat.S_ISDIR(status.st_mode):
        return hash((status.st_mode, status.st_uid, status.st_gid))
    return hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def has_stable_signature(status: os.stat_result) -> bool:
    """Whether any further change to the path will change the signature of `status`."""
    return stat.S_ISDIR(status.st_mode) or has_stable_timestamp(status)


def split_path(path: str) -> tuple[str, str]:
    """Returns the directory key and the name key of `path` in `Signatures`."""
    directory, _, name = path.rpartition("/")
    return directory, paths.to_system(name)


def scan_tree(
    tree: Tree, signatures: Signatures, is_skipped: Callable[[str], bool], directory_cache: DirectoryCache
) -> Iterator[ScanEntry]:
    """Walks `tree` and yields the paths that differ from `signatures`.

    This loop dominates the overhead of a command, so keep the work for an unchanged file minimal.
    """
    directory_cache.begin_scan()
    provenance = directory_cache.provenance
    provenance.begin_scan()
    pending, walked, unreadable = [("", os.fstat(tree.get_directory_descriptor("")))], set(), set()
    while pending:
        directory, directory_status = pending.pop()
        old_signatures = signatures.get(directory, {})
        try:
            statuses, names = directory_cache.list_directory(tree, directory, directory_status)
        except PermissionError:  # Its entries keep their baseline state.
            unreadable.add(directory)
            continue
        except (FileNotFoundError, NotADirectoryError):
            continue
        walked.add(directory)
        if not directory:
            statuses.pop(GIT_DIRECTORY, None)
            if old_signatures.get(ROOT_MODE_PATH) != directory_status.st_mode:
                yield ScanEntry(ROOT_MODE_PATH, directory_status.st_mode, coverable=False)
        for name in old_signatures.keys() & directory_cache.written_names.pop(directory, ()):
            old_signatures[name] = INVALID_SIGNATURE  # Until the baseline has read it again.
            if name in statuses:
                evict_cached_hash(statuses[name])
        for name, status in statuses.items():
            old_signature = old_signatures.get(name)
            if stat.S_ISDIR(status.st_mode):
                path = _join_system_name(directory, name)
                if is_skipped(path):  # Only changes to its direct entries are detected.
                    listing_signature = hash((status.st_ino, status.st_mtime_ns))
                    if old_signature != listing_signature or path not in provenance.skipped_directories:
                        lossless = provenance.record_skipped_directory(tree, path, status)
                        if old_signature != listing_signature:
                            yield ScanEntry(path, listing_signature, coverable=False, lossless=lossless)
                    continue
                pending.append((path, status))
            signature = compute_signature(status)
            if not (same_status := provenance.had_signature(directory, name, signature)):
                provenance.record_file(directory, name, status, signature)
            if old_signature != signature:
                # Repeats on each scan until the baseline has stored the change.
                directory_cache.invalidate_entry(directory, name)
                entry = _make_scan_entry(tree, _join_system_name(directory, name), status)
                yield entry._replace(
                    same_status=same_status,
                    lossless=provenance.was_special(directory, name),
                    external_origin=not stat.S_ISDIR(status.st_mode)
                    and provenance.has_external_origin(tree, entry.path, status),
                )
        for name in () if names is None else old_signatures.keys() - names - {ROOT_MODE_PATH}:
            directory_cache.invalidate_entry(directory, name)
            yield _make_removal_entry(directory, name, provenance)
    directory_cache.retain_directories(walked)
    for directory in signatures.keys() - walked:
        if not paths.is_within(directory, unreadable):
            yield from (_make_removal_entry(directory, name, provenance) for name in signatures[directory])
    provenance.end_scan(walked)


def scan_paths(
    tree: Tree, signatures: Signatures, selected_paths: Iterable[str], directory_cache: DirectoryCache
) -> Iterator[ScanEntry]:
    """Yields those of `selected_paths` that differ from `signatures`, without walking `tree`."""
    for path in selected_paths:
        directory, name = split_path(path)
        old_signature, status = signatures.get(directory, {}).get(name), tree.get_status(path)
        if old_signature != (status and compute_signature(status)):
            # An ancestor may be moved out and back, which raises no event for the file.
            directory_cache.invalidate_entry(directory, name)
            yield _make_scan_entry(tree, path, status) if status else ScanEntry(path, None)


def _make_removal_entry(directory: str, name: str, provenance: Provenance) -> ScanEntry:
    provenance.record_removal(directory, name)
    return ScanEntry(
        _join_system_name(directory, name), None, lossless=provenance.was_special(directory, name)
    )


def _make_scan_entry(tree: Tree, path: str, status: os.stat_result) -> ScanEntry:
    is_file = stat.S_ISREG(status.st_mode)
    coverable = is_file or stat.S_ISDIR(status.st_mode) or stat.S_ISLNK(status.st_mode)
    signature = (
        compute_signature(status)
        if has_stable_signature(status) and not may_be_mapped(tree, path, status)
        else INVALID_SIGNATURE
    )
    return ScanEntry(path, signature, status.st_size if is_file else 0, coverable)


def _join_system_name(directory: str, name: str) -> str:
    return paths.join_path(directory, paths.from_system(name))
