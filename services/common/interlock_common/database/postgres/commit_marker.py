"""Detects a restored database by comparing it with a file that records this machine's last commit."""

import os
from contextlib import suppress
from pathlib import Path

from interlock.errors import Reason, RequestError
from interlock_common.database.base import Transaction
from interlock_common.database.restore_marker import is_restored


class CommitMarker:
    """The file is never ahead of the database, so it needs no fsync: a stale one only detects less."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._path = path

    def record_commit(self, writer: str, number: int) -> None:
        """Records that commit `number` of `writer` is durable."""
        with suppress(OSError):  # The commit has succeeded, even if this disk is full.
            descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                os.write(descriptor, f"{writer} {number:020}\n".encode())
            finally:
                os.close(descriptor)

    def verify_last_commit(self, tx: Transaction) -> str:
        """Returns the writer whose `last_commits` row the next check needs, or "".

        Raises RESTORED if the recorded commit is missing and the tables are not marked as restored.
        """
        try:
            writer, digits = self._path.read_text().split()
            number = int(digits)
        except (FileNotFoundError, ValueError):  # A power cut may leave it empty.
            return ""
        if tx.fetch_all("SELECT 1 FROM last_commits WHERE writer = ? AND number >= ?", writer, number):
            return writer
        if not is_restored(tx):
            raise RequestError(
                Reason.RESTORED,
                "The database lacks what this machine last wrote to it, as after a restore, so actions "
                "could run again. Stop every server, and run `interlock home restored`.",
            )
        self._path.unlink()
        return ""
