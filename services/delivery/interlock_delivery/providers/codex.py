"""Drives Codex through its app server, with its built-in tools disabled."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit

from interlock.v1.provider_pb2 import Binding
from interlock_common.config.providers import ProviderSettings
from interlock_common.durable_io import write_private_file
from interlock_common.process.codex import initialize_codex
from interlock_common.process.jsonrpc import JsonRpcError, JsonRpcResponseError
from interlock_delivery.providers.driver import (
    TOOL_CALL_TIMEOUT_SECONDS,
    TOOL_SERVER_NAME,
    AgentEvent,
    Driver,
    ToolServer,
    Turn,
    check_model,
    make_mismatch_error,
)

_DISABLED_FEATURES = (
    "apps",
    "browser_use",
    "computer_use",
    "goals",
    "hooks",
    "image_generation",
    "multi_agent",
    "plugins",
    "shell_snapshot",
    "shell_tool",
    "tool_suggest",
    "unified_exec",
    "view_image",
)
_ENFORCED_CONFIGURATION = {
    "features": dict.fromkeys(_DISABLED_FEATURES, False),
    "agents": {"enabled": False},  # Subagents could use a model other than the bound one.
    "web_search": "disabled",
    "check_for_update_on_startup": False,
    "project_root_markers": [],  # Otherwise Codex searches its working directory's ancestors for a project.
}
_TOOL_STARTUP_TIMEOUT_SECONDS = 120


class CodexDriver(Driver):
    """A client of Codex's app server. One Codex thread is one conversation."""

    protocol = "codex"
    disables_builtin_tools = True
    supports_long_tool_calls = True

    def __init__(
        self, settings: ProviderSettings, directory: Path, on_event: Callable[[AgentEvent], None]
    ) -> None:
        super().__init__(settings, directory, on_event)
        self.can_resume = True
        self._thread = ""
        self._binding = Binding()
        self._turn_result: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()

    def write_configuration(self, home: Path) -> dict[str, str]:
        configuration = tomlkit.dumps(self.settings.configuration | _ENFORCED_CONFIGURATION)
        write_private_file(home / ".codex/config.toml", configuration.encode())
        return {"CODEX_HOME": str(home / ".codex")}

    async def initialize(self) -> str:
        version = await initialize_codex(self.agent)
        login = await self.agent.send_request("account/read", {})
        if login["requiresOpenaiAuth"] and not login.get("account"):
            raise JsonRpcError("it is not logged in. Run `codex login`, and add its auth.json to `shares`")
        return version

    async def list_models(self) -> list[str]:
        """Returns Codex's catalog and the configured model, which the catalog may lack."""
        configured_model = self.settings.configuration.get("model")
        models, cursor = [str(configured_model)] if configured_model else [], None
        while True:
            page = await self.agent.send_request("model/list", {"cursor": cursor, "includeHidden": True})
            models += [entry["model"] for entry in page["data"]]
            if not (cursor := page.get("nextCursor")):
                return list(dict.fromkeys(models))

    async def open_conversation(self, turn: Turn) -> str:
        self._binding = turn.binding
        check_model(turn.binding, await self.list_models())
        response = await self._open_thread(turn)
        if response["model"] != turn.binding.model:
            raise make_mismatch_error(
                turn.binding, f'chose the model "{response["model"]}" instead of the bound one.'
            )
        self._thread = str(response["thread"]["id"])
        return self._thread

    async def send_prompt(self, texts: Sequence[str]) -> None:
        blocks = [{"type": "text", "text": text} for text in texts]
        # No setting disables apply_patch, but it rejects every patch if there is no environment.
        await self.agent.send_request(
            "turn/start", {"threadId": self._thread, "input": blocks, "environments": []}
        )
        if failure := await self.agent.await_while_running(self._turn_result):
            raise failure

    def handle_message(self, method: str, params: Any) -> Any:
        """Returns no result for an approval request, which Codex treats as a denial."""
        if method == "item/started" and params["item"]["type"] == "mcpToolCall":
            self.on_event(AgentEvent("tool", f"{params['item']['server']}_{params['item']['tool']}"))
        elif method == "item/completed" and params["item"]["type"] == "agentMessage":
            self.on_event(AgentEvent("message", params["item"]["text"]))
        elif method == "model/rerouted":
            self._end_turn(
                make_mismatch_error(self._binding, f'was moved to the model "{params["toModel"]}".')
            )
        elif method == "turn/completed" and params["threadId"] == self._thread:
            status, error = params["turn"]["status"], params["turn"].get("error") or {}
            self._end_turn(None if status == "completed" else JsonRpcError(error.get("message", status)))

    async def _open_thread(self, turn: Turn) -> Any:
        thread = {
            "model": turn.binding.model,
            "cwd": str(self.working_directory),
            "sandbox": "read-only",
            "approvalPolicy": "never",
            # Passed here to keep the token off disk.
            "config": {"mcp_servers": {TOOL_SERVER_NAME: _make_server_config(turn.tools)}},
        }
        if turn.conversation_id:
            with suppress(JsonRpcResponseError):  # The agent may have been killed before it saved the thread.
                resume_params = thread | {"threadId": turn.conversation_id, "excludeTurns": True}
                return await self.agent.send_request("thread/resume", resume_params)
        return await self.agent.send_request("thread/start", thread)

    def _end_turn(self, failure: Exception | None) -> None:
        if not self._turn_result.done():
            self._turn_result.set_result(failure)


def _make_server_config(tools: ToolServer) -> dict[str, Any]:
    return {
        "command": tools.command[0],
        "args": tools.command[1:],
        "env": dict(tools.environment),
        "required": True,
        "default_tools_approval_mode": "approve",  # Interlock's policy evaluates each call.
        "startup_timeout_sec": _TOOL_STARTUP_TIMEOUT_SECONDS,
        "tool_timeout_sec": TOOL_CALL_TIMEOUT_SECONDS,
    }
