"""Keeps backups, previews and output under their quota and age limit, and reads backups."""

from collections import Counter
from collections.abc import AsyncGenerator, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

from interlock.errors import InterlockError, Reason, RequestError
from interlock.rpc.channel import Channel
from interlock.units import to_nanoseconds
from interlock.v1.executor_pb2 import OUTCOME_INTERRUPTED
from interlock.v1.file_mutation_pb2 import GetStorageResponse, ReadBackupRequest
from interlock.v1.guarded_action_pb2 import (
    ExpireBackupsRequest,
    GetRecordUsageRequest,
    GetRecordUsageResponse,
)
from interlock.v1.guarded_action_pb2_grpc import GuardedActionServiceStub
from interlock.v1.identity_pb2 import Identity
from interlock_common.auth.acl import can_access_workspace
from interlock_common.concurrency import run_in_thread
from interlock_common.config.settings import Backups
from interlock_common.database import Transaction
from interlock_common.database.retention_clock import RetentionClock
from interlock_common.workspace import paths
from interlock_file_mutation.blobs.store import BlobStore
from interlock_file_mutation.change_set import get_blob_sizes
from interlock_file_mutation.journal import history, traced_runs
from interlock_file_mutation.journal.history import BackupState, JournalEntry

_EXPIRY_BATCH_SIZE = 200
_EXPIRY_TIMEOUT_SECONDS = 30
_USAGE_TIMEOUT_SECONDS = 5


class BackupManager:
    """Reads backups, and expires them together with guarded-action's previews and output."""

    def __init__(
        self,
        blobs: BlobStore,
        guarded_action: Channel,
        settings: Backups,
        clock: RetentionClock,
    ) -> None:
        self._clock = clock
        self._blobs = blobs
        self._database = blobs.database
        self._actions = GuardedActionServiceStub(guarded_action.stub_channel)
        self._settings = settings

    async def collect_garbage(self) -> None:
        """Expires the actions that exceed the age limit or the quota, and deletes unreferenced blobs."""
        await run_in_thread(self._blobs.collect_garbage)
        cutoff = await self._clock.get_time_ns() - to_nanoseconds(self._settings.max_age)
        try:
            needed: set[str] = set()
            while expirable := await self._database.read(
                partial(self._select_expirable, needed=needed, cutoff=cutoff)
            ):
                needed |= await self._expire_actions({entry.action_id: entry for entry in expirable})
            await self._enforce_total_quota(cutoff)
        except InterlockError as error:
            # Only guarded-action knows which backups a pending undo needs. While it is unavailable, none
            # expires.
            if error.has_reason(Reason.STORAGE_FAILED):
                raise

    async def get_usage(self) -> GetStorageResponse:
        """Returns the storage usage and limits. Record bytes are 0 if guarded-action is unavailable."""
        usage = GetRecordUsageResponse()
        with suppress(InterlockError):
            usage = await self._get_record_usage()

        def read_usage(tx: Transaction) -> GetStorageResponse:
            response = GetStorageResponse(
                quota_bytes=self._settings.quota,
                backup_bytes=self._blobs.get_used_bytes(tx),
                record_bytes=usage.open_bytes + usage.final_bytes,
                baseline_stored_bytes=self._blobs.get_held_bytes(tx),
            )
            response.used_bytes = (
                response.backup_bytes + response.record_bytes + response.baseline_stored_bytes
            )
            response.baseline_bytes = tx.fetch_value("SELECT coalesce(sum(size), 0) FROM baselines")
            response.max_age.FromTimedelta(self._settings.max_age)
            if oldest := next(_iter_oldest_first(tx, BackupState.KEPT), None):
                response.oldest.FromNanoseconds(oldest.started_at)
            return response

        return await self._database.read(read_usage)

    async def find_retained_entry(self, action_id: str, caller: Identity) -> JournalEntry | None:
        """Returns the entry of `action_id` if `caller` may access it.

        Raises BACKUP_EXPIRED if it has expired.
        """
        entry = await self._database.read(lambda tx: history.find_action_entry(tx, action_id))
        if not (entry and can_access_workspace(caller, entry.workspace)):
            return None
        if entry.backup == BackupState.EXPIRED:
            raise RequestError(
                Reason.BACKUP_EXPIRED, f"The backup of the action {action_id[:8]} has expired."
            )
        return entry

    async def list_entries_with_changes(self, action_ids: Sequence[str]) -> list[JournalEntry]:
        """Returns the entries of `action_ids` that changed a path, oldest first."""
        entries = await self._database.read(
            lambda tx: [history.find_action_entry(tx, id) for id in action_ids]
        )
        return sorted((e for e in entries if e and e.change_set.changes), key=lambda entry: entry.position)

    async def read_backup(self, request: ReadBackupRequest, caller: Identity) -> AsyncGenerator[bytes, None]:
        """Yields the content of `request.path` from before the action, or after it with `request.after`."""
        path = paths.normalize_change_selector(request.path)
        entry = await self.find_retained_entry(request.action_id, caller)
        changes = entry.change_set.changes if entry else ()
        change = next((c for c in changes if paths.to_selector(c.path) == path), None)
        path = paths.to_public_path(path)
        if not change:
            raise RequestError(
                Reason.NOT_FOUND, f"The action {request.action_id[:8]} didn't change {path}.", path=path
            )
        if not (sha256 := (change.after if request.after else change.before).sha256):
            when = "after" if request.after else "before"
            raise RequestError(Reason.NOT_FOUND, f"{path} was not a file {when} the action.", path=path)
        chunks = self._blobs.iter_chunks(sha256)
        while chunk := await run_in_thread(next, chunks, b""):
            yield chunk

    async def _get_workspace_filter(self) -> list[str] | None:
        """Returns the workspaces whose records count toward the quota, or None for all."""
        return None

    async def _get_record_usage(self, after_sequence: int | None = None) -> GetRecordUsageResponse:
        if (workspaces := await self._get_workspace_filter()) == []:
            return GetRecordUsageResponse()
        request = GetRecordUsageRequest(after_sequence=after_sequence, workspaces=workspaces)
        usage: GetRecordUsageResponse = await self._actions.GetRecordUsage(
            request, timeout=_USAGE_TIMEOUT_SECONDS
        )
        return usage

    async def _expire_actions(self, entries: Mapping[str, JournalEntry | None]) -> set[str]:
        """Expires `entries`, which maps action ids to their backups, if any.

        Returns the ids that are still needed and were skipped.
        """
        request = ExpireBackupsRequest(action_ids=list(entries))
        needed = set((await self._actions.ExpireBackups(request, timeout=_EXPIRY_TIMEOUT_SECONDS)).needed_ids)
        expired = [entry for action_id, entry in entries.items() if entry and action_id not in needed]
        await self._database.write(partial(self._mark_expired, entries=expired))
        await run_in_thread(self._blobs.collect_garbage)
        return needed

    async def _enforce_total_quota(self, cutoff: int) -> None:
        """Expires the oldest actions, with or without a backup, until all that is stored fits the quota."""
        usage = await self._get_record_usage()
        if await self._database.read(partial(self._get_excess_bytes, usage=usage)) <= 0:
            return
        sequence = 0
        while (usage := await self._get_record_usage(sequence)).records:
            expirable, sequence = await self._database.read(
                partial(self._select_excess, usage=usage, cutoff=cutoff)
            )
            if expirable:
                await self._expire_actions(expirable)
            if not sequence:
                return

    def _get_excess_bytes(self, tx: Transaction, usage: GetRecordUsageResponse) -> int:
        quota = self._settings.quota
        # Expiry frees neither of these, so without a cap they would evict every backup.
        unexpirable_bytes = min(self._blobs.get_held_bytes(tx) + usage.open_bytes, quota // 2)
        excess_bytes = self._blobs.get_used_bytes(tx) + usage.final_bytes + unexpirable_bytes - quota
        released_counts = Counter[str]()
        return excess_bytes - sum(
            self._count_freed_bytes(tx, e, released_counts)
            for e in _iter_oldest_first(tx, BackupState.OVER_QUOTA)
        )

    def _select_excess(
        self, tx: Transaction, usage: GetRecordUsageResponse, cutoff: int
    ) -> tuple[dict[str, JournalEntry | None], int]:
        """Returns the actions of `usage.records` to expire, and the last sequence examined, or 0 if none."""
        excess_bytes, released_counts, sequence = self._get_excess_bytes(tx, usage), Counter[str](), 0
        # Its preview promised an undo if the backup alone fits the quota.
        latest_position = tx.fetch_value(
            "SELECT max(position) FROM journal WHERE backup > 0 AND backup = ?", BackupState.KEPT
        )
        protected_positions = traced_runs.get_protected_sizes(tx)
        expirable: dict[str, JournalEntry | None] = {}
        for record in usage.records:
            if excess_bytes <= 0:
                break
            sequence, entry = record.sequence, history.find_action_entry(tx, record.action_id)
            if entry is None or entry.backup <= BackupState.NONE:
                expirable[record.action_id] = None
                excess_bytes -= record.stored_bytes
            elif entry.position != latest_position and _can_expire(entry, cutoff, protected_positions):
                expirable[record.action_id] = entry
                excess_bytes -= record.stored_bytes + self._count_freed_bytes(tx, entry, released_counts)
        return expirable, sequence

    def _count_freed_bytes(self, tx: Transaction, entry: JournalEntry, released_counts: Counter[str]) -> int:
        """Adds the blobs of `entry` to `released_counts`, and returns the size of those that lose their last
        reference.
        """
        blob_hashes = get_blob_sizes(entry.change_set).keys()
        released_counts.update(blob_hashes)
        return sum(
            self._blobs.get_reclaimable_bytes(tx, sha256, released_counts[sha256]) for sha256 in blob_hashes
        )

    def _select_expirable(self, tx: Transaction, needed: Container[str], cutoff: int) -> list[JournalEntry]:
        """Returns the fewest entries, up to one batch, whose expiry would satisfy the limits."""
        excess_bytes = self._blobs.get_used_bytes(tx) - self._settings.quota
        expirable: list[JournalEntry] = []
        released_counts = Counter[str]()
        protected_positions = traced_runs.get_protected_sizes(tx) if excess_bytes > 0 else {}
        for backup in (BackupState.OVER_QUOTA, BackupState.KEPT):
            for entry in _iter_oldest_first(tx, backup):
                if len(expirable) == _EXPIRY_BATCH_SIZE or not (
                    backup == BackupState.OVER_QUOTA or excess_bytes > 0 or entry.started_at < cutoff
                ):
                    break
                is_expirable = entry.action_id not in needed and _can_expire(
                    entry, cutoff, protected_positions
                )
                if is_expirable:
                    expirable.append(entry)
                # An over-quota entry expires as soon as possible, so it must not cause the eviction of
                # others.
                if is_expirable or backup == BackupState.OVER_QUOTA:
                    excess_bytes -= self._count_freed_bytes(tx, entry, released_counts)
        return expirable

    def _mark_expired(self, tx: Transaction, entries: Sequence[JournalEntry]) -> None:
        for entry in entries:
            tx.execute(
                "UPDATE journal SET backup = ? WHERE position = ?", BackupState.EXPIRED, entry.position
            )
            self._blobs.update_action_refcounts(tx, get_blob_sizes(entry.change_set), -1)


class TeamBackupManager(BackupManager):
    """Counts only this machine's workspaces, since guarded-action also stores other machines' actions."""

    async def _get_workspace_filter(self) -> list[str] | None:
        rows = await self._database.read(lambda tx: tx.fetch_all("SELECT name FROM workspaces"))
        return [name for (name,) in rows]


def _can_expire(entry: JournalEntry, cutoff: float, protected_positions: Container[int]) -> bool:
    """Returns whether `entry` may expire.

    An interrupted run's backup may be the only copy, so it expires only by age. So do the entries at
    `protected_positions`.
    """
    if entry.result is None:
        return False
    is_protected = entry.result.outcome == OUTCOME_INTERRUPTED or entry.position in protected_positions
    return not is_protected or entry.started_at < cutoff


def _iter_oldest_first(tx: Transaction, backup: BackupState) -> Iterator[JournalEntry]:
    query, position = "backup > 0 AND backup = ? AND position > ? ORDER BY position LIMIT 1", 0
    while entries := history.select_entries(tx, query, backup, position):
        yield entries[0]
        position = entries[0].position
