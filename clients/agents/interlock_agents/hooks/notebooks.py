"""Computes the content that Claude Code's NotebookEdit will save."""

from __future__ import annotations

import json

from interlock_agents.hooks.errors import ToolBlockedError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def apply_notebook_edit(arguments: dict[str, Any], path: str) -> str:
    """Returns the JSON of the notebook at `path` after the edit in `arguments`. Writes nothing."""
    try:
        with open(path, "rb") as file:
            original = file.read()
        notebook = json.loads(original)
        cells = list(notebook["cells"])
    except (OSError, ValueError, LookupError, TypeError):
        raise ToolBlockedError("NOT_FOUND", "That file is missing, or is not a notebook.") from None
    mode, cell_id = arguments.get("edit_mode") or "replace", arguments.get("cell_id")
    if mode == "insert":
        cell: dict[str, Any] = {
            "cell_type": arguments.get("cell_type") or "code",
            "source": "",
            "metadata": {},
        }
        cells.insert(_find_cell_index(cells, cell_id) + 1 if cell_id else 0, cell)
    elif mode == "delete":
        cell = cells.pop(_find_cell_index(cells, cell_id))
    else:
        cell = cells[_find_cell_index(cells, cell_id)]
    cell["source"] = arguments.get("new_source", "")
    if cell["cell_type"] == "code":
        cell |= {"execution_count": None, "outputs": []}
    cell["cell_type"] = arguments.get("cell_type") or cell["cell_type"]
    final_newline = "\n" if original.endswith(b"\n") else ""
    return json.dumps(notebook | {"cells": cells}, indent=1, ensure_ascii=False) + final_newline


def _find_cell_index(cells: list[dict[str, Any]], cell_id: str | None) -> int:
    for names in ([cell.get("id") for cell in cells], [f"cell-{number}" for number in range(len(cells))]):
        if cell_id and cell_id in names:
            return names.index(cell_id)
    raise ToolBlockedError("NOT_FOUND", "The notebook has no cell with that id. Read it again.")
