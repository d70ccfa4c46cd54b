"""A blocking wrapper around the official MCP client."""

import re
from contextlib import contextmanager

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from support.subprocess_server import INTERLOCK


class McpClient:
    """Calls MCP tools. Calling the instance asserts success and returns the result's text."""

    def __init__(self, portal, client):
        self._portal, self._client = portal, client

    def __call__(self, tool, **arguments):
        result = self.call_tool(tool, **arguments)
        assert not result.is_error, get_text(result)
        return get_text(result)

    def call_expecting_error(self, reason, tool, **arguments):
        """Asserts that the call fails with the reason or state `reason`, and returns its text."""
        result = self.call_tool(tool, **arguments)
        assert result.is_error, get_text(result)
        assert get_text(result).startswith(f"{reason}:"), get_text(result)
        return get_text(result)

    def call_tool(self, tool, **arguments):
        return self.start(tool, **arguments).result()

    def start(self, tool, **arguments):
        """Starts a call and returns its future. Cancelling the future cancels the call."""
        return self._portal.start_task_soon(self._client.call_tool, tool, arguments)

    def start_with_meta(self, tool, meta, **arguments):
        return self._portal.start_task_soon(lambda: self._client.call_tool(tool, arguments, meta=meta))

    def list_tools(self):
        return {tool.name: tool for tool in self._portal.call(self._client.list_tools).tools}


def get_text(result):
    return "\n".join(block.text for block in result.content)


def extract_action_id(text):
    return re.search(r"\b[0-9a-f]{12}\b", text)[0]


def make_mcp_parameters(server, *options, directory=None, **variables):
    arguments = ["mcp", str(directory or server.root), *options]
    return StdioServerParameters(
        command=INTERLOCK, args=arguments, env={"INTERLOCK_HOME": str(server.home), **variables}
    )


@contextmanager
def connect_client(server, **options):
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(server, **options)) as client,
    ):
        yield McpClient(portal, client)
