"""Asks Codex whether it will run Interlock's hooks. It skips those that the user has not trusted."""

import os
import shutil
from collections.abc import Sequence
from typing import Any

from interlock_agents.hooks.events import EVENTS
from interlock_agents.setup.agents import AGENTS, Target
from interlock_agents.setup.doctor.findings import Finding
from interlock_agents.setup.doctor.probe import probe_program
from interlock_common.process.codex import initialize_codex
from interlock_common.process.jsonrpc import JsonRpcClient, JsonRpcError

_CHECK_NAME = "codex trust"
_TRUSTED_STATUSES = ("trusted", "managed")
_TRUST_HINT = "In Codex, type /hooks, then trust and enable each of Interlock's hooks."


def check_trust(target: Target, command: str) -> Finding:
    """Checks that Codex loads, enables and trusts exactly one hook with `command` for each event."""
    if not (codex := shutil.which("codex")):
        return Finding(_CHECK_NAME, "warning", "Unknown, because codex is not on the PATH.", _TRUST_HINT)
    try:
        interlock_hooks = [
            hook for hook in list_codex_hooks([codex], target) if _matches_command(hook, command)
        ]
    except (JsonRpcError, LookupError, TypeError) as error:
        return Finding(
            _CHECK_NAME, "warning", f"Unknown, because `codex app-server` didn't tell: {error}", _TRUST_HINT
        )
    if len(interlock_hooks) < len(EVENTS["codex"]):
        remedy = AGENTS["codex"].project_step if target.project else "Update Codex, and turn its hooks on."
        return Finding(
            _CHECK_NAME, "problem", f"Codex loads only {len(interlock_hooks)} of Interlock's hooks.", remedy
        )
    if len(interlock_hooks) > len(EVENTS["codex"]):
        remedy = "Keep the account's or the project's, and take out the other with --remove."
        return Finding(
            _CHECK_NAME, "problem", "Codex has Interlock's hooks twice here, and runs both.", remedy
        )
    skipped = [
        hook
        for hook in interlock_hooks
        if not hook.get("enabled") or hook.get("trustStatus") not in _TRUSTED_STATUSES
    ]
    if skipped:
        detail = (
            f"Codex skips {len(skipped)} of Interlock's {len(interlock_hooks)} hooks, so it is not guarded."
        )
        return Finding(_CHECK_NAME, "problem", detail, _TRUST_HINT)
    return Finding(_CHECK_NAME, "ok", "Codex trusts Interlock's hooks.")


def _matches_command(hook: dict[str, Any], command: str) -> bool:
    return f"&& {command} ||" in f"&& {hook.get('command')} ||"


def list_codex_hooks(codex_command: Sequence[str], target: Target) -> list[dict[str, Any]]:
    """Returns the hooks that `codex_command`, the program and its options, loads. Raises JsonRpcError."""
    directory = target.project or os.getcwd()
    env = {name: value for name, value in os.environ.items() if name != "CODEX_HOME"}
    home_override = {"CODEX_HOME": target.moved} if target.moved else {}

    async def request_hooks(server: JsonRpcClient) -> Any:
        await initialize_codex(server)
        return await server.send_request("hooks/list", {"cwds": [directory]})

    return list(
        probe_program([*codex_command, "app-server"], request_hooks, env | home_override, directory)["data"][
            0
        ]["hooks"]
    )
