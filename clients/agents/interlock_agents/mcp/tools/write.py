"""The tools that change files. Each call is one action, applied entirely or not at all."""

import os
from collections.abc import Hashable
from typing import Annotated

from mcp.types import CallToolResult
from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema

from interlock import proposals
from interlock.v1.action_pb2 import ACTION_STATE_DENIED, ACTION_STATE_PENDING, Action
from interlock.v1.executor_pb2 import Preview
from interlock.v1.proposal_pb2 import Proposal
from interlock_agents.mcp import messages
from interlock_agents.mcp.results import make_success
from interlock_agents.mcp.tools.base import PathArgument, TextResult, ToolGroup, define_tool

DryRun = Annotated[bool, Field(description="Only show the diff, and change nothing.")]


class Replacement(BaseModel):
    """One replacement of text."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    oldText: str = Field(description="The text to find, exactly as it is in the file, whitespace included.")
    newText: str = Field(description="The text to put there.")
    replaceAll: bool = Field(False, description="Replace every match. Otherwise there must be only one.")


# Inlined, since some model APIs reject a schema with `$ref`.
Replacements = Annotated[
    list[Replacement],
    Field(min_length=1),
    WithJsonSchema({"type": "array", "items": Replacement.model_json_schema(), "minItems": 1}),
]


class WriteTools(ToolGroup):
    """Tools that propose file changes, and record the resulting file versions."""

    @define_tool("Write a file", destructive=True, idempotent=True)
    async def write_file(self, path: PathArgument, content: str) -> TextResult:
        """Create a file and any missing directories, or replace all of a file. Replacing is refused unless
        you have read or written the whole file and it has not changed since. To change a part, use
        edit_file."""
        name = self._root.to_relative_path(path)
        proposal = proposals.write(
            name, content, self._session.file_versions.get_expected_hash(self._root.to_real_path(name))
        )
        return await self._submit_change(("write", name, content), proposal, f"Successfully wrote to {path}")

    @define_tool("Edit a file", destructive=True)
    async def edit_file(
        self,
        path: PathArgument,
        edits: Replacements,
        dryRun: DryRun = False,
        encoding: Annotated[str, Field(description="Such as latin-1, for a file that is not UTF-8.")] = "",
    ) -> TextResult:
        """Replace text in a file, and get the diff. Each oldText must match exactly once, indentation
        included; LF matches CRLF. The edits apply in order, all of them or none, and every other byte stays
        as it is."""
        name = self._root.to_relative_path(path)
        proposal = proposals.together(
            *(
                proposals.edit(name, edit.oldText, edit.newText, encoding, replace_all=edit.replaceAll)
                for edit in edits
            )
        )
        key = ("edit", name, encoding, *edits)
        return await (self._preview_change(proposal) if dryRun else self._submit_change(key, proposal))

    @define_tool("Apply a patch", destructive=True)
    async def apply_patch(self, patch: str, dryRun: DryRun = False) -> TextResult:
        """Change, add, move or delete any number of files at once, and get the diff. Takes a unified or git
        diff, or the `*** Begin Patch` format, with paths relative to the allowed directory. Every line of
        context must match exactly, or nothing is changed."""
        proposal = proposals.patch(patch)
        return await (
            self._preview_change(proposal) if dryRun else self._submit_change(("patch", patch), proposal)
        )

    @define_tool("Create a directory", idempotent=True)
    async def create_directory(self, path: PathArgument) -> TextResult:
        """Create a directory and any missing parents. One that exists is left as it is."""
        name, success_message = self._root.to_relative_path(path), f"Successfully created directory {path}"
        if self._root.is_directory(name) and not await self._client.unreadable([name]):
            return make_success(success_message)  # A no-op needs no approval.
        return await self._submit_change(("mkdir", name), proposals.mkdir(name), success_message)

    @define_tool("Move or rename", destructive=True)
    async def move_file(self, source: PathArgument, destination: PathArgument) -> TextResult:
        """Move or rename a file, symlink or directory. The destination is its whole new path, and must not
        exist."""
        paths = (
            self._root.to_relative_path(source, follow=False),
            self._root.to_relative_path(destination, follow=False),
        )
        success_message = f"Successfully moved {source} to {destination}"
        return await self._submit_change(("move", paths), proposals.move(*paths), success_message)

    @define_tool("Delete", destructive=True)
    async def delete_file(self, path: PathArgument) -> TextResult:
        """Delete a file, a symlink, or a directory with all that it holds. It is backed up first. A file that
        has changed since you read it is refused."""
        name = self._root.to_relative_path(path, follow=False)
        unresolved_path = os.path.join(self._root.to_real_path(os.path.dirname(name)), os.path.basename(name))
        proposal = proposals.delete(name, self._session.file_versions.get_expected_hash(unresolved_path))
        return await self._submit_change(("delete", name), proposal, f"Successfully deleted {path}")

    async def _submit_change(
        self, key: Hashable, proposal: Proposal, success_message: str = ""
    ) -> CallToolResult:
        """Submits `proposal`. The result shows `success_message`, or the diff if that is empty."""
        workspace = (await self._session.get_location()).workspace

        async def render_result(action: Action, preview: Preview) -> CallToolResult:
            self._session.file_versions.record_change(workspace.root, preview.diffs)
            return make_success(
                success_message or messages.format_diffs(preview.diffs),
                messages.format_action_reference(action),
            )

        return await self._tracker.submit_proposal(key, proposal, render_result)

    async def _preview_change(self, proposal: Proposal) -> CallToolResult:
        response = await self._client.preview(proposal)
        verdict_note = {
            ACTION_STATE_PENDING: " It would wait for a person's approval.",
            ACTION_STATE_DENIED: f" The policy would deny it: {response.action.reason}",
        }.get(response.action.state, "")
        return make_success(
            messages.format_diffs(response.preview.diffs), f"Nothing was changed.{verdict_note}"
        )
