"""Translates each agent's tool calls into proposals."""

from __future__ import annotations

import os
import re

from interlock_agents.hooks.errors import ToolBlockedError
from interlock_agents.hooks.globs import expand_braces

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from interlock_agents.hooks.proposals import Proposal, ProposalBuilder

# A line that does nothing but apply a patch. An unquoted heredoc would expand `$`, backticks and backslashes.
_SHELL_PATCH = (
    r"""\s*(?:cd +(?P<directory>[\w./][\w./-]*|'[^']+'|"[^"$`\\]+") *&& *)?"""
    r"""apply_?patch *<< *(?P<quote>['"]?)"""
    r"(?P<end>\w+)(?P=quote)\n(?P<patch>\*\*\* Begin Patch\n.*\n)(?P=end)\s*"
)


def build_proposals(
    agent: str, tool: str, arguments: dict[str, Any], builder: ProposalBuilder
) -> list[Proposal]:
    """Returns the proposals for a call of `tool`. Only a tool that reads several paths has more than one."""
    if agent == "gemini":
        from interlock_agents.hooks.gemini_paths import check_literal_paths

        check_literal_paths(tool, arguments, builder)
    if (agent, tool) == ("gemini", "read_many_files"):
        return [
            _build_glob_read(pattern, builder) for pattern in arguments.get("include") or arguments["paths"]
        ]
    return [
        {"claude": _translate_claude_call, "codex": _translate_codex_call, "gemini": _translate_gemini_call}[
            agent
        ](tool, arguments, builder)
    ]


def _translate_claude_call(tool: str, arguments: dict[str, Any], builder: ProposalBuilder) -> Proposal:
    path = os.path.expanduser(arguments.get("file_path") or arguments.get("notebook_path") or "")
    match tool:
        case "Write":
            return builder.build_write(_require_path(path), lambda _: arguments["content"])
        case "Edit" | "MultiEdit":
            edits = arguments["edits"] if tool == "MultiEdit" else [arguments]
            return builder.build_edit(
                _require_path(path), [_translate_claude_edit(edit, path, builder) for edit in edits]
            )
        case "NotebookEdit":
            from interlock_agents.hooks.notebooks import apply_notebook_edit

            return builder.build_write(
                _require_path(path), lambda real_path: apply_notebook_edit(arguments, real_path)
            )
        case "Bash" | "Monitor" if tool == "Bash" or "command" in arguments:
            background = tool == "Monitor" or bool(arguments.get("run_in_background"))
            return builder.build_run(
                arguments["command"], background=background, title=arguments.get("description", "")
            )
        case "Read":
            return builder.build_read(_require_path(path))
        case "Grep":
            patterns = (arguments.get("glob") or "").split()
            globs = [
                glob
                for item in patterns
                for glob in (expand_braces(item) if "{" in item else item.split(","))
            ]
            return builder.build_read(
                os.path.expanduser(arguments.get("path") or "."), _filter_include_globs(globs)
            )
    return None


def _translate_claude_edit(arguments: dict[str, Any], path: str, builder: ProposalBuilder) -> dict[str, Any]:
    """When Claude Code deletes text up to the end of a line, it also deletes the newline."""
    edit = _build_replacement(arguments, arguments.get("replace_all"))
    old_text = edit["oldText"]
    is_deletion = old_text and not (edit["newText"] or old_text.endswith("\n"))
    if is_deletion and any(
        builder.contains_text(path, f"{old_text}\n".replace("\n", newline)) for newline in ("\n", "\r\n")
    ):
        edit["oldText"] += "\n"
    return edit


def _translate_codex_call(tool: str, arguments: dict[str, Any], builder: ProposalBuilder) -> Proposal:
    match tool:
        case "apply_patch":
            return builder.build_patch(arguments["command"])
        case "Bash":
            return _translate_shell_patch(arguments["command"], builder) or builder.build_run(
                arguments["command"]
            )
        case "view_image":
            return builder.build_read(_require_path(arguments["path"]))
    return None


def _translate_gemini_call(tool: str, arguments: dict[str, Any], builder: ProposalBuilder) -> Proposal:
    directory = arguments.get("dir_path") or arguments.get("path") or "."
    match tool:
        case "write_file":
            path, content = _require_path(arguments["file_path"]), arguments["content"]
            if builder.contains_text(path, "\r\n"):  # Gemini preserves CRLF.
                content = re.sub("\r?\n", "\r\n", content)
            return builder.build_write(path, lambda _: content)
        case "replace":
            replace_all = arguments.get("allow_multiple") or arguments.get("expected_replacements", 1) > 1
            return builder.build_edit(
                _require_path(arguments["file_path"]), [_build_replacement(arguments, replace_all)]
            )
        case "run_shell_command":
            background, title = bool(arguments.get("is_background")), arguments.get("description", "")
            return builder.build_run(arguments["command"], directory, background=background, title=title)
        case "read_file":
            return builder.build_read(_require_path(arguments["file_path"]))
        case "grep_search" | "search_file_content":
            glob = arguments.get("include_pattern") or arguments.get("include") or ""
            return builder.build_read(
                directory,
                _filter_include_globs(expand_braces(glob)) or (["*"] if arguments.get("no_ignore") else []),
            )
    return None


def _require_path(path: str) -> str:
    if not path:
        raise ToolBlockedError("INVALID_PATH", "The call names no file.")
    return path


def _build_replacement(arguments: dict[str, Any], replace_all: object) -> dict[str, Any]:
    return {"oldText": arguments["old_string"], "newText": arguments["new_string"], "all": bool(replace_all)}


def _translate_shell_patch(line: str, builder: ProposalBuilder) -> Proposal:
    if "*** Begin Patch" not in line or not (match := re.fullmatch(_SHELL_PATCH, line, re.DOTALL)):
        return None
    patch = match["patch"]
    if f"\n{match['end']}\n" in patch or (not match["quote"] and re.search(r"[$`\\]", patch)):
        return None
    return builder.build_patch(patch, (match["directory"] or "").strip("'\""))


def _build_glob_read(pattern: str, builder: ProposalBuilder) -> Proposal:
    """Builds a search of the directory that precedes the first wildcard in `pattern`."""
    wildcard = re.search(r"[*?\[{(]", pattern)
    if not wildcard or os.path.lexists(os.path.join(builder.cwd, pattern)):
        return builder.build_read(pattern, ["*"])
    start = pattern.rfind("/", 0, wildcard.start()) + 1
    return builder.build_read(
        pattern[:start] or ".", ["*"] if "(" in pattern else expand_braces(pattern[start:])
    )


def _filter_include_globs(globs: list[str]) -> list[str]:
    return [glob for glob in globs if glob and not glob.startswith("!")]
