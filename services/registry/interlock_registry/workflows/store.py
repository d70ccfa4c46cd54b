"""Stores packages in the database, the only state that replicas share.

A version is missing, then staged (its archive is stored but unreferenced), then ready (a row references the
archive). Only that row reserves the version, so an archive that a crash leaves staged blocks nothing.
"""

import time

from semver import Version

from interlock.errors import Reason, RequestError
from interlock.v1.observation_pb2 import Event
from interlock.v1.workflow_pb2 import WorkflowPackage
from interlock_common.database import Database, Transaction
from interlock_common.database.outbox import Outbox
from interlock_common.redaction import redact_text
from interlock_common.workflows.archive import Package, hash_archive

_MIGRATIONS = [
    """CREATE TABLE workflow_archives (
        sha256 TEXT PRIMARY KEY,
        staged_at BIGINT NOT NULL,
        archive BLOB NOT NULL
    );
    CREATE TABLE workflow_versions (
        name TEXT NOT NULL,
        source TEXT NOT NULL,
        version TEXT NOT NULL,
        sha256 TEXT NOT NULL,
        record BLOB NOT NULL,
        PRIMARY KEY (name, source, version)
    )"""
]
_STAGE = """INSERT INTO workflow_archives VALUES (?, ?, ?) ON CONFLICT (sha256)
    DO UPDATE SET staged_at = excluded.staged_at, archive = excluded.archive"""
_DELETE_ORPHANS = """DELETE FROM workflow_archives
    WHERE staged_at < ? AND sha256 NOT IN (SELECT sha256 FROM workflow_versions)"""
_MAX_STAGING_SECONDS = 3600  # After this, no replica is still publishing the archive.


class PackageStore:
    """Each source has its own namespace, so that none can shadow another source or a published package."""

    def __init__(self, database: Database, outbox: Outbox) -> None:
        database.apply_migrations("workflows", _MIGRATIONS)
        self._database = database
        self._outbox = outbox

    async def put(self, package: Package, source: str, actor: str = "") -> WorkflowPackage:
        """Stores `package` once per version and `source`. Storing it again only repairs a corrupt archive."""
        record = WorkflowPackage(
            name=package.workflow.name,
            version=package.workflow.version,
            sha256=package.sha256,
            description=redact_text(package.workflow.description),
            size=len(package.archive),
            source=source,
        )
        record.published_at.GetCurrentTime()
        await self._database.write(lambda tx: _stage_archive(tx, record, package.archive))
        return await self._database.write(lambda tx: self._make_ready(tx, record, actor))

    async def list_records(self, name: str = "") -> list[WorkflowPackage]:
        """Returns the ready versions of `name`, or all, sorted by name, newest version and source."""
        query = "SELECT record FROM workflow_versions WHERE ? IN ('', name) ORDER BY source"
        rows = await self._database.read(lambda tx: tx.fetch_all(query, name))
        records = [WorkflowPackage.FromString(record) for (record,) in rows]
        records.sort(key=lambda record: Version.parse(record.version), reverse=True)
        return sorted(records, key=lambda record: record.name)

    async def is_intact(self, record: WorkflowPackage) -> bool:
        """Returns whether the stored archive matches the digest in `record`."""
        return await self._database.read(lambda tx: _read_intact_archive(tx, record)) is not None

    async def read_archive(self, record: WorkflowPackage) -> bytes:
        """Returns the archive of `record`. Raises TAMPERED if it does not match the digest."""
        return await self._database.read(lambda tx: _require_intact_archive(tx, record))

    def _make_ready(self, tx: Transaction, record: WorkflowPackage, actor: str) -> WorkflowPackage:
        _require_intact_archive(tx, record)
        row = (record.name, record.source, record.version, record.sha256, record.SerializeToString())
        if tx.execute("INSERT INTO workflow_versions VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", *row):
            self._outbox.add(tx, Event(workflow=record, actor=actor))
        return _find_existing_version(tx, record) or record  # Another replica may have inserted it first.


def _stage_archive(tx: Transaction, record: WorkflowPackage, archive: bytes) -> None:
    _find_existing_version(tx, record)
    now = int(time.time())
    tx.execute(_STAGE, record.sha256, now, archive)
    tx.execute(_DELETE_ORPHANS, now - _MAX_STAGING_SECONDS)


def _find_existing_version(tx: Transaction, record: WorkflowPackage) -> WorkflowPackage | None:
    """Returns the stored record of the same version, if any. Raises if its digest differs from `record`."""
    query = "SELECT record FROM workflow_versions WHERE name = ? AND source = ? AND version = ?"
    if (encoded := tx.fetch_value(query, record.name, record.source, record.version)) is None:
        return None
    stored, label = WorkflowPackage.FromString(encoded), f"{record.name}@{record.version}"
    if stored.sha256 == record.sha256:
        return stored
    if record.source:
        message = f"The source {record.source} has other bytes for {label} than when it was first fetched."
        raise RequestError(
            Reason.TAMPERED, f"{message} Restore the original, or use a new version.", sha256=stored.sha256
        )
    message = f"{label} is published with other bytes, and a version never changes. Give it a new version."
    raise RequestError(Reason.ALREADY_EXISTS, message, sha256=stored.sha256)


def _read_intact_archive(tx: Transaction, record: WorkflowPackage) -> bytes | None:
    archive = tx.fetch_value("SELECT archive FROM workflow_archives WHERE sha256 = ?", record.sha256)
    return archive if isinstance(archive, bytes) and hash_archive(archive) == record.sha256 else None


def _require_intact_archive(tx: Transaction, record: WorkflowPackage) -> bytes:
    if (archive := _read_intact_archive(tx, record)) is None:
        raise RequestError(
            Reason.TAMPERED,
            f"The stored bytes of {record.name}@{record.version} don't match its digest. "
            "Publish the same package again to repair them.",
            sha256=record.sha256,
        )
    return archive
