"""The tools that list names. They show no content, and nothing that the policy denies reading."""

import asyncio
import json
import os
import posixpath
import stat
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Annotated, Any, Literal

from pydantic import Field

from interlock import AsyncClient
from interlock.errors import Reason, RequestError
from interlock_agents.mcp.results import make_success
from interlock_agents.mcp.tools.base import PathArgument, TextResult, ToolGroup, define_tool
from interlock_agents.mcp.tools.directory_walk import (
    DirectoryWalker,
    Entry,
    compile_matcher,
    is_in_git_directory,
)

_MAX_ENTRIES = 2000
_BATCH_SIZE = 500
_TRUNCATION_NOTE = "[There is more. Narrow it with a deeper path, excludePatterns or search_files.]"
_HIDDEN_SIZE = "hidden"
_REASONS = {FileNotFoundError: Reason.NOT_FOUND, PermissionError: Reason.PERMISSION_DENIED}

Excluded = Annotated[list[str], Field(default_factory=list, description="Globs for what to leave out.")]


@dataclass(frozen=True)
class _PolicyView:
    """Filters a walk by the read policy. A rule may match any of `aliases`: the real path or a symlink's."""

    client: AsyncClient
    walker: DirectoryWalker
    aliases: set[str]

    async def filter_readable(self, entries: Iterable[Entry]) -> tuple[list[Entry], str]:
        """Returns the first `_MAX_ENTRIES` readable `entries`, and a note if there are more.

        Evaluates lazily.
        """
        remaining, readable = iter(entries), list[Entry]()
        while len(readable) <= _MAX_ENTRIES and (
            batch := await asyncio.to_thread(list, islice(remaining, _BATCH_SIZE))
        ):
            names = [self._list_names(entry) for entry in batch]
            denied = await self.client.unreadable([name for entry_names in names for name in entry_names])
            readable += (
                entry
                for entry, entry_names in zip(batch, names, strict=True)
                if denied.isdisjoint(entry_names)
            )
        return readable[:_MAX_ENTRIES], "" if self.walker.is_complete and len(
            readable
        ) <= _MAX_ENTRIES else _TRUNCATION_NOTE

    async def find_restricted(self, entries: list[Entry]) -> set[str]:
        """Returns the paths of the files in `entries` that need approval to read. Their sizes are hidden."""
        names = {entry.path: self._list_names(entry) for entry in entries if not entry.is_directory}
        all_names = [name for entry_names in names.values() for name in entry_names]
        restricted = await self.client.unreadable(all_names, without_asking=True)
        return {path for path, entry_names in names.items() if not restricted.isdisjoint(entry_names)}

    def _list_names(self, entry: Entry) -> list[str]:
        return [_escape_invalid_bytes(f"{alias}/{entry.path}".removeprefix("./")) for alias in self.aliases]


class ListTools(ToolGroup):
    """Tools that list directories and metadata directly, without creating actions."""

    @define_tool("List a directory", read_only=True)
    async def list_directory(self, path: PathArgument) -> TextResult:
        """List what is in a directory, one name a line, each after [DIR] or [FILE]."""
        async with self._open_view(path) as view:
            entries, note = await view.filter_readable(await asyncio.to_thread(view.walker.list_children))
        return make_success(
            *(f"{_format_type_tag(entry)} {_escape_line(entry.path)}" for entry in entries), note
        )

    @define_tool("List a directory with sizes", read_only=True)
    async def list_directory_with_sizes(
        self, path: PathArgument, sortBy: Literal["name", "size"] = "name"
    ) -> TextResult:
        """List what is in a directory with each file's size and the totals, by name or largest first."""
        async with self._open_view(path) as view:
            children = await asyncio.to_thread(view.walker.list_children, with_sizes=True)
            restricted = await view.find_restricted(children)
            children = [entry._replace(size=0) if entry.path in restricted else entry for entry in children]
            children.sort(key=lambda entry: -entry.size if sortBy == "size" else entry.path.casefold())
            entries, note = await view.filter_readable(children)
        sizes = [entry.size for entry in entries if not entry.is_directory]
        labels = {
            entry.path: _HIDDEN_SIZE if entry.path in restricted else _format_size(entry.size)
            for entry in entries
        }
        lines = [
            *(
                f"{_format_type_tag(entry)} {_escape_line(entry.path):30} "
                f"{'' if entry.is_directory else labels[entry.path].rjust(10)}"
                for entry in entries
            ),
            "",
            f"Total: {len(sizes)} files, {len(entries) - len(sizes)} directories",
            f"Combined size: {_format_size(sum(sizes))}",
        ]
        return make_success("\n".join(lines), note)

    @define_tool("Show a directory tree", read_only=True)
    async def directory_tree(self, path: PathArgument, excludePatterns: Excluded) -> TextResult:
        """Get everything below a directory as JSON: entries with a name, a type (file or directory) and, for
        directories, children. An excluded name without `*`, such as node_modules, is left out at any depth.
        Of a large tree you get the top levels."""
        recursive_patterns = [f"**/{pattern}" for pattern in excludePatterns if "*" not in pattern]
        async with self._open_view(path) as view:
            entries, note = await view.filter_readable(
                view.walker.iter_descendants(compile_matcher(excludePatterns + recursive_patterns))
            )
        children: dict[str, list[dict[str, Any]]] = {"": []}
        for entry in entries:
            parent, name = posixpath.split(entry.path)
            node: dict[str, Any] = {
                "name": _escape_invalid_bytes(name),
                "type": "directory" if entry.is_directory else "file",
            }
            if entry.is_directory:
                node["children"] = children[entry.path] = []
            children.get(parent, []).append(node)
        return make_success(json.dumps(children[""], indent=2, ensure_ascii=False), note)

    @define_tool("Find files by name", read_only=True)
    async def search_files(self, path: PathArgument, pattern: str, excludePatterns: Excluded) -> TextResult:
        """Find files and directories whose path below `path` matches a glob, and get their absolute paths.
        `*.py` matches only directly in it, and `**/*.py` at any depth. For content, use run with grep."""
        matches = compile_matcher([pattern])
        async with self._open_view(path) as view:
            start_directory = self._root.to_real_path(view.walker.start_path)
            entries, note = await view.filter_readable(
                entry
                for entry in view.walker.iter_descendants(compile_matcher(excludePatterns))
                if matches(entry.path)
                and (
                    not entry.is_link
                    or self._root.strip_root(
                        self._root.to_real_path(f"{view.walker.start_path}/{entry.path}")
                    )
                )
            )
        entries.sort(key=lambda entry: entry.path.split("/"))
        return make_success(
            *[_escape_line(f"{start_directory}/{entry.path}") for entry in entries] or ["No matches found"],
            note,
        )

    @define_tool("Get a file's details", read_only=True)
    async def get_file_info(self, path: PathArgument) -> TextResult:
        """Get the size, times, type and permissions of a file or directory, without reading it."""
        async with self._open_view(path) as view:
            status = view.walker.stat_start_path()
            names = [_escape_invalid_bytes(name) for name in view.aliases]
            hide_size = stat.S_ISREG(status.st_mode) and await self._client.unreadable(
                names, without_asking=True
            )
        created_at = getattr(status, "st_birthtime", None)
        return make_success(
            f"size: {_HIDDEN_SIZE if hide_size else status.st_size}",
            f"created: {_format_date(created_at) if created_at else 'unknown'}",
            f"modified: {_format_date(status.st_mtime)}",
            f"accessed: {_format_date(status.st_atime)}",
            f"isDirectory: {json.dumps(stat.S_ISDIR(status.st_mode))}",
            f"isFile: {json.dumps(stat.S_ISREG(status.st_mode))}",
            f"permissions: {status.st_mode & 0o777:03o}",
        )

    @define_tool("List the allowed directories", read_only=True)
    async def list_allowed_directories(self) -> TextResult:
        """Get the directory that these tools work in. Everything below it is allowed too."""
        return make_success("Allowed directories:", _escape_line(self._root.path))

    @asynccontextmanager
    async def _open_view(self, path: str) -> AsyncIterator[_PolicyView]:
        name = self._root.to_relative_path(path)
        real_name = self._root.to_relative_path(self._root.to_real_path(name))
        if is_in_git_directory(name) or is_in_git_directory(real_name):
            raise RequestError(Reason.PATH_PROTECTED, f"{path} is git metadata. Use the git tool.")
        # First, since even an empty directory is listed only in a workspace.
        machine = (await self._session.get_location()).workspace.machine
        roots = [
            self._root.strip_root(workspace.root)
            for workspace in await self._client.workspaces()
            if workspace.machine == machine
        ]
        nested_roots = {root for root in roots if root and root != "."}
        if any(f"{real_name}/".startswith(f"{nested_root}/") for nested_root in nested_roots):
            raise RequestError(Reason.PATH_OUTSIDE_WORKSPACE, f"{path} belongs to another workspace.")
        if await self._client.unreadable(
            [_escape_invalid_bytes(alias) for alias in {name, real_name} - {"."}]
        ):
            raise RequestError(
                Reason.PERMISSION_DENIED, f"The policy denies reading {path}. Work without it."
            )
        try:
            yield _PolicyView(
                self._client, DirectoryWalker(self._root.path, real_name, nested_roots), {name, real_name}
            )
        except OSError as error:
            raise RequestError(
                _REASONS.get(type(error), Reason.INVALID_PATH), f"{path}: {error.strerror}."
            ) from None


def _escape_invalid_bytes(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def _escape_line(path: str) -> str:
    """Escapes newlines too, so that one name cannot look like several entries."""
    return _escape_invalid_bytes(path).replace("\n", "\\n").replace("\r", "\\r")


def _format_type_tag(entry: Entry) -> str:
    return "[DIR]" if entry.is_directory else "[FILE]"


def _format_size(byte_count: int) -> str:
    power = min(max(byte_count.bit_length() - 1, 0) // 10, 4)
    return f"{byte_count / 1024**power:.2f} {'KMGT'[power - 1]}B" if power else f"{byte_count} B"


def _format_date(timestamp: float) -> str:
    """Formats `timestamp` like JavaScript's `Date.toString`."""
    return datetime.fromtimestamp(timestamp).astimezone().strftime("%a %b %d %Y %H:%M:%S GMT%z (%Z)")
