"""Groups a SQLite database with its sidecar files, which an undo restores together or not at all."""

import os
import stat
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

from interlock.errors import InterlockError, Reason, RequestError
from interlock.v1.change_set_pb2 import Change
from interlock_common.workspace import paths
from interlock_file_mutation.fs.open_files import check_no_writers
from interlock_file_mutation.git.state import is_git_state
from interlock_file_mutation.journal.history import BackupState, JournalEntry
from interlock_file_mutation.planning.overlay import WorkspaceOverlay
from interlock_file_mutation.planning.undo.scan_reports import get_scan_report

_SIDECAR_SUFFIXES = ("-wal", "-shm", "-journal")
# The first bytes of a database, of a write-ahead log in either byte order, and of a rollback journal.
_MAGIC_NUMBERS = (b"SQLite format 3\0", b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83", b"\xd9\xd5\x05\xf9")
_HEADER_BYTES = 16
_MIN_PAGE_BYTES = 512
_MAX_NAME_BYTES = 255

Unit = tuple[str, ...]  # The path of a database, then the paths of its sidecars.


def find_units(overlay: WorkspaceOverlay, entry: JournalEntry) -> list[Unit]:
    """Returns the unit of each database of which `entry` changed a file."""
    changes = {change.path: change for change in entry.change_set.changes if not is_git_state(change.path)}
    database_paths = {
        path.removesuffix(suffix)
        for path in changes
        for suffix in _SIDECAR_SUFFIXES
        if path.endswith(suffix) and not f"/{path}".endswith(f"/{suffix}")
    }
    database_paths.update(
        path
        for path, change in changes.items()
        if any(state.size and not state.size % _MIN_PAGE_BYTES for state in (change.before, change.after))
    )
    units = []
    for database_path in sorted(database_paths):
        unit = database_path, *filter(_is_valid_name, (database_path + end for end in _SIDECAR_SUFFIXES))
        stored = [changes[path] for path in unit if path in changes and entry.backup != BackupState.EXPIRED]
        if any(header.startswith(_MAGIC_NUMBERS) for header in _read_headers(overlay, unit, stored)):
            units.append(unit)
    return units


def check_unit(overlay: WorkspaceOverlay, entry: JournalEntry, unit: Unit) -> None:
    """Raises UNDO_CONFLICT unless every file of `unit` is backed up, closed and as `entry` left it."""
    check_no_writers(overlay.tree, unit)
    changes = {change.path: change for change in entry.change_set.changes if change.path in unit}
    report = get_scan_report(entry)
    checked_paths = unit
    if report and not report.whole_tree and _has_unchanged_sidecar(overlay, unit, changes):
        # Another writer would have changed that sidecar, so the versions that this undo restores from later
        # actions are the ones that `entry` left.
        checked_paths = tuple(path for path in unit if path in changes or not overlay.is_modified(path))
    if report and (uncovered := [path for path in unit if path in report.uncovered_paths]):
        cause = f"the backup lacks {paths.format_paths(uncovered)}"
    elif modified := [p for p in checked_paths if _is_modified_later(overlay, entry, p, changes.get(p))]:
        if all(
            path in changes and overlay.get(path).state == changes[path].before
            for path in (*changes, *modified)
        ):
            return  # The unit is already restored.
        cause = f"{paths.format_paths(modified)} changed later"
    else:
        return
    message = (
        f"The SQLite database at {paths.format_paths(unit[:1])} can't be restored to its state before "
        f"{entry.action_id[:8]}, because {cause}. Nothing was undone. "
        "Exclude the database to undo the other changes."
    )
    raise RequestError(
        Reason.UNDO_CONFLICT, message, action=entry.action_id, paths=paths.join_public_paths(changes)
    )


def _has_unchanged_sidecar(overlay: WorkspaceOverlay, unit: Unit, changes: Mapping[str, Change]) -> bool:
    """Returns whether `changes` left a non-empty WAL index or rollback journal that is unchanged since."""
    sidecars = (changes[path] for path in unit[1:] if path in changes and not path.endswith("-wal"))
    return any(change.after.size and overlay.get(change.path).state == change.after for change in sidecars)


def _is_modified_later(
    overlay: WorkspaceOverlay, entry: JournalEntry, path: str, change: Change | None
) -> bool:
    if change:
        return overlay.get(path).state != change.after
    if overlay.is_modified(path):  # The same undo restores a later action's version, of unknown age.
        return overlay.get(path).state.size > 0
    status = overlay.tree.get_status(path)
    return status is not None and status.st_size > 0 and status.st_ctime_ns >= entry.started_at


def _read_headers(
    overlay: WorkspaceOverlay, unit: Collection[str], changes: Sequence[Change]
) -> Iterator[bytes]:
    """Yields the first bytes of each file of `unit` on disk, then of each version that `changes` stored."""
    for path in unit:
        if (status := overlay.tree.get_status(path)) and stat.S_ISREG(status.st_mode):
            try:
                with overlay.tree.open_file(path) as descriptor:
                    header = os.read(descriptor, _HEADER_BYTES)
            except (FileNotFoundError, PermissionError):
                continue
            yield header
    for change in changes:
        for state in (change.before, change.after):
            if state.sha256:
                with suppress(InterlockError):  # If the undo needs a damaged backup, it fails later.
                    yield next(overlay.blob_cache.iter_chunks(state.sha256), b"")


def _is_valid_name(path: str) -> bool:
    return len(path.rpartition("/")[2].encode()) <= _MAX_NAME_BYTES
