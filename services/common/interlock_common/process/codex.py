"""The initialization handshake of `codex app-server`."""

from interlock.version import VERSION
from interlock_common.process.jsonrpc import JsonRpcClient


async def initialize_codex(codex: JsonRpcClient) -> str:
    """Performs the handshake with `codex` and returns its version."""
    client_info = {"name": "interlock", "version": VERSION}
    response = await codex.send_request(
        "initialize", {"clientInfo": client_info, "capabilities": {"experimentalApi": True}}
    )
    await codex.send_notification("initialized")
    return str(response["userAgent"].partition(" ")[0].partition("/")[2])
