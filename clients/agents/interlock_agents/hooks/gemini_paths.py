"""Blocks paths that Gemini CLI rewrites after the hook, since the policy would evaluate another file."""

from __future__ import annotations

import os
import re

from interlock_agents.hooks.errors import ToolBlockedError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from interlock_agents.hooks.proposals import ProposalBuilder

_PERCENT_ESCAPE = r"%[0-9A-Fa-f]{2}"
_IDE_ENABLED = r'"ide"\s*:\s*\{[^}]*"enabled"\s*:\s*true'


def check_literal_paths(tool: str, arguments: dict[str, Any], proposer: ProposalBuilder) -> None:
    """Raises ToolBlockedError if `tool` rewrites a path in `arguments` that may be guarded."""
    paths = [arguments.get(name) for name in ("file_path", "dir_path", "path")]
    if tool == "read_many_files":
        paths += arguments.get("include") or arguments["paths"]
    for path in filter(None, paths):
        if not (problem := _find_problem(path, proposer.cwd, tool)):
            continue
        from urllib.parse import unquote

        stripped = re.sub(r"^(@[/\\]*|file://(localhost)?)", "", path.replace("\0", "").strip())
        spellings = (path.replace("\0", ""), stripped, path.replace("\0", "").removeprefix("@"))
        candidates = [os.path.join(proposer.cwd, spelling) for spelling in spellings]
        candidates += [unquote(candidate).replace("\0", "") for candidate in candidates]
        if proposer.origin_root or any(map(proposer.overlaps_guarded_directory, [proposer.cwd, *candidates])):
            raise ToolBlockedError("INVALID_PATH", f"Gemini CLI would rewrite the path {path!r}: {problem}")


def _find_problem(path: str, cwd: str, tool: str) -> str:
    absolute_path = os.path.join(cwd, path)
    if path.startswith(("@", "file://")) or path != path.strip() or "\0" in path:
        return "it strips a leading `@` or `file://`, padding and NUL. Repeat with the plain absolute path."
    if re.search(_PERCENT_ESCAPE, absolute_path):
        return (
            "it decodes percent escapes. Repeat with the decoded absolute path, or use the shell for a name "
            "that contains such an escape."
        )
    if os.path.isabs(path) or tool not in ("read_file", "replace", "write_file"):
        return ""
    if tool == "replace" and not os.path.lexists(absolute_path):
        return "it searches other directories for a missing file. Repeat with the absolute path."
    if _is_ide_mode(cwd):
        return "in IDE mode a relative path depends on the active file. Repeat with the absolute path."
    return ""


def _is_ide_mode(cwd: str) -> bool:
    if any(name.startswith("GEMINI_CLI_IDE_") for name in os.environ):
        return True
    for directory in (cwd, os.environ.get("GEMINI_CLI_HOME") or os.path.expanduser("~")):
        if os.path.isfile(settings_path := os.path.join(directory, ".gemini/settings.json")):
            with open(settings_path, errors="replace") as file:
                if re.search(_IDE_ENABLED, file.read()):  # The file may have comments, so it is not JSON.
                    return True
    return False
