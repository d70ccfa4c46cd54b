"""Attributes each baseline change to the open captures that may have made it.

Every capture begins and ends with a scan, so the set of open captures is constant between two scans.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

from interlock.v1.capture_pb2 import BeginCaptureRequest
from interlock.v1.change_set_pb2 import Change, ChangeSet
from interlock_common.database import DialectSql, Transaction
from interlock_common.workspace import paths
from interlock_file_mutation.blobs.store import BlobStore
from interlock_file_mutation.capture.baseline import BaselineChange
from interlock_file_mutation.capture.scanner import ROOT_MODE_PATH
from interlock_file_mutation.change_set import get_blob_sizes
from interlock_file_mutation.fs.node import Node
from interlock_file_mutation.git.state import is_git_state
from interlock_file_mutation.journal import history
from interlock_file_mutation.journal.history import BackupState

_UNREPORTED_SUFFIXES = ("__pycache__",)
# The value of `captured.change` for an uncovered path that lost no content. NULL means that it may have.
_LOSSLESS = b""
_SELECT_CHANGE = DialectSql(
    sqlite="SELECT change FROM captured WHERE run_id = ? AND path = ?",
    postgres="SELECT change FROM captured WHERE run_id = ? AND path_key = path_key(?)",
)
_UPSERT_CHANGE = DialectSql(
    sqlite="INSERT INTO captured VALUES (?, ?, ?) ON CONFLICT (run_id, path) DO UPDATE SET change = ?",
    postgres="INSERT INTO captured VALUES (?, ?, ?) ON CONFLICT (run_id, path_key) DO UPDATE SET change = ?",
)
_UPSERT_MARKER = DialectSql(
    sqlite="INSERT INTO captured VALUES (?, ?, ?)"
    " ON CONFLICT (run_id, path) DO UPDATE SET change = excluded.change WHERE captured.change = ?",
    postgres="INSERT INTO captured VALUES (?, ?, ?)"
    " ON CONFLICT (run_id, path_key) DO UPDATE SET change = excluded.change WHERE captured.change = ?",
)


def needs_scan(request: BeginCaptureRequest) -> bool:
    """Whether the capture that `request` begins takes changes from scans."""
    return not request.traced or request.also_scan


@dataclass(frozen=True)
class OpenCapture:
    """A capture that has begun and not ended."""

    request: BeginCaptureRequest
    selected_paths: frozenset[str]  # The named paths and their ancestors. Empty for the whole workspace.

    @classmethod
    def from_request(cls, request: BeginCaptureRequest) -> "OpenCapture":
        """Builds the capture that `request` began."""
        return cls(request, frozenset(request.paths).union(paths.collect_ancestors(request.paths)) - {""})

    @property
    def is_background(self) -> bool:
        """Whether the captured command runs in the background."""
        return self.request.job.proposal.command.background


class Attribution:
    """Attributes the changes of one scan. No file action may run in the workspace during that scan."""

    def __init__(
        self, tx: Transaction, blobs: BlobStore, workspace: str, is_scanned: Callable[[str], bool]
    ) -> None:
        self._blobs = blobs
        self._workspace = workspace
        rows = tx.fetch_all("SELECT request, seen_until FROM captures WHERE workspace = ?", workspace)
        requests = (BeginCaptureRequest.FromString(request) for request, _ in rows)
        self.captures = [OpenCapture.from_request(request) for request in requests if needs_scan(request)]
        self.traced_paths: set[str] = set()  # What tracers changed since the last scan, with ancestors.
        self.open_paths: set[str] = set()  # Paths that a traced process is still writing.
        self.partly_scanned_paths: set[str] = set()  # Their baseline may be from the middle of a trace.
        self.foreign_paths: Container[str] = ()  # Paths whose changes belong to no capture.
        self.journaled_changes = defaultdict[str, list[Change]](
            list
        )  # Journaled changes since the last scan, by path.
        if self.captures:
            condition = (
                "position > ? AND workspace = ? AND result IS NOT NULL AND backup > ? ORDER BY position"
            )
            for entry in history.select_entries(
                tx, condition, max(row[1] for row in rows), workspace, BackupState.NONE
            ):
                may_exceed_scan = entry.change_set.traced or entry.change_set.reversals
                for change in entry.change_set.changes:
                    is_unscanned = may_exceed_scan and not is_scanned(change.path)
                    if not is_unscanned:
                        self.journaled_changes[change.path].append(change)
                    if is_unscanned or entry.change_set.traced:
                        self.add_traced_path(change.path)

    def add_traced_path(self, path: str) -> None:
        """Records that a tracer explains a change at or under `path`, so that it isn't reported uncovered."""
        path = paths.to_display_path(path)
        while path and path not in self.traced_paths:
            self.traced_paths.add(path)
            path = paths.get_parent(path)

    def record_changes(self, tx: Transaction, changes: Sequence[BaselineChange]) -> None:
        """Adds `changes` to the open captures, and marks the journal as scanned."""
        if self.captures:
            self._attribute_changes(tx, changes)
        mark_journal_scanned(tx, self._workspace)

    def _attribute_changes(self, tx: Transaction, changes: Sequence[BaselineChange]) -> None:
        states = [
            node.state
            for baseline_change in changes
            for node in (baseline_change.before, baseline_change.after)
            if node
        ]
        journaled = ChangeSet(
            changes=(
                change
                for baseline_change in changes
                for change in self.journaled_changes.get(baseline_change.scan_entry.path, ())
            )
        )
        stored_hashes = {
            "",
            *self._blobs.find_stored(tx, {*get_blob_sizes(journaled), *(state.sha256 for state in states)}),
        }
        added_hashes, removed_hashes = list[str](), list[str]()
        for baseline_change in changes:
            path = baseline_change.scan_entry.path
            # A capture that names the path takes precedence over whole-workspace captures.
            owners = [capture for capture in self.captures if path in capture.selected_paths]
            owners = owners or [capture for capture in self.captures if not capture.selected_paths]
            if path in self.foreign_paths or path in self.open_paths or not owners:
                continue
            if baseline_change.before is None or baseline_change.after is None:
                is_unchanged = baseline_change.before is None and baseline_change.scan_entry.same_status
                is_explained = path in self.journaled_changes or path in self.traced_paths
                if not (is_unchanged or is_explained or path.endswith(_UNREPORTED_SUFFIXES)):
                    _record_uncovered(tx, baseline_change, [owner.request.run_id for owner in owners])
            elif change := self._subtract_journaled_changes(
                path, baseline_change.before, baseline_change.after, stored_hashes
            ):
                foreground_count = sum(not owner.is_background for owner in owners)
                is_ambiguous = change.uncertain or foreground_count > 1
                change.external_origin = baseline_change.scan_entry.external_origin
                for owner in owners:
                    # A background run can last for hours, so anyone may have made its changes.
                    change.uncertain = is_ambiguous or owner.is_background
                    self._merge_change(tx, owner.request.run_id, change, added_hashes, removed_hashes)
        self._blobs.update_baseline_refcounts(tx, added_hashes, 1)
        self._blobs.update_baseline_refcounts(tx, removed_hashes, -1)

    def _subtract_journaled_changes(
        self, path: str, before: Node, after: Node, stored_hashes: Container[str]
    ) -> Change | None:
        """Returns the part of `before` to `after` that no journaled change explains, or None."""
        nodes = [before]
        for journaled in self.journaled_changes.get(path, ()):
            nodes += (
                Node(journaled.before, journaled.before_attributes),
                Node(journaled.after, journaled.after_attributes),
            )
        nodes.append(after)
        gaps = [
            (start, end)
            for start, end in zip(nodes[::2], nodes[1::2], strict=True)
            if start.state != end.state
        ]
        is_partly_scanned = path in self.partly_scanned_paths
        if not gaps or (is_partly_scanned and after.state in (nodes[-2].state, before.state)):
            return None
        start, end = gaps[0]
        is_exact = len(gaps) == 1 and all(node.state.sha256 in stored_hashes for node in (start, end))
        is_exact &= not is_partly_scanned
        if not is_exact:
            start, end = before, after
        return Change(
            path=path,
            before=start.state,
            after=end.state,
            before_attributes=start.attributes,
            after_attributes=end.attributes,
            uncertain=not is_exact,
        )

    def _merge_change(
        self, tx: Transaction, run_id: str, change: Change, added_hashes: list[str], removed_hashes: list[str]
    ) -> None:
        """Merges `change` into the capture's stored change for that path.

        Appends the hashes whose refcounts must change to `added_hashes` and `removed_hashes`.
        """
        merged = Change()
        merged.CopyFrom(change)
        for (stored,) in tx.fetch_all(_SELECT_CHANGE, run_id, change.path):
            if not stored:  # The path's original content is uncovered.
                return
            earlier = Change.FromString(stored)
            merged.uncertain |= earlier.uncertain or earlier.after != change.before
            merged.external_origin |= earlier.external_origin
            merged.before.CopyFrom(earlier.before)
            merged.ClearField("before_attributes")
            if earlier.HasField("before_attributes"):
                merged.before_attributes.CopyFrom(earlier.before_attributes)
            removed_hashes.extend(get_blob_sizes(ChangeSet(changes=[earlier])))
        added_hashes.extend(get_blob_sizes(ChangeSet(changes=[merged])))
        tx.execute(_UPSERT_CHANGE, run_id, change.path, encoded := merged.SerializeToString(), encoded)


def _record_uncovered(tx: Transaction, baseline_change: BaselineChange, run_ids: Sequence[str]) -> None:
    path, had_content = (
        baseline_change.scan_entry.path,
        baseline_change.before is None or bool(baseline_change.before.kind),
    )
    is_lossless = (
        not had_content or baseline_change.scan_entry.lossless or path == ROOT_MODE_PATH or is_git_state(path)
    )
    marker = _LOSSLESS if is_lossless else None
    tx.execute_many(
        _UPSERT_MARKER,
        ((run_id, path, marker, _LOSSLESS) for run_id in run_ids),
    )


def mark_journal_scanned(tx: Transaction, workspace: str) -> None:
    """Records that the baseline of `workspace` includes every journal entry so far."""
    latest_position_query = "SELECT coalesce(max(position), 0) FROM journal"
    tx.execute(f"UPDATE captures SET seen_until = ({latest_position_query}) WHERE workspace = ?", workspace)
