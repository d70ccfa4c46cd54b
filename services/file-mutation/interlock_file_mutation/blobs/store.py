"""Backups: compressed, reference-counted blobs, stored once per hash.

Small blobs are database rows, so that they share the journal's fsync. Large ones are files. The column `uses`
is the action refcount, and `holds` is the baseline refcount.
"""

import hashlib
import io
import os
import shutil
import tempfile
import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import zstandard

from interlock.errors import InterlockError, Reason, RequestError
from interlock_common.database import Database, Transaction
from interlock_common.durable_io import sync_descriptor, sync_directory
from interlock_common.free_space import has_free_space
from interlock_file_mutation.fs.tree import CHUNK_BYTES

_MAX_INLINE_BYTES = 256 * 1024
_MAX_BATCH_BYTES = 16 * 2**20
_COLLECTION_BATCH_SIZE = 500
_COMPRESSION_LEVEL = 1

_thread_state = threading.local()


class BlobStore:
    """Stores blobs in `database` and `directory`. Its methods block, and are thread-safe."""

    def __init__(self, database: Database, directory: Path) -> None:
        self.database = database
        self.directory = directory
        self.staging_directory = directory / "incoming"
        self._pin_counts = Counter[str]()
        self._collection_lock = threading.Lock()
        shutil.rmtree(self.staging_directory, ignore_errors=True)
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)  # Parents don't get the mode.
        self.staging_directory.mkdir(mode=0o700, exist_ok=True)
        sync_directory(directory.parent)

    @contextmanager
    def open_batch(self, hashes: Collection[str]) -> Iterator["BlobBatch"]:
        """Yields a batch for storing `hashes`, which are protected from garbage collection during the block.

        An existing blob is read and verified first. A damaged one counts as missing, and `add` repairs it.
        """
        with self._collection_lock:
            self._pin_counts.update(iter(hashes))
        try:
            with self.database.open_snapshot() as tx:
                stored_hashes = self.find_stored(tx, hashes)
            yield BlobBatch(self, [h for h in hashes if h not in stored_hashes or not self._is_intact(h)])
        finally:
            with self._collection_lock:
                self._pin_counts -= Counter(iter(hashes))

    def update_action_refcounts(self, tx: Transaction, hashes: Iterable[str], delta: int) -> None:
        """Adds `delta`, which is 1 or -1, to the action refcount of each of `hashes`."""
        query = "UPDATE blobs SET uses = uses + ? WHERE sha256 IN ({}) RETURNING uses, stored_bytes"
        rows = tx.fetch_all_in_batches(query, hashes, delta)
        if crossed_zero_bytes := sum(size for refcount, size in rows if refcount == max(delta, 0)):
            tx.execute("UPDATE blob_total SET used_bytes = used_bytes + ?", delta * crossed_zero_bytes)

    def update_baseline_refcounts(self, tx: Transaction, hashes: Iterable[str], delta: int) -> None:
        """Adds `delta` to the baseline refcount for each occurrence in `hashes`.

        Baselines and open captures use it to retain a blob outside the quota.
        """
        hashes_by_count = defaultdict[int, list[str]](list)
        for sha256, count in Counter(iter(hashes)).items():
            hashes_by_count[count].append(sha256)
        for count, group in hashes_by_count.items():
            tx.fetch_all_in_batches(
                "UPDATE blobs SET holds = holds + ? WHERE sha256 IN ({})", group, delta * count
            )

    def iter_chunks(self, sha256: str) -> Iterator[bytes]:
        """Yields the blob `sha256`.

        If it is damaged, raises STORAGE_FAILED, possibly after the last chunk.
        """
        with self.database.open_snapshot() as tx:
            rows = tx.fetch_all("SELECT data FROM blobs WHERE sha256 = ?", sha256)
        if not rows:
            raise RequestError(Reason.BACKUP_EXPIRED, f"The backup {sha256} is no longer stored.")
        damaged_error = RequestError(Reason.STORAGE_FAILED, f"The backup {sha256} is damaged.")
        hasher = hashlib.sha256()
        try:
            with (
                io.BytesIO(rows[0][0])
                if rows[0][0]
                else (self.directory / sha256).open("rb") as compressed_file
            ):
                reader = zstandard.ZstdDecompressor().stream_reader(compressed_file)
                while chunk := reader.read(CHUNK_BYTES):
                    hasher.update(chunk)
                    yield chunk
        except (zstandard.ZstdError, FileNotFoundError, TypeError):  # TypeError: the row holds text.
            raise damaged_error from None
        if hasher.hexdigest() != sha256:
            raise damaged_error

    def find_damaged(self, hashes: Iterable[str]) -> set[str]:
        """Returns the damaged contents among `hashes` and among all files that a baseline or capture holds.

        A file is read only if its size or modification time has changed since it was verified.
        """
        with self.database.open_snapshot() as tx:
            inline = tx.fetch_all_in_batches(
                "SELECT sha256 FROM blobs WHERE data IS NOT NULL AND sha256 IN ({})", hashes
            )
            files = tx.fetch_all(
                "SELECT sha256, stored_bytes, verified_mtime FROM blobs WHERE holds > 0 AND data IS NULL"
            )
        damaged = {sha256 for (sha256,) in inline if not self._is_intact(sha256)}
        verified: list[tuple[int, str]] = []
        for sha256, stored_bytes, verified_mtime in files:
            try:
                status = os.stat(f"{self.directory}/{sha256}")
            except OSError:
                damaged.add(sha256)
                continue
            if (status.st_size, status.st_mtime_ns) == (stored_bytes, verified_mtime):
                continue
            if self._is_intact(sha256):
                verified.append((status.st_mtime_ns, sha256))
            else:
                damaged.add(sha256)
        if verified:
            query = "UPDATE blobs SET verified_mtime = ? WHERE sha256 = ?"
            self.database.commit(lambda tx: tx.execute_many(query, verified))
        return damaged

    def get_used_bytes(self, tx: Transaction) -> int:
        """Returns the stored size of the blobs that an action references."""
        return int(tx.fetch_value("SELECT used_bytes FROM blob_total"))

    def get_held_bytes(self, tx: Transaction) -> int:
        """Returns the stored size of the other blobs, which only baselines and open captures reference."""
        return int(tx.fetch_value("SELECT total_bytes - used_bytes FROM blob_total"))

    def get_reclaimable_bytes(self, tx: Transaction, sha256: str, released_count: int) -> int:
        """Returns the stored size of `sha256` if it has exactly `released_count` action references, or else
        0.
        """
        return (
            tx.fetch_value(
                "SELECT stored_bytes FROM blobs WHERE sha256 = ? AND uses = ?", sha256, released_count
            )
            or 0
        )

    def collect_garbage(self) -> None:
        """Deletes the blobs whose refcounts are both zero."""
        with self.database.open_snapshot() as tx:
            unused = [row[0] for row in tx.fetch_all("SELECT sha256 FROM blobs WHERE uses = 0 AND holds = 0")]
        for start in range(0, len(unused), _COLLECTION_BATCH_SIZE):
            with self._collection_lock:  # Otherwise a batch could rely on a blob that is being deleted.
                batch = [
                    h for h in unused[start : start + _COLLECTION_BATCH_SIZE] if h not in self._pin_counts
                ]
                for sha256 in self.database.commit(partial(_delete_unused, hashes=batch)):
                    (self.directory / sha256).unlink(missing_ok=True)

    def collect_orphans(self) -> None:
        """Removes the files that a crash or a full disk left without a row."""
        for name in set(os.listdir(self.directory)) - {self.staging_directory.name}:
            with self._collection_lock, self.database.open_snapshot() as tx:
                if name not in self._pin_counts and not self.find_stored(tx, [name]):
                    (self.directory / name).unlink(missing_ok=True)

    def find_stored(self, tx: Transaction, hashes: Iterable[str]) -> set[str]:
        """Returns the `hashes` that are stored.

        A large blob also needs its file, which a user may have deleted to free space.
        """
        rows = tx.fetch_all_in_batches("SELECT sha256, data IS NULL FROM blobs WHERE sha256 IN ({})", hashes)
        return {sha256 for sha256, is_file in rows if not is_file or (self.directory / sha256).exists()}

    def _is_intact(self, sha256: str) -> bool:
        try:
            for _ in self.iter_chunks(sha256):
                pass
        except (InterlockError, OSError):
            return False
        return True


class BlobBatch:
    """Accepts the blobs in `missing_hashes`.

    They are durable once a transaction that calls `flush` commits.
    """

    def __init__(self, blobs: BlobStore, missing_hashes: list[str]) -> None:
        self.missing_hashes = missing_hashes
        self._blobs = blobs
        self._rows: list[tuple[str, int, bytes | None, int]] = []
        self._placeholders: list[tuple[str]] = []
        self._pending_bytes = 0

    def add(self, sha256: str, size: int, chunks: Iterable[bytes], *, as_file: bool = False) -> None:
        """Compresses `chunks`, which total `size` bytes, as the blob `sha256`.

        With `as_file`, even a small blob stays out of the database. Commits early if the batch is full.
        """
        if as_file or size > _MAX_INLINE_BYTES:
            status = self._write_file(sha256, chunks)
            self._rows.append((sha256, status.st_size, None, status.st_mtime_ns))
            return
        data = _get_compressor().compress(b"".join(chunks))
        self._rows.append((sha256, len(data), data, 0))
        self._pending_bytes += len(data)
        if self._pending_bytes > _MAX_BATCH_BYTES:
            self._blobs.database.commit(self.flush)
            self._rows, self._pending_bytes = [], 0

    def has_space_for(self, size: int) -> bool:
        """Returns whether `size` more bytes leave the databases enough disk space to record an outcome."""
        # A row is written twice: to the write-ahead log, and then to the database.
        required_bytes = 2 * self._pending_bytes + (size if size > _MAX_INLINE_BYTES else 2 * size)
        return has_free_space(self._blobs.directory, required_bytes)

    def add_placeholder(self, sha256: str) -> None:
        """Adds an empty row for a blob that can't be stored, so that it can be reference-counted.

        It reads as damaged until a later batch repairs it.
        """
        self._placeholders.append((sha256,))

    def flush(self, tx: Transaction, referenced_hashes: Iterable[str] = ()) -> None:
        """Writes the added blobs in `tx`, and increments the action refcounts of `referenced_hashes`."""
        if self._rows:
            self._upsert_rows(tx)
        query = "INSERT INTO blobs (sha256, stored_bytes, uses) VALUES (?, 0, 0) ON CONFLICT DO NOTHING"
        tx.execute_many(query, self._placeholders)
        self._blobs.update_action_refcounts(tx, referenced_hashes, 1)

    def _upsert_rows(self, tx: Transaction) -> None:
        sizes = {sha256: size for sha256, size, *_ in self._rows}
        replaced = tx.fetch_all_in_batches(
            "SELECT sha256, stored_bytes, uses FROM blobs WHERE sha256 IN ({})", sizes
        )
        tx.execute_many(
            "INSERT INTO blobs (sha256, stored_bytes, data, verified_mtime, uses) VALUES (?, ?, ?, ?, 0)"
            " ON CONFLICT (sha256) DO UPDATE SET stored_bytes = excluded.stored_bytes, data = excluded.data,"
            " verified_mtime = excluded.verified_mtime",
            self._rows,
        )
        tx.execute(
            "UPDATE blob_total SET total_bytes = total_bytes + ?, used_bytes = used_bytes + ?",
            sum(sizes.values()) - sum(size for _, size, _ in replaced),
            sum(sizes[sha256] - size for sha256, size, uses in replaced if uses),
        )

    def _write_file(self, sha256: str, chunks: Iterable[bytes]) -> os.stat_result:
        descriptor, staged_path = tempfile.mkstemp(dir=self._blobs.staging_directory)
        try:
            with open(descriptor, "wb") as file:
                with _get_compressor().stream_writer(file, closefd=False) as writer:
                    for chunk in chunks:
                        writer.write(chunk)
                file.flush()
                sync_descriptor(descriptor)
                status = os.fstat(descriptor)
            os.rename(staged_path, self._blobs.directory / sha256)
        except BaseException:
            os.unlink(staged_path)
            raise
        sync_directory(self._blobs.directory)
        return status


def _get_compressor() -> zstandard.ZstdCompressor:
    if not hasattr(_thread_state, "compressor"):
        _thread_state.compressor = zstandard.ZstdCompressor(_COMPRESSION_LEVEL)
    compressor: zstandard.ZstdCompressor = _thread_state.compressor
    return compressor


def _delete_unused(tx: Transaction, hashes: Iterable[str]) -> list[str]:
    """Deletes the unreferenced rows among `hashes`. Returns the hashes whose files must be deleted too."""
    query = (
        "DELETE FROM blobs WHERE sha256 = ? AND uses = 0 AND holds = 0 RETURNING stored_bytes, data IS NULL"
    )
    deleted = [(sha256, size, is_file) for sha256 in hashes for size, is_file in tx.fetch_all(query, sha256)]
    tx.execute("UPDATE blob_total SET total_bytes = total_bytes - ?", sum(size for _, size, _ in deleted))
    return [sha256 for sha256, _, is_file in deleted if is_file]


_MIGRATIONS = ["CREATE TABLE backup_folder (name TEXT NOT NULL)"]
_DEFAULT_DIRECTORY_NAME = "backups"


def get_backup_directory(database: Database, home: Path) -> Path:
    """Returns the backup directory of `database` in `home`, choosing its name on first use.

    Each database needs its own, because any other would delete its files as orphans.
    """

    def choose_name(tx: Transaction) -> str:
        if directory_name := tx.fetch_value("SELECT name FROM backup_folder"):
            return str(directory_name)
        is_default_taken = (home / _DEFAULT_DIRECTORY_NAME).exists() and not tx.fetch_value(
            "SELECT count(*) FROM workspaces"
        )
        directory_name = (
            f"{_DEFAULT_DIRECTORY_NAME}-{os.urandom(4).hex()}"
            if is_default_taken
            else _DEFAULT_DIRECTORY_NAME
        )
        tx.execute("INSERT INTO backup_folder VALUES (?)", directory_name)
        return directory_name

    database.apply_migrations("backup_folder", _MIGRATIONS)
    return home / database.commit(choose_name)
