"""Serves the tools over stdio until the client disconnects."""

import asyncio
import inspect
import signal
from typing import Any

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError, UnexpectedToolError
from mcp.server.stdio import stdio_server
from mcp.types import CallToolResult, InputRequiredResult
from pydantic import ValidationError

from interlock import InterlockError
from interlock.version import VERSION
from interlock_agents.mcp import messages
from interlock_agents.mcp.results import get_result_text, make_failure
from interlock_agents.mcp.session import Session
from interlock_agents.mcp.stdio import open_standard_streams
from interlock_agents.mcp.tools.actions import ActionTools
from interlock_agents.mcp.tools.commands import CommandTools
from interlock_agents.mcp.tools.delivery import DeliveryTools
from interlock_agents.mcp.tools.intents import IntentTools
from interlock_agents.mcp.tools.list import ListTools
from interlock_agents.mcp.tools.read import ReadTools
from interlock_agents.mcp.tools.write import WriteTools

_INSTRUCTIONS = """\
These tools read and change {root} through Interlock, which records every action and can undo it. \
A policy or a person approves each change and command, so a call may take a while. If it answers PENDING or \
EXECUTING, call wait with the action's id. If it answers REJECTED or DENIED, follow the comment or reason, \
and don't try to get the same effect another way."""
_DELIVERY_INSTRUCTIONS = """ \
You run one step of a delivery, and ending your turn ends the step. Check your work with evaluate_goals, \
and leave what later steps must know with add_note."""
_KEEP_WAITING_NOTE = (
    "This is not a failure. A person may take a long time, and nobody reads your messages meanwhile. "
    "Call wait again and again until there is a decision. Don't cancel it, and don't end your turn."
)


class _Server(MCPServer[None]):
    """Registers the tool groups of `session`, and converts errors to tool results."""

    def __init__(self, session: Session) -> None:
        instructions = _INSTRUCTIONS.format(root=session.root.path)
        instructions += _DELIVERY_INSTRUCTIONS if session.delivery_id else ""
        super().__init__("interlock", instructions=instructions, version=VERSION, log_level="WARNING")
        self.middleware.clear()  # Tracing and state sealing, which no tool here needs.
        self._parameters: dict[str, list[str]] = {}
        self._in_delivery = bool(session.delivery_id)
        self._traceparent = session.call_traceparent
        self._flush_traced_writes = session.flush_traced_writes
        # A delivery holds the workspace's lock, so an intent could only block its own next step.
        coordination_tools = DeliveryTools if session.delivery_id else IntentTools
        for group in (ReadTools, ListTools, WriteTools, CommandTools, ActionTools, coordination_tools):
            tools = group(session)
            for name, function in vars(group).items():
                if hints := getattr(function, "hints", None):
                    method, description = getattr(tools, name), " ".join(function.__doc__.split())
                    self.add_tool(method, title=hints.title, description=description, annotations=hints)
                    if not hints.read_only_hint:
                        self._parameters[name] = list(inspect.signature(method).parameters)

    async def run_stdio_async(self) -> None:
        async with stdio_server(*await open_standard_streams()) as (incoming, outgoing):
            server = self._lowlevel_server
            await server.run(incoming, outgoing, server.create_initialization_options())

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[None, Any] | None = None
    ) -> CallToolResult | InputRequiredResult:
        # The SDK drops unknown arguments, so a misspelt dryRun would make a real change.
        if (parameter_names := self._parameters.get(name)) and (
            unknown_names := sorted(arguments.keys() - parameter_names)
        ):
            return make_failure(
                f"INVALID_REQUEST: {name} has no argument {unknown_names[0]}. "
                f"It takes {', '.join(parameter_names)}."
            )
        if name in self._parameters:
            await self._flush_traced_writes()
        meta = (context.request_context.meta if context else None) or {}
        self._traceparent.set(meta.get("traceparent"))
        try:
            result = await super().call_tool(name, arguments, context)
        except UnexpectedToolError as error:
            if isinstance(error.__cause__, InterlockError):
                return make_failure(messages.format_error(error.__cause__))
            raise
        except ToolError as error:
            if isinstance(error.__cause__, ValidationError):
                return make_failure(messages.format_validation_error(error.__cause__))
            raise
        if self._in_delivery and isinstance(result, CallToolResult) and _is_pending(result):
            return make_failure(get_result_text(result), _KEEP_WAITING_NOTE)
        return result


def _is_pending(result: CallToolResult) -> bool:
    return result.is_error and get_result_text(result).startswith("PENDING:")


async def serve_stdio(session: Session) -> None:
    """Serves until stdin closes or a termination signal arrives, then closes `session`."""
    loop = asyncio.get_running_loop()
    received_signals: asyncio.Queue[signal.Signals] = asyncio.Queue()
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(signal_number, received_signals.put_nowait, signal_number)
    server_task = asyncio.create_task(_Server(session).run_stdio_async())
    signal_task = asyncio.create_task(received_signals.get())
    await asyncio.wait([server_task, signal_task], return_when=asyncio.FIRST_COMPLETED)
    await session.close()
    if signal_task.done():  # A thread blocked on a terminal read would delay a normal exit.
        signal.signal(signal_task.result(), signal.SIG_DFL)
        signal.raise_signal(signal_task.result())
    await server_task
