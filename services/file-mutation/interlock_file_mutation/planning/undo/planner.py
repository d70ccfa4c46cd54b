"""Determines what an undo still has to reverse, newest action first."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

from interlock.errors import Reason, RequestError
from interlock.v1.change_set_pb2 import Change, ChangeSet, Reversal, ScanReport, UndoReport
from interlock.v1.executor_pb2 import Job
from interlock.v1.identity_pb2 import ROLE_REVIEWER
from interlock_common.database import Transaction
from interlock_common.workspace import paths
from interlock_file_mutation.change_set import find_moves
from interlock_file_mutation.facts import MAX_SUMMARY_PATHS, describe_omissions
from interlock_file_mutation.fs.node import DIRECTORY
from interlock_file_mutation.fs.open_files import check_no_writers
from interlock_file_mutation.git.state import is_git_state
from interlock_file_mutation.journal import history
from interlock_file_mutation.journal.history import BackupState, JournalEntry
from interlock_file_mutation.planning.overlay import WorkspaceOverlay
from interlock_file_mutation.planning.undo.git_revert import GitReverter
from interlock_file_mutation.planning.undo.only_copies import find_possible_copies
from interlock_file_mutation.planning.undo.raw_git import adapt_git_changes
from interlock_file_mutation.planning.undo.revert import Reverter
from interlock_file_mutation.planning.undo.scan_reports import get_scan_report, is_from_tree_scan
from interlock_file_mutation.planning.undo.sqlite_units import Unit, check_unit, find_units

_MAX_UNDO_ACTIONS = 10_000


class AlreadyUndoneError(Exception):
    """The undo `undo_id` has already reversed every selected path."""

    def __init__(self, undo_id: str) -> None:
        self.undo_id = undo_id


def plan_undo(tx: Transaction, job: Job, overlay: WorkspaceOverlay, private_paths: Container[str]) -> None:
    """Reverts the actions of `job` in `overlay`, except within `private_paths`.

    Raises `AlreadyUndoneError` if an earlier undo did that.
    """
    request = job.proposal.undo
    if not 0 < len(request.action_ids) <= _MAX_UNDO_ACTIONS:
        reason = Reason.LIMIT_EXCEEDED if request.action_ids else Reason.INVALID_REQUEST
        raise RequestError(reason, f"An undo must specify 1 to {_MAX_UNDO_ACTIONS:,} actions.")
    path_filter = _PathFilter(request.paths, request.except_paths)
    requested_ids = set(request.action_ids)
    entries = _load_entries_with_undos(tx, requested_ids, job.place.workspace.name)
    requested_entries = [entry for entry in entries if entry.action_id in requested_ids]
    path_filter.check_paths_exist(requested_entries)
    changed_paths = (change.path for entry in requested_entries for change in entry.change_set.changes)
    git_reverter = GitReverter(overlay, filter(path_filter.includes_group, changed_paths))

    overlay.kinds.add("undo")
    undo_ids_by_action = defaultdict[str, dict[str, str]](
        dict
    )  # By action and path: the undo that is in effect.
    earlier_undo_id = ""
    omissions = _Omissions(path_filter, private_paths, is_reviewer=job.requester.role == ROLE_REVIEWER)
    unattributed = False
    for entry in entries:
        undone_paths = undo_ids_by_action[entry.action_id]
        if entry.action_id in requested_ids:
            _check_permission(job, entry)
            units = find_units(overlay, entry)
            selected_paths = path_filter.select_paths(entry.change_set, units)
            earlier_undo_id = earlier_undo_id or next(
                (undone_paths[path] for path in sorted(selected_paths) if path in undone_paths), ""
            )
            if pending_paths := omissions.filter_paths(entry, selected_paths - undone_paths.keys(), units):
                undone_paths |= dict.fromkeys(
                    _revert_entry(job, overlay, entry, pending_paths, path_filter, units, git_reverter), ""
                )
                if job.requester.role != ROLE_REVIEWER:
                    unattributed = unattributed or is_from_tree_scan(tx, entry)
        # An undo counts only where it has not itself been undone.
        for reversal in entry.change_set.reversals:
            undo_ids_by_action[reversal.action_id] |= {
                path: entry.action_id for path in reversal.paths if path not in undone_paths
            }
    report = UndoReport(
        unrestored_paths=sorted(omissions.unrestored_paths, key=paths.get_sort_key),
        retained_paths=sorted(omissions.retained_paths, key=paths.get_sort_key),
        unattributed=unattributed,
    )
    if not overlay.reversals:
        if earlier_undo_id:
            raise AlreadyUndoneError(earlier_undo_id)
        if not (sentences := describe_omissions(report, MAX_SUMMARY_PATHS)):
            message = "There is nothing to undo: the selected actions changed no matching files."
            raise RequestError(Reason.NOTHING_TO_UNDO, message)
        reason = Reason.UNDO_CONFLICT if report.retained_paths else Reason.NOTHING_TO_UNDO
        raise RequestError(reason, " ".join(["Nothing was undone.", *sentences]))
    overlay.undo_report = report if report.ListFields() else None
    check_no_writers(overlay.tree, (change.path for change in overlay.build_change_set().changes))


class _PathFilter:
    """The paths that an undo request includes and excludes."""

    def __init__(self, included_paths: Sequence[str], excluded_paths: Iterable[str]) -> None:
        self._names_root = "." in included_paths
        self.included_paths = (
            set() if self._names_root else {paths.normalize_change_selector(path) for path in included_paths}
        )
        self.excluded_paths = {paths.normalize_change_selector(path) for path in excluded_paths}

    def select_paths(self, change_set: ChangeSet, units: Iterable[Unit]) -> set[str]:
        """Returns the selected paths of `change_set`. A move's ends and a unit's files go together."""
        groups: dict[str, set[str]] = {}
        for members in (*find_moves(change_set.changes).items(), *units):
            group = set(members).union(*(groups.get(path, ()) for path in members))
            groups |= dict.fromkeys(group, group)
        return {
            path for path in _collect_paths(change_set) if self.includes_group(*groups.get(path, (path,)))
        }

    def is_named(self, path: str) -> bool:
        """Returns whether the request explicitly includes `path` or an ancestor."""
        return self._names_root or paths.is_within(paths.to_selector(path), self.included_paths)

    def check_paths_exist(self, entries: Sequence[JournalEntry]) -> None:
        """Raises NOT_FOUND for a path that `entries` did not change.

        A mistyped exclusion would otherwise be undone.
        """
        if self.included_paths or self.excluded_paths:
            touched = set().union(*(_collect_paths(entry.change_set) for entry in entries))
            touched.update(*(entry.change_set.scan.uncovered_paths for entry in entries))
            touched = set(map(paths.to_selector, touched))
            known = touched | paths.collect_ancestors(touched)
            if touched and (unknown := sorted((self.included_paths | self.excluded_paths) - known)):
                message = (
                    f"The selected actions changed nothing at {paths.format_paths(unknown)}. Specify "
                    "paths relative to the workspace root."
                )
                raise RequestError(Reason.NOT_FOUND, message)

    def includes_group(self, *group_paths: str) -> bool:
        """Returns whether any of `group_paths` is included and none is excluded."""
        if not (self.included_paths or self.excluded_paths):
            return True
        group_paths = tuple(map(paths.to_selector, group_paths))
        if any(paths.is_within(path, self.excluded_paths) for path in group_paths):
            return False
        return not self.included_paths or any(
            paths.is_within(path, self.included_paths) for path in group_paths
        )


class _Omissions:
    """Collects the paths that an undo can't restore or must retain. It takes entries newest first."""

    def __init__(self, path_filter: _PathFilter, private_paths: Container[str], *, is_reviewer: bool) -> None:
        self.unrestored_paths: set[str] = set()
        self.retained_paths: set[str] = set()
        self._path_filter = path_filter
        self._released_paths = path_filter.included_paths if is_reviewer else set()
        self._private_paths = private_paths
        self._later_losses = ScanReport()

    def filter_paths(self, entry: JournalEntry, selected_paths: set[str], units: Iterable[Unit]) -> set[str]:
        """Returns the `selected_paths` of `entry` that the undo may reverse, and records the others."""
        private = {
            p for p in selected_paths if paths.is_outside(p) and paths.is_within(p, self._private_paths)
        }
        self.unrestored_paths |= private
        selected_paths = selected_paths - private
        if not (report := get_scan_report(entry)):
            return selected_paths
        self.unrestored_paths.update(filter(self._path_filter.includes_group, report.uncovered_paths))
        # One command can make the copy, and a later one remove the original.
        self._later_losses.removed_uncovered |= report.removed_uncovered
        self._later_losses.irreversible |= report.irreversible
        losses = self._later_losses if report.whole_tree else ScanReport()
        copies = find_possible_copies(entry.change_set.changes, losses)
        copies -= self._released_paths
        for unit in units:
            if not self._released_paths.isdisjoint(unit):
                copies.difference_update(unit)
            elif not copies.isdisjoint(unit):
                copies.update(unit)
        retained = {path for path in selected_paths if paths.is_within(path, copies)}
        self.retained_paths |= copies & (retained | paths.collect_ancestors(retained))
        return selected_paths - retained


def _revert_entry(
    job: Job,
    overlay: WorkspaceOverlay,
    entry: JournalEntry,
    pending_paths: set[str],
    path_filter: _PathFilter,
    units: Sequence[Unit],
    git_reverter: GitReverter,
) -> set[str]:
    """Reverts the `pending_paths` of `entry` in `overlay`, and returns them with the reverted parent
    directories.
    """
    short_id = entry.action_id[:8]
    if entry.backup == BackupState.EXPIRED:
        message = f"The backup of {short_id} has expired, so it can't be undone."
        raise RequestError(Reason.BACKUP_EXPIRED, message, action=entry.action_id)
    changes = [change for change in entry.change_set.changes if change.path in pending_paths]
    is_reviewer = job.requester.role == ROLE_REVIEWER
    named_unit_paths = {path for unit in units if any(map(path_filter.is_named, unit)) for path in unit}
    if uncertain_paths := [
        change.path
        for change in changes
        if change.uncertain
        and not (is_reviewer and (path_filter.is_named(change.path) or change.path in named_unit_paths))
    ]:
        message = (
            f"Someone other than {short_id} may have changed {paths.format_paths(uncertain_paths)}. A "
            "reviewer must name the paths."
        )
        paths_text = paths.join_public_paths(uncertain_paths)
        raise RequestError(
            Reason.UNDO_CONFLICT, message, action=entry.action_id, paths=paths_text, uncertain="true"
        )

    for unit in units:
        if not pending_paths.isdisjoint(unit):
            check_unit(overlay, entry, unit)
    reversal = Reversal(action_id=entry.action_id)
    overlay.reversals.append(reversal)
    ancestors = paths.collect_ancestors(pending_paths) - pending_paths
    directories = [c for c in entry.change_set.changes if c.path in ancestors and _is_container(c)]
    file_changes, conflicts = adapt_git_changes(
        overlay, [c for c in changes + directories if not is_git_state(c.path)]
    )
    conflicts += Reverter(overlay).revert_changes(file_changes)
    conflicts += git_reverter.revert_changes(entry, [c for c in changes if is_git_state(c.path)])
    if conflicts := sorted(conflicts):
        message = (
            f"Later changes to {paths.format_paths(conflicts)} overlap those of {short_id}, so "
            "nothing was undone. Undo the later changes first, or exclude those paths."
        )
        raise RequestError(
            Reason.UNDO_CONFLICT, message, action=entry.action_id, paths=paths.join_public_paths(conflicts)
        )
    reverted_paths = pending_paths | {
        change.path for change in directories if overlay.get(change.path).kind == change.before.kind
    }
    reversal.paths.extend(sorted(reverted_paths))
    overlay.collect_garbage()
    return reverted_paths


def _is_container(change: Change) -> bool:
    """Returns whether `change` created or removed a directory, which must be reverted with its contents."""
    return not change.before.kind or change.before.kind == DIRECTORY != change.after.kind


def _collect_paths(change_set: ChangeSet) -> set[str]:
    return {change.path for change in change_set.changes}.union(*(r.paths for r in change_set.reversals))


def _load_entries_with_undos(tx: Transaction, action_ids: set[str], workspace: str) -> list[JournalEntry]:
    """Returns the entries of `action_ids` and, transitively, of their undos, newest first."""
    entries, queue, seen_ids = [], list(action_ids), set(action_ids)
    for action_id in queue:
        if entry := history.find_action_entry(tx, action_id):
            if entry.workspace != workspace:
                raise RequestError(
                    Reason.INVALID_REQUEST, f"The action {action_id[:8]} is in another workspace."
                )
            entries.append(entry)
            new_undo_ids = set(history.list_undo_ids(tx, action_id)) - seen_ids
            queue += new_undo_ids
            seen_ids |= new_undo_ids
    return sorted(entries, key=lambda entry: entry.position, reverse=True)


def _check_permission(job: Job, entry: JournalEntry) -> None:
    requester = job.requester
    is_own = (entry.requester, entry.requester_role) == (requester.name, requester.role)
    if not (is_own or requester.role == ROLE_REVIEWER):
        raise RequestError(
            Reason.PERMISSION_DENIED, "An agent can undo only its own actions. Ask a reviewer."
        )
    if entry.result is None:
        message = f"The action {entry.action_id[:8]} is still running. Wait for it, or cancel it."
        raise RequestError(Reason.UNDO_CONFLICT, message, action=entry.action_id)
