"""The baseline: the last scanned state of every path in a workspace, with its content in the blob store."""

import errno
import os
import stat
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass

from interlock.errors import InterlockError, Reason, RequestError
from interlock.rpc.server import to_public_error
from interlock.v1.change_set_pb2 import Change
from interlock_common.config.settings import Capture
from interlock_common.database import DialectSql, Transaction
from interlock_common.workspace import paths
from interlock_common.workspace.paths import ALWAYS_CAPTURED_BYTES
from interlock_file_mutation.blobs.cache import BlobCache
from interlock_file_mutation.blobs.store import BlobStore
from interlock_file_mutation.capture.git_scanner import GitScanner
from interlock_file_mutation.capture.scanner import INVALID_SIGNATURE, ScanEntry, Signatures, split_path
from interlock_file_mutation.fs.node import ABSENT_NODE, DIRECTORY, Node
from interlock_file_mutation.fs.tree import ConcurrentModificationError, Tree
from interlock_file_mutation.git.state import GIT_DIRECTORY

_MAX_BATCH_PATHS = 2000
_MAX_BATCH_BYTES = 16 * 2**20
_MAX_READ_ATTEMPTS = 3
_VERIFIED_PATH_COUNT = 32
_SELECT_NODE = DialectSql(
    sqlite="SELECT node FROM baselines WHERE workspace = ? AND path = ?",
    postgres="SELECT node FROM baselines WHERE workspace = ? AND path_key = path_key(?)",
)
_SELECT_HASH = DialectSql(
    sqlite="SELECT sha256 FROM baselines WHERE workspace = ? AND path = ?",
    postgres="SELECT sha256 FROM baselines WHERE workspace = ? AND path_key = path_key(?)",
)
_DELETE_PATH = DialectSql(
    sqlite="DELETE FROM baselines WHERE workspace = ? AND path = ?",
    postgres="DELETE FROM baselines WHERE workspace = ? AND path_key = path_key(?)",
)


@dataclass
class BaselineChange:
    """One path's change from the baseline to the current scan. A node is None if its content is uncovered."""

    scan_entry: ScanEntry
    before: Node | None
    after: Node | None


class Baseline:
    """One workspace's stored baseline and its in-memory signatures. Methods block and are not thread-safe."""

    def __init__(self, workspace: str, blobs: BlobStore, settings: Capture) -> None:
        self._workspace = workspace
        self._blobs = blobs
        self._settings = settings
        self.signatures: Signatures = {}
        self.git_scanner = GitScanner()
        self._stored_bytes = 0
        self._unverified_paths: list[str] = []
        self._uncovered_paths: set[str] = set()
        query = "SELECT path, signature, size, node IS NULL FROM baselines WHERE workspace = ?"
        with blobs.database.open_snapshot() as tx, tx.iter_rows(query, workspace) as rows:
            for path, signature, size, is_uncovered in rows:
                self._set_signature(path, signature)
                self._stored_bytes += size
                if is_uncovered:
                    self._uncovered_paths.add(path)

    def iter_batches(
        self, scan_entries: Iterable[ScanEntry], priority_paths: Container[str]
    ) -> Iterator[list[ScanEntry]]:
        """Yields `scan_entries` in batches, smallest first, so that the largest files are left uncovered.

        All `priority_paths` are in the first batch.
        """
        batch: list[ScanEntry] = []
        batch_bytes = 0
        for scan_entry in sorted(
            scan_entries, key=lambda entry: (entry.path not in priority_paths, entry.size)
        ):
            if scan_entry.path not in priority_paths and (
                len(batch) >= _MAX_BATCH_PATHS or batch_bytes + scan_entry.size > _MAX_BATCH_BYTES
            ):
                yield batch
                batch, batch_bytes = [], 0
            batch.append(scan_entry)
            batch_bytes += scan_entry.size
        yield batch

    def apply_scan_entries(
        self,
        tree: Tree,
        scan_entries: Sequence[ScanEntry],
        has_open_capture: bool,
        in_transaction: Callable[[Transaction, Sequence[BaselineChange]], None],
        *,
        is_ending: bool,
    ) -> list[str]:
        """Stores the content of `scan_entries` and updates their rows. `in_transaction` runs in the same
        commit.

        Raises STORAGE_FAILED if content can't be stored, unless `is_ending`: that capture's run has already
        happened and needs an outcome. Then it returns the unstored paths, and the next scan retries them.
        """
        with self._blobs.database.open_snapshot() as tx:
            changes = [
                BaselineChange(scan_entry, self._load_node(tx, scan_entry.path), None)
                for scan_entry in scan_entries
            ]
        contents, remaining_bytes = (
            BlobCache(tree, self._blobs),
            self._settings.workspace_bytes - self._stored_bytes,
        )
        for change in changes:
            remaining_bytes += _get_size(change.before)
            # Undo can restore the old content only if the new content is recorded too.
            if self._can_store(change.scan_entry.size, remaining_bytes) or (
                has_open_capture and _get_size(change.before)
            ):
                _read_current_node(tree, contents, change)
            remaining_bytes -= _get_size(change.after)

        try:
            unstored_paths = self._commit_changes(changes, contents, in_transaction, is_ending=is_ending)
        except (InterlockError, OSError) as cause:
            if not (error := to_public_error(cause)).has_reason(Reason.STORAGE_FAILED):
                raise
            if not is_ending:
                message = (
                    f"The workspace could not be backed up. {error.message} Check that Interlock's home is "
                    "writable and has free space."
                )
                raise RequestError(Reason.STORAGE_FAILED, message) from None
            unstored_paths = self._commit_changes(changes, None, in_transaction, is_ending=True)
        self._stored_bytes += sum(_get_size(change.after) - _get_size(change.before) for change in changes)
        for change in changes:
            self._set_signature(change.scan_entry.path, change.scan_entry.signature)
        self._uncovered_paths.difference_update(change.scan_entry.path for change in changes)
        self._uncovered_paths.update(change.scan_entry.path for change in changes if change.after is None)
        return unstored_paths

    def invalidate_coverable(self, root: str) -> list[str]:
        """Returns the uncovered files under `root` that fit now, and makes the next scan back them up."""
        remaining_bytes, coverable = self._settings.workspace_bytes - self._stored_bytes, []
        for path in sorted(self._uncovered_paths):
            location = os.path.join(root, paths.to_system(path))
            try:
                status = os.lstat(location)
            except OSError:
                continue
            if paths.is_within(path, (GIT_DIRECTORY,)) or not (
                stat.S_ISREG(status.st_mode) and os.access(location, os.R_OK)
            ):
                self._uncovered_paths.remove(path)  # A scan detects any change of its type or mode.
            elif self._can_store(status.st_size, remaining_bytes):
                remaining_bytes -= status.st_size
                coverable.append(path)
                self._set_signature(path, INVALID_SIGNATURE)
        return coverable

    def invalidate_damaged(self, selected_paths: Collection[str]) -> list[str]:
        """Returns the paths whose stored content is damaged, and makes the next scan back them up again.

        Checks every large blob. Of the small blobs it checks those of `selected_paths`, or else the next few
        in rotation, since reading them all would delay every command.
        """
        if not (selected_paths or self._unverified_paths):
            self._unverified_paths = [
                paths.join_path(directory, paths.from_system(name))
                for directory, names in self.signatures.items()
                for name in names
            ] + list(self.git_scanner.signatures)
        sample = selected_paths or self._unverified_paths[-_VERIFIED_PATH_COUNT:]
        if not selected_paths:
            del self._unverified_paths[-_VERIFIED_PATH_COUNT:]
        with self._blobs.database.open_snapshot() as tx:
            hashes = {sha256 for path in sample if (sha256 := get_baseline_hash(tx, self._workspace, path))}
        if not (damaged := self._blobs.find_damaged(hashes)):
            return []
        query = "SELECT path, sha256 FROM baselines WHERE workspace = ?"
        with self._blobs.database.open_snapshot() as tx, tx.iter_rows(query, self._workspace) as rows:
            damaged_paths = [path for path, sha256 in rows if sha256 in damaged]
        for path in damaged_paths:
            self._set_signature(path, INVALID_SIGNATURE)
        if any(path in self.git_scanner.signatures for path in damaged_paths):
            signatures, self.git_scanner = (
                self.git_scanner.signatures,
                GitScanner(),
            )  # A new scanner reads every part again.
            self.git_scanner.signatures = signatures
        return damaged_paths

    def _can_store(self, size: int, remaining_bytes: int) -> bool:
        return size <= min(max(remaining_bytes, ALWAYS_CAPTURED_BYTES), self._settings.file_bytes)

    def _commit_changes(
        self,
        changes: Sequence[BaselineChange],
        contents: BlobCache | None,
        in_transaction: Callable[[Transaction, Sequence[BaselineChange]], None],
        *,
        is_ending: bool,
    ) -> list[str]:
        """Commits `changes` and returns the paths whose content was not stored.

        Stores no blob if `contents` is None.
        """
        sizes = {change.after.state.sha256: change.after.state.size for change in changes if change.after}
        sizes.pop("", None)
        with self._blobs.open_batch(sizes) as batch:
            modified_hashes, unstored_hashes = set(), set()
            for sha256 in batch.missing_hashes:
                if contents is None or not batch.has_space_for(sizes[sha256]):
                    if not is_ending:  # Filling the disk would leave no space to record the failure.
                        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                    unstored_hashes.add(sha256)
                    continue
                try:
                    batch.add(sha256, sizes[sha256], contents.iter_chunks(sha256))
                except ConcurrentModificationError:
                    modified_hashes.add(sha256)
            unstored_paths = [
                change.scan_entry.path for change in changes if _get_hash(change.after) in unstored_hashes
            ]
            for change in changes:
                if (
                    sha256 := _get_hash(change.after)
                ) not in modified_hashes and sha256 not in unstored_hashes:
                    continue
                change.scan_entry = change.scan_entry._replace(signature=INVALID_SIGNATURE)
                if sha256 in unstored_hashes and _get_size(change.before):
                    # Keeps the previous content. An undo backs up the file before it replaces it.
                    batch.add_placeholder(sha256)
                else:
                    change.after = None

            def write_changes(tx: Transaction) -> None:
                batch.flush(tx)
                in_transaction(tx, changes)
                self._write_rows(tx, changes)

            self._blobs.database.commit(write_changes)
        return unstored_paths

    def _load_node(self, tx: Transaction, path: str) -> Node | None:
        directory, name = split_path(path)
        if path not in self.git_scanner.signatures and name not in self.signatures.get(directory, ()):
            return ABSENT_NODE  # Avoids a query for each file during the first backup.
        rows = tx.fetch_all(_SELECT_NODE, self._workspace, path)
        if not rows:
            return ABSENT_NODE
        if rows[0][0] is None:
            return None
        stored = Change.FromString(rows[0][0])
        return Node(stored.after, stored.after_attributes if stored.HasField("after_attributes") else None)

    def _write_rows(self, tx: Transaction, changes: Collection[BaselineChange]) -> None:
        tx.execute_many(
            _DELETE_PATH,
            (
                (self._workspace, change.scan_entry.path)
                for change in changes
                if change.before is not ABSENT_NODE
            ),
        )
        tx.execute_many(
            "INSERT INTO baselines VALUES (?, ?, ?, ?, ?, ?)",
            (
                (
                    self._workspace,
                    *change.scan_entry[:2],
                    _get_size(change.after),
                    _get_hash(change.after),
                    _serialize_node(change.after),
                )
                for change in changes
                if change.scan_entry.signature is not None
            ),
        )
        hash_changes = [
            (_get_hash(change.before), _get_hash(change.after))
            for change in changes
            if _get_hash(change.before) != _get_hash(change.after)
        ]
        self._blobs.update_baseline_refcounts(tx, (new for _, new in hash_changes if new), 1)
        self._blobs.update_baseline_refcounts(tx, (old for old, _ in hash_changes if old), -1)

    def _set_signature(self, path: str, signature: int | None) -> None:
        directory, name = split_path(path)
        is_git_path = paths.is_within(path, (GIT_DIRECTORY,))
        names, key = (
            (self.git_scanner.signatures, path)
            if is_git_path
            else (self.signatures.setdefault(directory, {}), name)
        )
        if signature is not None:
            names[key] = signature
            return
        names.pop(key, None)
        if not (names or is_git_path):
            del self.signatures[directory]


def get_baseline_hash(tx: Transaction, workspace: str, path: str) -> str | None:
    """Returns the stored SHA-256 of `path`: None if it is absent, and empty unless it is a covered file."""
    rows = tx.fetch_all(_SELECT_HASH, workspace, path)
    return str(rows[0][0]) if rows else None


def delete_baseline(tx: Transaction, blobs: BlobStore, workspace: str) -> None:
    """Deletes the baseline of `workspace`, and decrements the refcounts of its blobs."""
    deleted_rows = tx.fetch_all("DELETE FROM baselines WHERE workspace = ? RETURNING sha256", workspace)
    blobs.update_baseline_refcounts(tx, (sha256 for (sha256,) in deleted_rows if sha256), -1)


def _read_current_node(tree: Tree, contents: BlobCache, change: BaselineChange) -> None:
    path = change.scan_entry.path
    if change.scan_entry.signature is None:
        change.after = ABSENT_NODE
        return
    for _ in range(_MAX_READ_ATTEMPTS if change.scan_entry.coverable else 0):
        try:
            node, data = tree.read_node(path)
            change.after = (
                Node(node.state, tree.read_directory_attributes(path)) if node.kind == DIRECTORY else node
            )
        except ConcurrentModificationError:
            continue
        except InterlockError:  # Unreadable.
            return
        if node.state.sha256:
            contents.record_workspace_file(node.state.sha256, path, data)
        if not node.kind:
            change.scan_entry = change.scan_entry._replace(signature=None)
        return


def _get_size(node: Node | None) -> int:
    return node.state.size if node else 0


def _get_hash(node: Node | None) -> str:
    return node.state.sha256 if node else ""


def _serialize_node(node: Node | None) -> bytes | None:
    return Change(after=node.state, after_attributes=node.attributes).SerializeToString() if node else None
