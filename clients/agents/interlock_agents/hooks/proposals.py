"""Builds the proposal for one tool call, in the workspace that contains its paths."""

from __future__ import annotations

import binascii
import os
import re

from interlock_agents.hooks.errors import ToolBlockedError
from interlock_agents.hooks.workspace_lookup import WorkspaceIndex, is_within

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Proposal = dict[str, Any] | None  # None if Interlock does not guard the call.

_MAX_EDITABLE_BYTES = 2**26
_PATCH_PATH = r"(?m)^[ \t]*(\*\*\* (Add File|Update File|Delete File|Move to):)(.*)$"
_WORD = r"""'([^'\0\n]*)'|"([^"\0\n]*)"|([^\0\s'";&|<>()=`]+)"""
_INTERLOCK_COMMAND = r"(?m)(?:^|[;&|(])[ \t]*+(?:[^\s;&|(]{0,200}/)?interlock[ \t]"
_MAX_PATH_BYTES = 1024


class ProposalBuilder:
    """Builds proposals as JSON objects. `origins` are the directories that the agent may have started in."""

    def __init__(self, workspaces: WorkspaceIndex, home: str, cwd: str, origins: list[str]) -> None:
        self.cwd = cwd
        self._workspaces, self._home = workspaces, home
        roots = (
            workspaces.find_root(os.path.realpath(directory)) for directory in (cwd, *origins) if directory
        )
        self.origin_root = next(filter(None, roots), "")

    def build_write(self, path: str, get_content: Callable[[str], str]) -> Proposal:
        """Builds a write of `path`. `get_content` receives the file's real path."""
        root, name = self._resolve_path(path)
        if not (root or self.origin_root):
            return None
        real_path = os.path.join(root, name)
        expected_hash, text = _hash_file(real_path) if root else "", get_content(real_path)
        if not root:
            return self._build_outside_proposal("write", [name], text)
        return _build_file_proposal(
            root, "write", [{"path": name, "content": encode_base64(text), "expectedSha256": expected_hash}]
        )

    def build_edit(self, path: str, edits: list[dict[str, Any]]) -> Proposal:
        """Builds an edit of `path`. Each item of `edits` has the fields of the message Edit."""
        if len(edits) == 1 and not edits[0]["oldText"]:  # That is how these tools create a file.
            return self.build_write(path, lambda _: edits[0]["newText"])
        root, name = self._resolve_path(path)
        if not root:
            text = "\n\n".join(f"Replace:\n{edit['oldText']}\nWith:\n{edit['newText']}" for edit in edits)
            return self._build_outside_proposal("edit", [name], text)
        return _build_file_proposal(root, "edit", [{"path": name, **edit} for edit in edits])

    def build_patch(self, text: str, directory: str = "") -> Proposal:
        """Builds a patch from Codex's `*** Begin Patch` format.

        Paths are absolute or relative to `directory`.
        """
        locations = []

        def rewrite_header(header: re.Match[str]) -> str:
            path = os.path.join(directory, header[3].strip())
            locations.append(self._resolve_path(path, follow_symlink=header[2] != "Delete File"))
            return f"{header[1]} {locations[-1][1]}"

        diff = re.sub(_PATCH_PATH, rewrite_header, text)
        roots = {root for root, _ in locations} or {self.origin_root}
        if len(roots) > 1:
            message = "The patch reaches across a workspace's edge. Send a patch for each side."
            raise ToolBlockedError("PATH_OUTSIDE_WORKSPACE", message)
        if root := roots.pop():
            return _build_file_proposal(root, "patch", [{"diff": encode_base64(diff), "finalNewline": True}])
        return self._build_outside_proposal("patch", [name for _, name in locations], diff)

    def build_read(self, path: str, globs: list[str] | None = None) -> Proposal:
        """Builds a read of `path`, or a recursive search of it if `globs` is not None."""
        root, name = self._resolve_path(path)
        if not root:
            guarded_directories = [self._home, *self._workspaces.roots] if globs is not None else []
            if is_within(name, self._home) or any(
                is_within(directory, name) for directory in guarded_directories
            ):
                return self._build_outside_proposal("read", [name], "Read what is there.")
            return None
        # One byte is enough for a verdict, and keeps a large file under the limit on output.
        options = {"length": 1} if globs is None else {"search": {"globs": globs}}
        return {"workspace": root, "family": "file", "kind": "read", "read": {"path": name, **options}}

    def build_run(
        self, line: str, directory: str = "", *, background: bool = False, title: str = ""
    ) -> Proposal:
        """Builds a run of `line` in `directory`. Outside a workspace, `line` gets a leading `cd`."""
        directory = os.path.realpath(os.path.join(self.cwd, directory))
        if not self._workspaces.find_root(directory):
            if not (root := self.origin_root or self._find_reached_root(line, directory)):
                return None
            quoted = directory.replace("'", "'\\''")
            directory, line = root, f"cd '{quoted}'\n{line}"
        command = {"line": line, "background": background}
        return {
            "workspace": directory,
            "family": "terminal",
            "kind": "run",
            "command": command,
            "title": title,
        }

    def contains_text(self, path: str, text: str) -> bool:
        """Returns whether the file at `path` contains exactly `text`."""
        if not os.path.isfile(path := os.path.join(self.cwd, path)):
            return False
        with open(path, "rb") as file:
            return text.encode(errors="replace") in file.read(_MAX_EDITABLE_BYTES)

    def overlaps_guarded_directory(self, path: str) -> bool:
        """Returns whether the absolute `path` is in or above a workspace or the home."""
        real = os.path.realpath(path)
        is_ancestor = any(is_within(directory, real) for directory in (self._home, *self._workspaces.roots))
        return is_ancestor or is_within(real, self._home) or bool(self._workspaces.find_root(real))

    def _resolve_path(self, path: str, follow_symlink: bool = True) -> tuple[str, str]:
        """Returns the workspace root and the relative path, or an empty root and an absolute path."""
        absolute_path = os.path.join(self.cwd, path)
        parent, name = os.path.split(absolute_path)
        real_path = (
            os.path.realpath(absolute_path)
            if follow_symlink
            else os.path.join(os.path.realpath(parent), name)
        )
        normalized_path = os.path.normpath(absolute_path)
        if ".." in absolute_path.split("/") and os.path.realpath(normalized_path) != os.path.realpath(
            absolute_path
        ):
            message = "That path has `..` after a symlink, so tools disagree on where it leads. Spell it out."
            raise ToolBlockedError("INVALID_PATH", message)
        root = self._workspaces.find_root(real_path)
        if not root:
            return "", real_path if self._workspaces.find_root(normalized_path) else normalized_path
        # The policy must also evaluate a symlink's own name.
        return root, os.path.relpath(
            normalized_path if self._workspaces.find_root(normalized_path) == root else real_path, root
        )

    def _find_reached_root(self, line: str, directory: str) -> str:
        """Returns the root that `line` reaches from outside, or any root if it could approve an action."""
        from interlock_agents.hooks.indirect_access import find_reached_directory

        words = dict.fromkeys(word for match in re.findall(_WORD, line) for word in match if word)
        expanded_words = (os.path.expanduser(re.sub(r"^\$\{?HOME\b\}?", "~", word)) for word in words)
        paths = [
            os.path.realpath(os.path.join(directory, name))
            for name in expanded_words
            if len(name) < _MAX_PATH_BYTES
        ]
        if root := next(filter(None, map(self._workspaces.find_root, paths)), ""):
            return root
        roots = list(filter(os.path.isdir, self._workspaces.roots))
        reached = find_reached_directory(line, directory, [*roots, self._home])
        if reached in roots:
            return reached
        reaches_interlock = (
            reached
            or re.search(_INTERLOCK_COMMAND, line)
            or any(is_within(path, self._home) for path in paths)
        )
        return roots[0] if roots and reaches_interlock else ""

    def _build_outside_proposal(self, kind: str, paths: list[str], text: str) -> Proposal:
        if not self.origin_root:
            return None
        outside = {"paths": paths, "text": text}
        return {"workspace": self.origin_root, "family": "file", "kind": kind, "outside": outside}


def encode_base64(text: str) -> str:
    """Encodes `text` for a `bytes` field in JSON."""
    return binascii.b2a_base64(text.encode(errors="replace"), newline=False).decode()


def _build_file_proposal(root: str, kind: str, operations: list[dict[str, Any]]) -> Proposal:
    files = {"operations": [{kind: operation} for operation in operations]}
    return {"workspace": root, "family": "file", "kind": kind, "files": files}


def _hash_file(path: str) -> str:
    if not os.path.isfile(path):
        return ""
    import hashlib  # Deferred: few calls need it.

    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
