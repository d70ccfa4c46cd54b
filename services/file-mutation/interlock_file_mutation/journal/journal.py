"""Applies a change set atomically: back up, record the plan, write, and record the outcome."""

import errno
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass

from interlock.errors import InterlockError, Reason, RequestError
from interlock.rpc.server import to_public_error
from interlock.v1 import executor_pb2 as pb
from interlock.v1.change_set_pb2 import Change, ChangeSet
from interlock_common.database import Transaction
from interlock_common.workspace import paths
from interlock_file_mutation.blobs.cache import BlobCache
from interlock_file_mutation.blobs.store import BlobStore
from interlock_file_mutation.change_set import collect_outside_hashes, get_blob_sizes
from interlock_file_mutation.facts import build_facts, summarize_result
from interlock_file_mutation.fs.tree import ConcurrentModificationError, Tree
from interlock_file_mutation.journal import history
from interlock_file_mutation.journal.git_backup import back_up_git_objects, restore_git_objects
from interlock_file_mutation.journal.history import BackupState, JournalEntry
from interlock_file_mutation.journal.rollback import roll_back_changes
from interlock_file_mutation.journal.writer import WorkspaceWriter

_MAX_ROLLBACK_ATTEMPTS = 3
_RESOURCE_EXHAUSTION_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM)


@dataclass(frozen=True)
class _Outcome:
    """A run's result, ready to be recorded."""

    entry: JournalEntry
    result: pb.Result
    applied: ChangeSet  # The changes that remain in effect.


class Journal:
    """Applies and recovers runs. Its methods block, and the caller must hold the path locks."""

    def __init__(self, blobs: BlobStore) -> None:
        self._blobs = blobs
        self._database = blobs.database
        self._unrecorded_outcomes: dict[str, _Outcome] = {}
        self._pending_rollback_causes: dict[
            str, Exception
        ] = {}  # The error of each run that can't be rolled back yet.

    def apply(
        self,
        run_id: str,
        job: pb.Job,
        change_set: ChangeSet,
        tree: Tree,
        blob_cache: BlobCache,
        backup: BackupState,
    ) -> pb.Result:
        """Backs up and writes `change_set`, rolling it back on an error, and returns the recorded result.

        Raises UNAVAILABLE if the outcome can't be determined or recorded yet. The caller must then retry.
        """
        restore_git_objects(self._blobs, tree, blob_cache, change_set)
        root = job.place.workspace.root
        with back_up_git_objects(self._blobs, blob_cache.read, root, change_set.changes) as git_backup:
            if git_backup.pack:
                change_set = copy(change_set)  # The original belongs to a cached plan.
                change_set.git_pack.CopyFrom(git_backup.pack)
            entry = self._begin_run(run_id, job, change_set, blob_cache, backup)
        blob_cache.disable_workspace_reads()
        writer = WorkspaceWriter(tree, blob_cache, run_id, is_undo=bool(change_set.reversals))
        try:
            writer.write(change_set.changes)
        except Exception as error:
            touched = [change for change in change_set.changes if change.path in writer.touched_paths]
            return self._record_outcome(self._roll_back_run(entry, tree, touched, error, writer.torn_path))
        return self._record_outcome(_Outcome(entry, _make_success_result(change_set), change_set))

    def get_earlier_result(self, run_id: str, root: str) -> pb.Result | None:
        """Returns the result of `run_id` if it was started before. An interrupted run is recovered first."""
        if outcome := self._unrecorded_outcomes.get(run_id):
            return self._record_outcome(outcome)
        try:
            with self._database.open_snapshot() as tx:
                entry = history.find_run_entry(tx, run_id)
            return (entry.result or self.recover_run(entry, root)) if entry else None
        except (InterlockError, OSError) as error:  # The run may have succeeded, so don't report a failure.
            raise RequestError(Reason.UNAVAILABLE, to_public_error(error).message) from None

    def recover_run(self, entry: JournalEntry, root: str) -> pb.Result:
        """Completes the run of `entry` if all its paths were written, or else rolls it back."""
        changes = entry.change_set.changes
        with Tree(root) as tree:
            writer = WorkspaceWriter(tree, BlobCache(tree, self._blobs), entry.run_id)
            if is_complete := all(_is_written(tree, change) for change in changes):
                has_temp_files = _has_temp_files(writer, entry)
                writer.remove_temp_files(changes)  # It may restore a displaced save.
                is_complete = not has_temp_files or all(_is_written(tree, change) for change in changes)
            if not is_complete or writer.find_conflict_files(changes):
                crash_error = RequestError(
                    Reason.CUT_OFF, "The server stopped while it was writing the change."
                )
                cause = self._pending_rollback_causes.get(entry.run_id, crash_error)
                return self._record_outcome(self._roll_back_run(entry, tree, changes, cause))
            writer.sync_changes(changes)
        return self._record_outcome(_Outcome(entry, _make_success_result(entry.change_set), entry.change_set))

    def mark_interrupted(self, entry: JournalEntry) -> None:
        """Closes `entry`, which was in progress in a restored database, without touching its files.

        A rollback could revert later work.
        """
        explanation = "may or may not have been written before Interlock was restored from a backup"
        self._record_outcome(_make_interrupted_outcome(entry, entry.change_set.changes, explanation))

    def _begin_run(
        self, run_id: str, job: pb.Job, change_set: ChangeSet, blob_cache: BlobCache, backup: BackupState
    ) -> JournalEntry:
        sizes, outside_hashes = get_blob_sizes(change_set), collect_outside_hashes(change_set.changes)
        try:
            with self._blobs.open_batch(sizes) as batch:
                for sha256 in batch.missing_hashes:
                    batch.add(
                        sha256,
                        sizes[sha256],
                        blob_cache.iter_chunks(sha256),
                        as_file=sha256 in outside_hashes,
                    )

                def insert_rows(tx: Transaction) -> JournalEntry:
                    batch.flush(tx, referenced_hashes=sizes)
                    return history.insert_entry(tx, run_id, job, change_set, backup)

                return self._database.commit(insert_rows)
        except (InterlockError, OSError) as cause:
            error = to_public_error(cause)
            message = f"The backup could not be written, so nothing was changed. {error.message}"
            raise InterlockError(error.reason, message) from None

    def _roll_back_run(
        self,
        entry: JournalEntry,
        tree: Tree,
        changes: Sequence[Change],
        cause: Exception,
        torn_path: str | None = None,
    ) -> _Outcome:
        blob_cache = BlobCache(tree, self._blobs)
        remaining_changes, explanation = list(changes), "could not be rolled back"
        for _ in range(_MAX_ROLLBACK_ATTEMPTS):
            writer = WorkspaceWriter(tree, blob_cache, entry.run_id)
            try:
                writer.remove_temp_files(entry.change_set.changes)
                remaining_changes, explanation = (
                    roll_back_changes(tree, blob_cache, writer, changes, torn_path),
                    "had been saved by someone else",
                )
                writer.sync_changes(changes)
                break
            except (OSError, InterlockError, ConcurrentModificationError) as attempt_error:
                rollback_error, torn_path = attempt_error, writer.torn_path or torn_path
        else:
            with suppress(OSError, InterlockError, ConcurrentModificationError):
                writer.remove_temp_files(entry.change_set.changes)
            is_transient = (
                isinstance(rollback_error, OSError) and rollback_error.errno in _RESOURCE_EXHAUSTION_ERRNOS
            )
            if is_transient and (remaining_changes or _has_temp_files(writer, entry)):
                # Recording an outcome now would make a partial change permanent. The caller retries until
                # there is one.
                self._pending_rollback_causes[entry.run_id] = cause
                raise RequestError(Reason.UNAVAILABLE, to_public_error(rollback_error).message)

        conflict_files: dict[str, str] = {}
        with suppress(OSError):
            conflict_files = writer.find_conflict_files(entry.change_set.changes)
        if remaining_changes or conflict_files:
            remaining_paths = {change.path for change in remaining_changes}.union(conflict_files.values())
            outcome = _make_interrupted_outcome(
                entry, [c for c in entry.change_set.changes if c.path in remaining_paths], explanation
            )
            if conflict_files:
                outcome.result.summary += (
                    f" A concurrent save is kept in {paths.format_paths(sorted(conflict_files))}."
                )
            return outcome
        if isinstance(cause, ConcurrentModificationError):
            return _Outcome(entry, pb.Result(outcome=pb.OUTCOME_STALE), ChangeSet())
        error = to_public_error(cause)
        path_prefix = (
            f"{paths.format_paths([cause.filename])}: "
            if isinstance(cause, OSError) and isinstance(cause.filename, str)
            else ""
        )
        summary = f"{path_prefix}{error.message} Nothing was changed."
        return _Outcome(
            entry,
            pb.Result(outcome=pb.OUTCOME_FAILED, reason=Reason.Value(error.reason), summary=summary),
            ChangeSet(),
        )

    def _record_outcome(self, outcome: _Outcome) -> pb.Result:
        entry, result = outcome.entry, outcome.result
        result.started_at.FromNanoseconds(entry.started_at)

        def update_rows(tx: Transaction) -> None:
            tx.execute(
                "UPDATE journal SET result = ? WHERE position = ?", result.SerializeToString(), entry.position
            )
            if outcome.applied is not entry.change_set:
                backup = entry.backup if outcome.applied.changes else BackupState.NONE
                query = "UPDATE journal SET change_set = ?, backup = ? WHERE position = ?"
                tx.execute(query, outcome.applied.SerializeToString(), backup, entry.position)
                self._blobs.update_action_refcounts(
                    tx, get_blob_sizes(entry.change_set).keys() - get_blob_sizes(outcome.applied).keys(), -1
                )
            for reversal in outcome.applied.reversals:
                tx.execute(
                    "INSERT INTO reversals VALUES (?, ?) ON CONFLICT DO NOTHING",
                    reversal.action_id,
                    entry.action_id,
                )

        try:
            self._database.commit(update_rows)
        except InterlockError as error:  # The files are in their final state, so the caller must retry.
            self._unrecorded_outcomes[entry.run_id] = outcome
            raise RequestError(Reason.UNAVAILABLE, error.message) from None
        self._unrecorded_outcomes.pop(entry.run_id, None)
        self._pending_rollback_causes.pop(entry.run_id, None)
        return result


def _is_written(tree: Tree, change: Change) -> bool:
    try:
        return tree.read_node(change.path)[0].state == change.after
    except (InterlockError, ConcurrentModificationError):
        return False


def _has_temp_files(writer: WorkspaceWriter, entry: JournalEntry) -> bool:
    try:
        return bool(writer.find_temp_files(entry.change_set.changes))
    except OSError:
        return True


def _make_success_result(change_set: ChangeSet) -> pb.Result:
    return pb.Result(outcome=pb.OUTCOME_SUCCEEDED, summary=summarize_result(change_set))


def _make_interrupted_outcome(
    entry: JournalEntry, remaining_changes: Sequence[Change], explanation: str
) -> _Outcome:
    applied = ChangeSet(changes=sorted(remaining_changes, key=lambda change: paths.get_sort_key(change.path)))
    for change in applied.changes:
        change.uncertain = True
    summary = (
        "The change was cut off, and "
        f"{paths.format_paths([change.path for change in applied.changes])} {explanation}. "
        "The bytes before and after are in its backup: see `interlock show`."
    )
    result = pb.Result(
        outcome=pb.OUTCOME_INTERRUPTED, reason=Reason.CUT_OFF, summary=summary, facts=build_facts(applied)
    )
    return _Outcome(entry, result, applied)
