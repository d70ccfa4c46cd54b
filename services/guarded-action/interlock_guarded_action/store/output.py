"""Stores the head and the tail of each run's output, and streams it."""

import json
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from weakref import WeakValueDictionary

from interlock.errors import truncate_utf8
from interlock.states import is_final
from interlock.v1.executor_pb2 import Output
from interlock_common.database import Database, Transaction
from interlock_guarded_action.store.actions import ActionRecord, ActionStore, select_records

_RESERVED_BYTES = 64 * 1024
_CHUNK_BATCH_SIZE = 8
_MAX_PROGRESS_BYTES = 200
_TOPIC = "progress"


@dataclass
class _Progress:
    """A run's latest progress text. It exists only while a client reads the output."""

    text: str = ""


class OutputStore:
    """Output chunks by end offset. Beyond `max_bytes` for one action, the middle chunks are deleted."""

    def __init__(self, database: Database, actions: ActionStore, max_bytes: int) -> None:
        self._database = database
        self._actions = actions
        self._half_bytes = max_bytes // 2
        self._progress = WeakValueDictionary[str, _Progress]()
        database.add_listener(_TOPIC, self._on_progress_notification)

    async def append_output(self, record: ActionRecord, output: Output) -> None:
        """Stores `output.data`, passes `output.progress` to the current readers, and wakes them."""
        text = truncate_utf8(output.progress, _MAX_PROGRESS_BYTES)
        if progress := self._progress.get(record.action.id):
            progress.text = text
        if not output.data:
            self._database.notify_replicas(_TOPIC, json.dumps([record.action.id, text]))
            self._actions.notify_local_waiters(record.action.id)
            return
        position, end_offset, half_bytes = record.position, output.offset + len(output.data), self._half_bytes

        def write_chunk(tx: Transaction) -> None:
            if data := self._get_unstored_data(tx, position, output):
                tx.execute(
                    "INSERT INTO output VALUES (?, ?, ?) ON CONFLICT DO NOTHING", position, end_offset, data
                )
            if end_offset > 2 * half_bytes:
                in_middle = "finish > ? AND finish <= ? AND finish - length(data) >= ?"
                query = f"DELETE FROM output WHERE position = ? AND {in_middle}"
                tx.execute(query, position, half_bytes, end_offset - half_bytes, half_bytes)

        await self._database.write(write_chunk)
        self._actions.notify_waiters(record.action.id)

    def has_space_for(self, output: Output) -> bool:
        """Returns whether `output` can be stored. The start of a run's output may use the reserved space."""
        size = len(output.data)
        return not size or output.offset + size <= _RESERVED_BYTES or self._database.has_space_for(size)

    async def get_size(self, record: ActionRecord) -> int:
        """Runs `get_output_size` in a snapshot."""
        return await self._database.read(lambda tx: get_output_size(tx, record.position))

    async def stream_output(
        self, record: ActionRecord, offset: int, follow: bool
    ) -> AsyncGenerator[Output, None]:
        """Yields the output from `offset`. With `follow`, continues until the action is final."""

        def read_chunks(tx: Transaction) -> tuple[list[tuple[int, bytes]], bool]:
            query = (
                "SELECT finish, data FROM output WHERE position = ? AND finish > ? ORDER BY finish LIMIT ?"
            )
            chunks = tx.fetch_all(query, record.position, min(offset, 2**63 - 1), _CHUNK_BATCH_SIZE)
            return chunks, not follow or is_final(
                select_records(tx, "position = ?", record.position)[0].action
            )

        progress, reported_text = self._progress.setdefault(record.action.id, _Progress()), ""
        with self._actions.watch_action(record.action.id) as changed:
            while True:
                changed.clear()  # Clear before the read, so that a commit during it still wakes this task.
                chunks, is_complete = await self._database.read(read_chunks)
                for end_offset, data in chunks:
                    start_offset = max(offset, end_offset - len(data))
                    yield Output(offset=start_offset, data=data[start_offset - end_offset :])
                    offset = end_offset
                if len(chunks) < _CHUNK_BATCH_SIZE:
                    if is_complete:
                        return
                    if progress.text and progress.text != reported_text:
                        reported_text = progress.text
                        yield Output(offset=offset, progress=reported_text)
                    await changed.wait()

    def _get_unstored_data(self, tx: Transaction, position: int, output: Output) -> bytes:
        return output.data

    def _on_progress_notification(self, payload: str | None) -> None:
        if payload is not None:
            action_id, text = json.loads(payload)
            if progress := self._progress.get(action_id):
                progress.text = text
                self._actions.notify_local_waiters(action_id)


def get_output_size(tx: Transaction, position: int) -> int:
    """Returns the end offset of the output of the action at `position`, which counts deleted chunks."""
    return tx.fetch_value("SELECT max(finish) FROM output WHERE position = ?", position) or 0
