"""A delivery's transcript: one row per entry while it is open, and one compressed archive after it closes."""

import zlib

from google.protobuf.message import DecodeError

from interlock.errors import Reason, RequestError
from interlock.v1.delivery_pb2 import ReadTranscriptResponse, TranscriptEntry
from interlock_common.database import Transaction, format_placeholders
from interlock_common.redaction import redact_text
from interlock_delivery.store.model import DeliveryRecord

_NOTE_KINDS = ("note", "answer", "failure")
_DEFAULT_MAX_ENTRY_BYTES = 8000
_MAX_ENTRY_BYTES_BY_KIND = {"brief": 64_000, "failure": 16_000}
_MAX_ENTRIES_PER_KIND = 2000
_MAX_LATEST_NOTES = 20


def redact_entry_text(record: DeliveryRecord, text: str, max_bytes: int = _DEFAULT_MAX_ENTRY_BYTES) -> str:
    """Returns `text` redacted and truncated to `max_bytes`, with paths in the worktree made relative."""
    return redact_text(
        text.replace(f"{record.manifest.worktree}/", "") if record.manifest.worktree else text, max_bytes
    )


def is_full(tx: Transaction, record: DeliveryRecord, kind: str) -> bool:
    """Returns whether `record` has reached the limit of entries of `kind`."""
    query = "SELECT count(*) FROM entries WHERE delivery_id = ? AND kind = ?"
    return bool(tx.fetch_value(query, record.id, kind) >= _MAX_ENTRIES_PER_KIND)


def add_entry(tx: Transaction, record: DeliveryRecord, kind: str, text: str, author: str = "") -> None:
    """Appends `text`, redacted, to the current attempt. Drops it if it is blank or `kind` is full."""
    if not text.strip() or is_full(tx, record, kind):
        return
    entry = TranscriptEntry(
        delivery_id=record.id,
        step=record.step.id,
        attempt=record.step.attempt,
        kind=kind,
        author=author,
        text=redact_entry_text(
            record, text.strip(), _MAX_ENTRY_BYTES_BY_KIND.get(kind, _DEFAULT_MAX_ENTRY_BYTES)
        ),
    )
    entry.time.GetCurrentTime()
    query = "INSERT INTO entries (delivery_id, kind, entry) VALUES (?, ?, ?)"
    tx.execute(query, record.id, kind, _encode_entry(entry))


def read_entries(tx: Transaction, delivery_id: str, *kinds: str) -> list[TranscriptEntry]:
    """Returns the entries of `kinds`, by default all, oldest first."""
    try:
        archived = tx.fetch_value("SELECT entries FROM archives WHERE delivery_id = ?", delivery_id)
        serialized = zlib.decompress(archived) if archived else _concatenate_rows(tx, delivery_id, *kinds)
        entries = ReadTranscriptResponse.FromString(serialized).entries
        return [entry for entry in entries if not kinds or entry.kind in kinds]
    except (DecodeError, zlib.error):
        raise RequestError(
            Reason.STORAGE_FAILED, f"The transcript of {delivery_id[:8]} is damaged."
        ) from None


def read_latest_notes(tx: Transaction, delivery_id: str) -> list[TranscriptEntry]:
    """Returns the most recent notes, answers and failures, oldest first."""
    return read_entries(tx, delivery_id, *_NOTE_KINDS)[-_MAX_LATEST_NOTES:]


def convert_last_message_to_note(tx: Transaction, record: DeliveryRecord) -> None:
    """Turns the agent's last message into a note, if it added no note in the current attempt."""
    step = record.step
    agent_entries = [
        entry
        for entry in read_entries(tx, record.id, "note", "message")
        if (entry.step, entry.attempt, entry.author) == (step.id, step.attempt, step.role)
    ]
    if agent_entries and all(entry.kind == "message" for entry in agent_entries):
        agent_entries[-1].kind = "note"
        last_position_query = "SELECT max(position) FROM entries WHERE delivery_id = ? AND kind = 'message'"
        query = f"UPDATE entries SET kind = 'note', entry = ? WHERE position = ({last_position_query})"
        tx.execute(query, _encode_entry(agent_entries[-1]), record.id)


def archive_entries(tx: Transaction, delivery_id: str) -> None:
    """Compresses the entries without parsing them, so that a corrupt one can't prevent closing."""
    compressed = zlib.compress(_concatenate_rows(tx, delivery_id))
    tx.execute("INSERT INTO archives VALUES (?, ?) ON CONFLICT DO NOTHING", delivery_id, compressed)
    tx.execute("DELETE FROM entries WHERE delivery_id = ?", delivery_id)


def _encode_entry(entry: TranscriptEntry) -> bytes:
    """Wraps `entry` in a response, so that concatenated rows parse as one response."""
    return ReadTranscriptResponse(entries=[entry]).SerializeToString()


def _concatenate_rows(tx: Transaction, delivery_id: str, *kinds: str) -> bytes:
    kind_condition = f"AND kind IN ({format_placeholders(kinds)})" if kinds else ""
    rows = tx.fetch_all(
        f"SELECT entry FROM entries WHERE delivery_id = ? {kind_condition} ORDER BY position",
        delivery_id,
        *kinds,
    )
    return b"".join(entry for (entry,) in rows)
