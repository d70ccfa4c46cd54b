"""A durable edit in LangGraph: one node, the fewest checkpoints that the job allows."""

import sqlite3
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from benchmarks.peers.durable_edit import apply_durable_edit


class Edit(TypedDict, total=False):
    """The graph's state."""

    path: str
    old: str
    new: str
    backup: str


@contextmanager
def start_editor(root: Path, home: Path, needs_approval: bool) -> Iterator[Callable[[str, str, str], None]]:
    """Yields a picklable function that edits files in `root`, with checkpoints in `home`."""
    _get_graph(home, needs_approval).checkpointer.setup()  # Concurrent setup fails on SQLite's lock.
    yield partial(_edit_file, root, home, needs_approval)


def _edit_file(root: Path, home: Path, needs_approval: bool, name: str, old: str, new: str) -> None:
    graph, thread = _get_graph(home, needs_approval), {"configurable": {"thread_id": uuid.uuid4().hex}}
    state = graph.invoke(Edit(path=str(root / name), old=old, new=new), thread, durability="sync")
    if needs_approval:
        assert "__interrupt__" in state, state
        state = graph.invoke(Command(resume=True), thread, durability="sync")
    assert "backup" in state, state


@cache
def _get_graph(home: Path, needs_approval: bool) -> Any:
    """One for each process. SqliteSaver turns on WAL, and SQLite's default syncs every commit."""

    def apply_edit(edit: Edit) -> Edit:
        if needs_approval and not interrupt(edit["path"]):
            return {}
        return Edit(backup=apply_durable_edit(edit["path"], str(home), edit["old"], edit["new"]))

    connection = sqlite3.connect(home / "checkpoints.sqlite", check_same_thread=False, timeout=60)
    connection.execute("PRAGMA fullfsync = ON")
    graph = StateGraph(Edit).add_node("apply", apply_edit).add_edge(START, "apply")
    return graph.compile(checkpointer=SqliteSaver(connection))
