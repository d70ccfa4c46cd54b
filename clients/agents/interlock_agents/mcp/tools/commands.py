"""The tools that run commands and git."""

from functools import partial
from typing import Annotated, Any

from google.protobuf.json_format import ParseDict, ParseError
from mcp.types import CallToolResult
from pydantic import Field

from interlock import AsyncClient, proposals
from interlock.errors import Reason, RequestError, format_truncated_list
from interlock.states import is_final
from interlock.v1 import action_pb2 as pb
from interlock.v1.executor_pb2 import Preview
from interlock.v1.git_pb2 import Git
from interlock_agents.mcp import messages
from interlock_agents.mcp.results import make_failure, make_success
from interlock_agents.mcp.tools.base import TextResult, ToolGroup, define_tool
from interlock_agents.mcp.tools.directory_walk import is_in_git_directory

_MAX_HEAD_OR_TAIL_BYTES = 16 * 1024
_OPERATIONS = {
    field.name: list(field.message_type.fields_by_name)
    for field in Git.DESCRIPTOR.oneofs_by_name["operation"].fields
    if field.message_type
}
_SIGNATURES = "; ".join(f"{name}({', '.join(fields)})" for name, fields in _OPERATIONS.items())

Unconfined = Annotated[
    bool, Field(description="Let it write outside the workspace. A person must approve that. Rarely needed.")
]


class CommandTools(ToolGroup):
    """Tools that propose terminal and git actions."""

    @define_tool("Run a command", destructive=True, open_world=True)
    async def run(
        self,
        command: str,
        timeout: Annotated[float, Field(ge=0, le=1e7, description="Seconds until it is stopped.")] = 0,
        background: Annotated[
            bool,
            Field(description="For a server or watcher: return once it has started. Stop it with cancel."),
        ] = False,
        unconfined: Unconfined = False,
    ) -> TextResult:
        """Run a bash command line in the allowed directory, with no input, and get its output and exit code.
        Of long output you get the start and the end. What it changes in the workspace can be undone, unless
        it runs in the background."""
        proposal = proposals.run(command, timeout or None, background=background, unconfined=unconfined)
        key = ("run", command, timeout, background, unconfined)
        return await self._tracker.submit_proposal(
            key, proposal, partial(render_run, self._client, background=background)
        )

    @define_tool("Use git", destructive=True, open_world=True)
    async def git(
        self,
        operation: Annotated[str, Field(json_schema_extra={"enum": [*_OPERATIONS]})],
        arguments: Annotated[
            dict[str, Any], Field(default_factory=dict, description=f"By operation: {_SIGNATURES}.")
        ],
        unconfined: Unconfined = False,
    ) -> TextResult:
        """Do one git operation, such as commit with {"message": "Fix", "all": true}, or switch with
        {"branch": "fix", "create": true}. A commit takes what is staged, unless you give paths (a list, new
        files included) or all (tracked files). After a conflict, edit the files and use merge_continue or
        revert_continue. A push can't be undone. For anything else, such as log, use run."""
        if operation not in _OPERATIONS:
            raise RequestError(
                Reason.INVALID_REQUEST, f"The operation must be one of {', '.join(_OPERATIONS)}."
            )
        try:
            git_operation = getattr(ParseDict({operation: arguments}, Git()), operation)
        except ParseError as error:
            parameter_names = ", ".join(_OPERATIONS[operation]) or "no arguments"
            raise RequestError(
                Reason.INVALID_REQUEST, f"{operation} takes {parameter_names}. {error}"
            ) from None
        if "paths" in arguments:
            git_operation.paths[:] = [
                self._root.to_relative_path(path, follow=False) for path in git_operation.paths
            ]
        proposal = proposals.git(git_operation, unconfined=unconfined)
        return await self._tracker.submit_proposal(
            proposal.SerializeToString(), proposal, partial(render_run, self._client)
        )


async def render_run(
    client: AsyncClient, action: pb.Action, _: Preview, *, background: bool = False
) -> CallToolResult:
    """Renders the state, changed paths and output of a running or finished command."""
    output = (await _read_truncated_output(client, action.id)).removesuffix("\n")
    changed_paths = [
        touched.path
        for touched in action.paths
        if touched.effect != pb.EFFECT_READ and not is_in_git_directory(touched.path)
    ]
    has_all_paths = is_final(action) and len(action.paths) == action.path_count
    changes = f"Paths: {format_truncated_list(changed_paths)}." if changed_paths and has_all_paths else ""
    if action.state == pb.ACTION_STATE_EXECUTED:
        summary = " ".join(
            filter(None, [messages.format_action_reference(action), action.run.summary, changes])
        )
        return make_success(output, f"[{summary}]")
    started = background and action.state == pb.ACTION_STATE_EXECUTING
    return (make_success if started else make_failure)(
        messages.format_outcome(action), changes, output and f"Output:\n{output}"
    )


async def _read_truncated_output(client: AsyncClient, action_id: str) -> str:
    head, tail, size = b"", b"", 0
    async for chunk in client.stream_output(action_id, follow=False):
        remaining_bytes = _MAX_HEAD_OR_TAIL_BYTES - len(head)
        head += chunk.data[:remaining_bytes]
        tail = (tail + chunk.data[remaining_bytes:])[-_MAX_HEAD_OR_TAIL_BYTES:]
        size = chunk.offset + len(chunk.data)
    omitted_bytes = size - len(head) - len(tail)
    omission_note = (
        f"\n[{omitted_bytes:,} bytes are left out. To see them, send the output to a file.]\n"
        if omitted_bytes
        else ""
    )
    return (head + omission_note.encode() + tail).decode(errors="replace")
