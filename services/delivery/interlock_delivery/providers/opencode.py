"""Drives OpenCode through ACP, with its built-in tools disabled."""

import json
from pathlib import Path

from interlock_delivery.providers.acp import AcpDriver
from interlock_delivery.providers.driver import TOOL_CALL_TIMEOUT_SECONDS, TOOL_SERVER_NAME

_ENFORCED_CONFIGURATION = {
    "permission": {"*": "deny", f"{TOOL_SERVER_NAME}_*": "allow"},  # The last match wins.
    "agent": {"title": {"disable": True}},  # It would send the prompt to a model other than the bound one.
    "experimental": {"mcp_timeout": TOOL_CALL_TIMEOUT_SECONDS * 1000},
    "share": "disabled",
    "snapshot": False,
    "formatter": False,
    "lsp": False,
}
_DISABLED_FEATURES = ("PROJECT_CONFIG", "AUTOUPDATE", "LSP_DOWNLOAD", "CLAUDE_CODE", "EXTERNAL_SKILLS")


class OpenCodeDriver(AcpDriver):
    """An ACP driver that configures OpenCode through environment variables."""

    disables_builtin_tools = True
    supports_long_tool_calls = True

    def write_configuration(self, home: Path) -> dict[str, str]:
        return {f"OPENCODE_DISABLE_{name}": "1" for name in _DISABLED_FEATURES} | {
            "OPENCODE_PURE": "1",
            "OPENCODE_CONFIG_CONTENT": json.dumps(self.settings.configuration | _ENFORCED_CONFIGURATION),
        }
