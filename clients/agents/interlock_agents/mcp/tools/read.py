"""The tools that read files. Each read is an action, so the policy evaluates it."""

import asyncio
import base64
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from mcp.types import AudioContent, BlobResourceContents, CallToolResult, EmbeddedResource, ImageContent
from pydantic import BaseModel, Field

from interlock import InterlockError, proposals
from interlock.errors import Reason, RequestError
from interlock.v1.action_pb2 import Action
from interlock.v1.executor_pb2 import Preview
from interlock_agents.mcp import messages
from interlock_agents.mcp.results import get_result_text, make_success
from interlock_agents.mcp.tools.base import PathArgument, TextResult, ToolGroup, define_tool
from interlock_agents.mcp.tools.excerpts import MAX_TEXT_BYTES, extract_head, extract_tail
from interlock_common.workspace.diff import detect_wide_encoding
from interlock_common.workspace.paths import from_system

_MAX_MULTIPLE_FILES_BYTES = 1024 * 1024
_MAX_MEDIA_BYTES = 8 * 1024 * 1024
_STALE_READ_NOTE = "[The file has changed since this read was made. Read it again.]"
# The official filesystem server's types. `mimetypes` varies between machines.
_MEDIA_TYPES = {
    **{name: f"image/{name}" for name in ("png", "jpeg", "gif", "webp", "bmp")},
    **{name: f"audio/{name}" for name in ("wav", "ogg", "flac")},
    "jpg": "image/jpeg",
    "svg": "image/svg+xml",
    "mp3": "audio/mpeg",
}

Head = Annotated[int, Field(ge=0, description="Return only the first N lines.")]
Tail = Annotated[int, Field(ge=0, description="Return only the last N lines.")]
Offset = Annotated[int, Field(ge=0, lt=2**53, description="Start at this byte, to go on in a long file.")]


class Media(BaseModel):
    """The output schema of `read_media_file`."""

    content: list[dict[str, Any]]


class ReadTools(ToolGroup):
    """Tools that read files, and record the versions that the model has seen."""

    @define_tool("Read a text file", read_only=True)
    async def read_text_file(
        self, path: PathArgument, head: Head = 0, tail: Tail = 0, offset: Offset = 0
    ) -> TextResult:
        """Read a file as text, up to 256 KiB at a time. Read all of a file before you replace it with
        write_file. Reading a sensitive file, such as .env or a key, may wait for a person's approval."""
        if tail and (head or offset):
            raise RequestError(Reason.INVALID_REQUEST, "Give tail without head or offset.")
        name = self._root.to_relative_path(path)
        start = max(0, self._get_file_size(name) - MAX_TEXT_BYTES) if tail else offset

        async def render_result(action: Action, _: Preview) -> CallToolResult:
            data = await self._client.output(action.id)
            encoding = detect_wide_encoding(self._read_bom(name) if start else data) or "utf-8"
            excerpt = (extract_tail if tail else extract_head)(data, encoding, start, tail or head)
            await self._record_read(action, is_complete=excerpt.is_complete)
            return make_success(
                excerpt.text, excerpt.note, _STALE_READ_NOTE if self._is_modified_since(name, action) else ""
            )

        proposal = proposals.read(name, start, 0 if tail else MAX_TEXT_BYTES + 1)
        return await self._tracker.submit_proposal(
            ("read", name, head, tail, offset), proposal, render_result
        )

    @define_tool("Read a file (deprecated)", read_only=True)
    async def read_file(self, path: PathArgument, head: Head = 0, tail: Tail = 0) -> TextResult:
        """An older name for read_text_file. Use that."""
        return await self.read_text_file(path, head, tail)

    @define_tool("Read several files", read_only=True)
    async def read_multiple_files(
        self, paths: Annotated[list[str], Field(min_length=1, max_length=100)]
    ) -> TextResult:
        """Read several text files at once, up to 1 MiB in all. Each comes under its path. One that can't be
        read gets an error in its place and doesn't stop the others."""
        remaining_bytes, aliases = (
            _MAX_MULTIPLE_FILES_BYTES,
            {path: self._list_aliases(path) for path in paths},
        )
        all_names = [name for names in aliases.values() for name in names]
        restricted = await self._client.unreadable(all_names, without_asking=True)

        async def read_section(path: str) -> str:
            nonlocal remaining_bytes
            try:
                name = self._root.to_relative_path(path)
                # A restricted file counts as the largest, or the remaining space would reveal its size.
                size = (
                    MAX_TEXT_BYTES
                    if restricted.intersection(aliases[path])
                    else min(self._get_file_size(name), MAX_TEXT_BYTES)
                )
                if size > remaining_bytes:
                    raise RequestError(Reason.LIMIT_EXCEEDED, "This result is full. Read it in another call.")
                remaining_bytes -= size
                result = await self.read_text_file(path)
            except InterlockError as error:
                return f"{path}: Error - {messages.format_error(error)}"
            return (
                f"{path}: Error - {get_result_text(result)}"
                if result.is_error
                else f"{path}:\n{get_result_text(result)}\n"
            )

        return make_success("\n---\n".join(await asyncio.gather(*map(read_section, paths))))

    @define_tool("Read an image, audio or other binary file", read_only=True)
    async def read_media_file(self, path: PathArgument) -> Annotated[CallToolResult, Media]:
        """Read a file of up to 8 MiB as an image or as audio, going by its extension. Any other file comes as
        an embedded resource in base64."""
        name = self._root.to_relative_path(path)

        async def render_result(action: Action, _: Preview) -> CallToolResult:
            data = await self._client.output(action.id)
            if len(data) > _MAX_MEDIA_BYTES:
                raise RequestError(
                    Reason.LIMIT_EXCEEDED, f"{path} is over 8 MiB. Make a smaller copy with run."
                )
            await self._record_read(action, is_complete=True)
            block = _build_media_block(Path(self._root.to_real_path(name)), base64.b64encode(data).decode())
            block_json = block.model_dump(mode="json", by_alias=True, exclude_none=True)
            return CallToolResult(content=[block], structured_content={"content": [block_json]})

        return await self._tracker.submit_proposal(
            ("media", name), proposals.read(name, 0, _MAX_MEDIA_BYTES + 1), render_result
        )

    def _list_aliases(self, path: str) -> list[str]:
        """Returns `path` and its real path, relative to the root.

        Empty if `path` is invalid: the read reports that.
        """
        try:
            name = self._root.to_relative_path(path)
            real_name = self._root.to_relative_path(self._root.to_real_path(name))
        except InterlockError:
            return []
        return [from_system(name), from_system(real_name)]

    def _get_file_size(self, name: str) -> int:
        """Returns 0 on an error, which the read itself reports."""
        try:
            return os.path.getsize(self._root.to_real_path(name))
        except OSError:
            return 0

    def _read_bom(self, name: str) -> bytes:
        """Reads the first four bytes directly. They only select the encoding of a later, allowed range."""
        with suppress(OSError):
            # It may be a pipe by now.
            descriptor = os.open(self._root.to_real_path(name), os.O_RDONLY | os.O_NONBLOCK)
            try:
                return os.pread(descriptor, 4, 0)
            finally:
                os.close(descriptor)
        return b""

    def _is_modified_since(self, name: str, read: Action) -> bool:
        """Returns whether `name` changed after `read` completed. The model may fetch a result much later."""
        try:
            return os.stat(self._root.to_real_path(name)).st_ctime_ns > read.run.completed_at.ToNanoseconds()
        except OSError:
            return True

    async def _record_read(self, action: Action, *, is_complete: bool) -> None:
        root, read = (await self._session.get_location()).workspace.root, action.paths[0]
        self._session.file_versions.record_read(
            os.path.join(root, read.path), read.before_sha256, is_complete=is_complete
        )


def _build_media_block(path: Path, data: str) -> ImageContent | AudioContent | EmbeddedResource:
    mime_type = _MEDIA_TYPES.get(path.suffix[1:].lower(), "application/octet-stream")
    if mime_type.startswith("image/"):
        return ImageContent(type="image", data=data, mime_type=mime_type)
    if mime_type.startswith("audio/"):
        return AudioContent(type="audio", data=data, mime_type=mime_type)
    contents = BlobResourceContents(uri=path.as_uri(), mime_type=mime_type, blob=data)
    return EmbeddedResource(type="resource", resource=contents)
