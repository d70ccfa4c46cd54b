"""Builds and reads the results of MCP tool calls."""

from mcp.types import CallToolResult, TextContent


def make_success(*lines: str) -> CallToolResult:
    """Returns a successful result with the non-empty `lines`."""
    text = "\n".join(filter(None, lines))
    return CallToolResult(content=[TextContent(type="text", text=text)], structured_content={"content": text})


def make_failure(*lines: str) -> CallToolResult:
    """Returns an error result. `lines` start with a reason or a state, such as `NO_MATCH:` or `REJECTED:`."""
    return CallToolResult(
        content=[TextContent(type="text", text="\n".join(filter(None, lines)))], is_error=True
    )


def get_result_text(result: CallToolResult) -> str:
    """Joins the text blocks of `result`."""
    return "\n".join(block.text for block in result.content if isinstance(block, TextContent))
