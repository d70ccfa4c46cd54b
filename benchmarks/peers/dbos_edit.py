"""A durable edit in DBOS: a workflow of one step, in the agent's process, on SQLite."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from dbos import DBOS

from benchmarks.peers.durable_edit import apply_durable_edit

_POLL_SECONDS = 0.01  # On SQLite it polls for messages, by default once a second.
_step = DBOS.step()(apply_durable_edit)


@DBOS.workflow()
def _run_workflow(needs_approval: bool, *edit: str) -> str | None:
    return _step(*edit) if not needs_approval or DBOS.recv() else None


@contextmanager
def start_editor(root: Path, home: Path, needs_approval: bool) -> Iterator[Callable[[str, str, str], None]]:
    """Launches DBOS with its database in `home`, and yields a function that edits files in `root`."""

    def edit_file(name: str, old: str, new: str) -> None:
        arguments = needs_approval, str(root / name), str(home), old, new
        if needs_approval:
            handle = DBOS.start_workflow(_run_workflow, *arguments)
            DBOS.send(handle.workflow_id, True)
            assert handle.get_result()
        else:
            assert _run_workflow(*arguments)

    with closing(sqlite3.connect(home / "dbos.sqlite")) as database:
        database.execute("PRAGMA journal_mode = WAL")  # Like the other systems. DBOS does not set it.
    DBOS(
        config={
            "name": "edit",
            "system_database_url": f"sqlite:///{home / 'dbos.sqlite'}",
            "notification_listener_polling_interval_sec": _POLL_SECONDS,
            "log_level": "ERROR",
        }
    )
    DBOS.launch()
    try:
        yield edit_file
    finally:
        DBOS.destroy()
