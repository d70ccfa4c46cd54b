"""Connects an agent's hooks for one process, without changing its configuration."""

import json
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from interlock_agents.hooks.events import EVENTS, build_hook_config
from interlock_agents.setup.agents import Target
from interlock_agents.setup.entries import has_entries, open_file
from interlock_agents.setup.programs import find_installed_program
from interlock_common.auth.agent_tokens import ensure_agent_token

_CODEX_CONFIG_OPTION = re.compile(r"-c|--config(=|$)")


class AgentCommand(NamedTuple):
    """The arguments to execute, and whether the agent will send its tool calls to Interlock's hook."""

    arguments: Sequence[str]
    has_hooks: bool


def connect_hooks(arguments: Sequence[str], home: Path) -> AgentCommand:
    """Returns `arguments`, with options for Interlock's hooks if Claude Code or Codex doesn't have them."""
    agent = os.path.basename(arguments[0])
    if agent not in EVENTS:
        return AgentCommand(arguments, has_hooks=False)
    targets = [Target.from_environment(agent, mcp=False, project=project) for project in (False, True)]
    if any(has_entries(target, open_file(target)) for target in targets):
        return AgentCommand(arguments, has_hooks=True)
    command = shlex.join([find_installed_program("interlock-hook"), agent, "--home", str(home)])
    hooks = build_hook_config(agent, command)
    connected_arguments = None
    if agent == "claude":
        connected_arguments = _add_claude_hooks(arguments, hooks)
    elif agent == "codex":
        connected_arguments = _add_codex_hooks(arguments, hooks, targets[0])
    if connected_arguments is None:
        return AgentCommand(arguments, has_hooks=False)
    ensure_agent_token(home, agent)
    return AgentCommand(connected_arguments, has_hooks=True)


def _add_claude_hooks(arguments: Sequence[str], hooks: dict[str, Any]) -> list[str] | None:
    if any(word.partition("=")[0] == "--settings" for word in arguments):  # Only one takes effect.
        return None
    return [arguments[0], "--settings", json.dumps({"hooks": hooks}), *arguments[1:]]


def _add_codex_hooks(arguments: Sequence[str], hooks: dict[str, Any], target: Target) -> list[str] | None:
    """Also trusts `hooks`, and no others, by the hashes that Codex reports for them."""
    # Deferred for other agents' start-up time.
    from interlock_agents.setup.doctor.codex_trust import list_codex_hooks
    from interlock_common.process.jsonrpc import JsonRpcError

    try:
        state = {
            hook["key"]: {"trusted_hash": hook["currentHash"]}
            for hook in list_codex_hooks([arguments[0], "-c", f"hooks={_format_toml(hooks)}"], target)
            if hook["source"] == "sessionFlags"
        }
    except (JsonRpcError, LookupError, TypeError):
        return None
    if not state:
        return None
    # A subcommand's own -c options replace those that precede the subcommand.
    option_indexes = [index for index, word in enumerate(arguments) if _CODEX_CONFIG_OPTION.match(word)]
    end_index = arguments.index("--") if "--" in arguments else len(arguments)
    index = max((index for index in option_indexes if index < end_index), default=1)
    return [*arguments[:index], "-c", f"hooks={_format_toml(hooks | {'state': state})}", *arguments[index:]]


def _format_toml(value: object) -> str:
    """Returns `value` as an inline TOML value."""
    if isinstance(value, dict):
        pairs = (f"{_format_toml(key)}={_format_toml(item)}" for key, item in value.items())
        return f"{{{','.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{','.join(map(_format_toml, value))}]"
    return json.dumps(value, ensure_ascii=False)
