"""Converts a capture's recorded changes into a journal entry."""

from collections.abc import Sequence

from interlock.errors import format_truncated_list
from interlock.v1 import capture_pb2 as pb
from interlock.v1.action_pb2 import FLAG_INTENT_BREACH, FLAG_IRREVERSIBLE
from interlock.v1.change_set_pb2 import Change, ChangeSet, PathState
from interlock.v1.executor_pb2 import OUTCOME_SUCCEEDED, Result
from interlock_common.database import Transaction
from interlock_common.service.delegated_runs import list_differing_paths
from interlock_common.workspace import paths
from interlock_file_mutation.blobs.store import BlobStore
from interlock_file_mutation.capture.attribution import mark_journal_scanned, needs_scan
from interlock_file_mutation.capture.baseline import get_baseline_hash
from interlock_file_mutation.capture.removal_scope import RemovalScope
from interlock_file_mutation.capture.scanner import ROOT_MODE_PATH
from interlock_file_mutation.capture.traced_capture import StagedTrace
from interlock_file_mutation.capture.traced_changes import TracedChanges
from interlock_file_mutation.change_set import get_blob_sizes
from interlock_file_mutation.facts import build_facts, is_workspace_path, summarize_changes
from interlock_file_mutation.fs.node import ABSENT, DIRECTORY
from interlock_file_mutation.git.layout import is_object_path
from interlock_file_mutation.git.state import (
    BRANCH_PREFIX,
    GIT_DIRECTORY,
    HEAD,
    is_git_state,
    is_head_on_branch,
)
from interlock_file_mutation.intents.store import IntentStore
from interlock_file_mutation.journal import history, traced_runs
from interlock_file_mutation.journal.history import BackupState
from interlock_file_mutation.planning.undo.only_copies import find_possible_copies


def finalize_capture(
    tx: Transaction,
    begin_request: pb.BeginCaptureRequest,
    end_request: pb.EndCaptureRequest,
    blobs: BlobStore,
    intents: IntentStore,
    quota: int,
    removal_scope: RemovalScope,
    staged: StagedTrace | None,
    git_pack: PathState | None = None,
    lost_git_paths: Sequence[str] = (),
) -> pb.EndCaptureResponse:
    """Journals the capture that `begin_request` opened, deletes its rows and returns its facts and summary.

    `staged` is its spool, if it is traced. `git_pack` and `lost_git_paths` come from the backup of its git
    objects.
    """
    rows = tx.fetch_all("DELETE FROM captured WHERE run_id = ? RETURNING path, change", begin_request.run_id)
    rows.sort(key=lambda row: paths.get_sort_key(row[0]))
    recorded_changes = [Change.FromString(change) for _, change in rows if change]
    if begin_request.job.proposal.delegated and not begin_request.paths:
        recorded_changes = [
            change for change in recorded_changes if not _is_mount_point(change, recorded_changes)
        ]
    workspace = begin_request.job.place.workspace.name
    uncovered_paths = [path for path, change in rows if not change]
    change_set = ChangeSet(changes=(change for change in recorded_changes if change.before != change.after))
    change_set.scan.whole_tree = not begin_request.paths
    change_set.scan.uncovered_paths.extend(uncovered_paths)
    change_set.scan.removed_uncovered = removal_scope is RemovalScope.DEPENDENCY_CONTENT or any(
        change is None for _, change in rows
    )
    change_set.scan.irreversible = end_request.irreversible
    if removal_scope is RemovalScope.NONE:
        for change in change_set.changes:
            change.external_origin = False
    _clear_covered_origins(tx, workspace, change_set.changes)
    head_sha256 = get_baseline_hash(tx, workspace, HEAD) or ""
    matches_preview = end_request.HasField("previewed") and not list_differing_paths(
        end_request.previewed, build_facts(change_set)
    )
    for change in change_set.changes:
        change.uncertain |= end_request.unobserved and not matches_preview
        change.checked_out = change.path.startswith(BRANCH_PREFIX) and is_head_on_branch(
            head_sha256, change.path
        )
    # Only a scan sees the `.git` of a repository that is gone, as a path without a backup.
    removed_repositories = [
        path
        for path in uncovered_paths
        if _get_base_name(path) == GIT_DIRECTORY and get_baseline_hash(tx, workspace, path) is None
    ]
    used_bytes = blobs.get_used_bytes(tx)
    if staged:
        staged.batch.flush(tx)
        _add_traced_changes(change_set, staged.traced)
    retained_paths = find_possible_copies(change_set.changes, change_set.scan)
    if git_pack:
        change_set.git_pack.CopyFrom(git_pack)
    sizes = get_blob_sizes(change_set)
    blobs.update_action_refcounts(tx, sizes, 1)
    blobs.update_baseline_refcounts(
        tx,
        (
            sha256
            for change in recorded_changes
            for sha256 in {change.before.sha256, change.after.sha256}
            if sha256
        ),
        -1,
    )

    facts = build_facts(change_set)
    facts.undoable = any(not paths.is_within(change.path, retained_paths) for change in change_set.changes)
    backup = BackupState.KEPT if change_set.changes else BackupState.NONE
    summary = _format_summary(change_set.changes, change_set.scan.uncovered_paths)
    if retained_paths:
        summary += (
            f" Undo keeps {paths.format_paths(sorted(retained_paths), 3)}, "
            "which may be the only copy of uncovered content."
        )
    if removed_repositories:
        facts.flags.append(FLAG_IRREVERSIBLE)
        summary += (
            f" It removed or moved {format_truncated_list(removed_repositories, 3)}, "
            "and undo can't bring back that history."
        )
    elif lost_git_paths and not _restores_git_objects(change_set.changes):
        facts.flags.append(FLAG_IRREVERSIBLE)
        path_list = format_truncated_list(lost_git_paths, 3)
        summary += f" The git objects that an undo of {path_list} needs have no backup."
    elif staged and staged.traced.has_lost_content:
        facts.flags.append(FLAG_IRREVERSIBLE)
    if staged:  # The byte budget has limited its images to the quota.
        blocked_summary = intents.report_blocked_writes(tx, begin_request.job, staged.blocked_writes)
        summary = " ".join(filter(None, [summary, blocked_summary, *staged.notes]))
    elif sum(sizes.values()) > quota:
        backup, facts.undoable = BackupState.OVER_QUOTA, False
        facts.flags[:] = [FLAG_IRREVERSIBLE]
        summary += " That is more than the backup quota, so it can't be undone."
    workspace_changes = [change for change in change_set.changes if is_workspace_path(change.path)]
    if breach := next(intents.iter_conflicts(begin_request.job, workspace_changes), None):
        facts.flags.append(FLAG_INTENT_BREACH)
        summary += f" It changed {breach.metadata['path']}, which {breach.metadata['holder']} had claimed."

    entry = history.insert_entry(tx, begin_request.run_id, begin_request.job, change_set, backup)
    result = Result(outcome=OUTCOME_SUCCEEDED, facts=facts, summary=summary)
    tx.execute("UPDATE journal SET result = ? WHERE position = ?", result.SerializeToString(), entry.position)
    tx.execute("DELETE FROM captures WHERE run_id = ?", begin_request.run_id)
    if staged:
        stored_bytes = blobs.get_used_bytes(tx) - used_bytes
        traced_runs.insert_run(tx, entry.position, staged.spool_id, begin_request.job, stored_bytes)
    if needs_scan(begin_request):
        mark_journal_scanned(tx, entry.workspace)
    return pb.EndCaptureResponse(facts=facts, summary=summary)


def _add_traced_changes(change_set: ChangeSet, traced: TracedChanges) -> None:
    """Adds `traced` to `change_set`, which holds what an additional scan found beyond the trace."""
    report = change_set.scan
    change_set.traced = True
    report.whole_tree &= bool(change_set.changes or report.uncovered_paths)
    report.uncovered_paths.extend(traced.uncovered_paths)
    if not report.whole_tree:
        report.removed_uncovered = False
    changes = {change.path: change for change in traced.changes}
    for change in traced.changes:
        change.checked_out = change.path == traced.checked_out_branch
        # The run destroyed data without a backup, so new content may be its only copy.
        if (traced.has_lost_content or report.irreversible) and not _is_git_path(change.path):
            change.external_origin = change.after.kind != DIRECTORY
    for scanned in change_set.changes:
        if own := changes.get(scanned.path):  # Both a traced and an untraced process wrote it.
            scanned.uncertain = True
            if scanned.before == own.after:
                scanned.before.CopyFrom(own.before)
            elif scanned.after == own.before:
                scanned.after.CopyFrom(own.after)
        changes[scanned.path] = scanned
    merged = ChangeSet(changes=(changes[path] for path in sorted(changes, key=paths.get_sort_key)))
    del change_set.changes[:]
    change_set.changes.extend(merged.changes)


def _restores_git_objects(changes: Sequence[Change]) -> bool:
    """Whether `changes` hold the before-images of pruned objects, which then need no pack."""
    return any(change.before.sha256 and is_object_path(change.path) for change in changes)


def _is_git_path(path: str) -> bool:
    return paths.is_raw_git(path) or is_git_state(path)


def _clear_covered_origins(tx: Transaction, workspace: str, changes: Sequence[Change]) -> None:
    """Clears `external_origin` where the workspace already had the same content, as after `cp -p`."""
    if external_changes := [change for change in changes if change.external_origin]:
        changed_paths = {change.path for change in changes}
        rows = tx.fetch_all("SELECT path, sha256 FROM baselines WHERE workspace = ?", workspace)
        covered_hashes = {sha256 for path, sha256 in rows if path not in changed_paths}
        covered_hashes.update(change.before.sha256 for change in changes if not change.external_origin)
        covered_hashes.discard("")
        for change in external_changes:
            change.external_origin = change.after.sha256 not in covered_hashes


def _is_mount_point(change: Change, recorded_changes: list[Change]) -> bool:
    """Whether `change` adds or removes an empty mount point of Codex's sandbox.

    These directories exist while any Codex command runs, so concurrent captures see them too.
    """
    return (
        change.path in (".agents", ".aws", ".codex")
        and {change.before.kind, change.after.kind} == {ABSENT, DIRECTORY}
        and not any(other.path.startswith(f"{change.path}/") for other in recorded_changes)
    )


def _get_base_name(path: str) -> str:
    return path.rpartition("/")[2]


def _format_summary(changes: Sequence[Change], uncovered_paths: Sequence[str]) -> str:
    unchanged = "Changed nothing that is backed up." if uncovered_paths else "Changed no files."
    summary = summarize_changes(changes) if changes else unchanged
    if uncertain := [change.path for change in changes if change.uncertain]:
        summary += f" Someone else may have changed {paths.format_paths(uncertain, 3)}."
    if uncovered_paths:
        names = ["the root's mode" if path == ROOT_MODE_PATH else path for path in uncovered_paths]
        summary = f"{summary} Undo doesn't cover what happened to {paths.format_paths(names, 3)}."
    return summary
