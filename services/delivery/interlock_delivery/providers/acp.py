"""Drives an agent through the Agent Client Protocol."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from interlock.version import VERSION
from interlock_common.config.providers import ProviderSettings
from interlock_common.process.jsonrpc import JsonRpcError, JsonRpcResponseError
from interlock_delivery.providers.driver import (
    TOOL_SERVER_NAME,
    AgentEvent,
    Driver,
    ToolServer,
    Turn,
    check_model,
    make_mismatch_error,
)

_PROTOCOL_VERSION = 1
_INTERLOCK_TOOL_NAME = re.compile(rf"(mcp_+)?{TOOL_SERVER_NAME}[_/.-]+\w+")


class AcpDriver(Driver):
    """An ACP client. Parses plain JSON, since the ACP library's models drop the legacy model list."""

    protocol = "acp"
    disables_builtin_tools = False

    def __init__(
        self, settings: ProviderSettings, directory: Path, on_event: Callable[[AgentEvent], None]
    ) -> None:
        super().__init__(settings, directory, on_event)
        self._session = ""
        self._prompted = False
        self._fragments: list[str] = []
        self._calls: dict[str, dict[str, Any]] = {}

    async def initialize(self) -> str:
        client = {"name": "interlock", "version": VERSION}
        params = {"protocolVersion": _PROTOCOL_VERSION, "clientCapabilities": {}, "clientInfo": client}
        response = await self.agent.send_request("initialize", params)
        if response["protocolVersion"] != _PROTOCOL_VERSION:
            raise JsonRpcError(
                f"it uses version {response['protocolVersion']} of ACP, not {_PROTOCOL_VERSION}"
            )
        self.can_resume = bool((response.get("agentCapabilities") or {}).get("loadSession"))
        return str((response.get("agentInfo") or {}).get("version") or "")

    async def list_models(self) -> list[str]:
        return _list_session_models(
            await self.agent.send_request(
                "session/new", {"cwd": str(self.working_directory), "mcpServers": []}
            )
        )

    async def open_conversation(self, turn: Turn) -> str:
        self._session, session = await self._open_session(turn)
        check_model(turn.binding, _list_session_models(session))
        model = turn.binding.model
        if option := _find_model_option(session):
            choice = {"sessionId": self._session, "configId": option["id"], "value": model}
            selected_option = _find_model_option(
                await self.agent.send_request("session/set_config_option", choice)
            )
            if selected_option.get("currentValue") != model:
                raise make_mismatch_error(turn.binding, f'did not switch to the model "{model}".')
        else:
            await self.agent.send_request("session/set_model", {"sessionId": self._session, "modelId": model})
        return self._session

    async def send_prompt(self, texts: Sequence[str]) -> None:
        self._prompted = True
        blocks = [{"type": "text", "text": text} for text in texts]
        try:
            response = await self.agent.send_request(
                "session/prompt", {"sessionId": self._session, "prompt": blocks}
            )
        finally:
            self._flush_message()
        if response["stopReason"] != "end_turn":
            self.on_event(AgentEvent("message", f"(The agent stopped early: {response['stopReason']}.)"))

    def handle_message(self, method: str, params: Any) -> Any:
        if method == "session/request_permission":
            return {"outcome": self._decide_permission(params["toolCall"], params["options"])}
        if method == "session/update" and self._prompted:  # Earlier updates replay the history.
            self._handle_update(params["update"])
        return None

    async def _open_session(self, turn: Turn) -> tuple[str, dict[str, Any]]:
        session_params = {"cwd": str(self.working_directory), "mcpServers": [_make_server_config(turn.tools)]}
        if turn.conversation_id and self.can_resume:
            with suppress(
                JsonRpcResponseError
            ):  # The agent may have been killed before it saved the session.
                return turn.conversation_id, await self.agent.send_request(
                    "session/load", session_params | {"sessionId": turn.conversation_id}
                )
        session = await self.agent.send_request("session/new", session_params)
        return session["sessionId"], session

    def _handle_update(self, update: dict[str, Any]) -> None:
        kind = update["sessionUpdate"]
        if kind == "agent_message_chunk" and update["content"]["type"] == "text":
            self._fragments.append(str(update["content"]["text"]))
        elif kind == "tool_call":
            self._flush_message()
            self._calls[update["toolCallId"]] = {key: update.get(key) for key in ("title", "name", "kind")}
            self.on_event(AgentEvent("tool", str(update["title"])))

    def _flush_message(self) -> None:
        if text := "".join(self._fragments).strip():
            self.on_event(AgentEvent("message", text))
        self._fragments.clear()

    def _decide_permission(
        self, requested_call: dict[str, Any], options: list[dict[str, Any]]
    ) -> dict[str, str]:
        """Allows only Interlock's tools, whose calls the policy evaluates anyway."""
        call = self._calls.get(requested_call["toolCallId"], {}) | {
            key: item for key, item in requested_call.items() if item
        }
        if not (is_allowed := _is_interlock_tool(call)):
            self.on_event(
                AgentEvent("tool", f"Refused, since it is not one of Interlock's tools: {call.get('title')}")
            )
        for option in options:
            if option["kind"] == ("allow_once" if is_allowed else "reject_once"):
                return {"outcome": "selected", "optionId": option["optionId"]}
        return {"outcome": "cancelled"}


def _is_interlock_tool(call: dict[str, Any]) -> bool:
    """ACP does not identify a tool's server. Gemini adds it as metadata, and others prefix the name."""
    if origin := call.get("_meta", {}).get("gemini-cli", {}).get("mcp"):
        return bool(origin["server_name"] == TOOL_SERVER_NAME)
    name = call.get("name") or call.get("title") or ""
    # The model chooses the title of a shell call, so the kind must match too.
    return call.get("kind") in (None, "other") and bool(_INTERLOCK_TOOL_NAME.fullmatch(name))


def _make_server_config(tools: ToolServer) -> dict[str, Any]:
    variables = [{"name": name, "value": value} for name, value in tools.environment.items()]
    return {
        "name": TOOL_SERVER_NAME,
        "command": tools.command[0],
        "args": tools.command[1:],
        "env": variables,
    }


def _find_model_option(session: dict[str, Any]) -> dict[str, Any]:
    options = session.get("configOptions") or []
    return next((option for option in options if "model" in (option.get("category"), option["id"])), {})


def _list_session_models(session: dict[str, Any]) -> list[str]:
    if option := _find_model_option(session):
        return [choice["value"] for group in option["options"] for choice in group.get("options", [group])]
    return [model["modelId"] for model in (session.get("models") or {}).get("availableModels", [])]
