"""Checks each connected agent: its configuration, its command and its token."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from interlock.errors import InterlockError
from interlock.home import read_bypass_end
from interlock.v1.identity_pb2 import ROLE_AGENT
from interlock.version import VERSION
from interlock_agents.hooks.errors import ToolBlockedError
from interlock_agents.hooks.gateway import GatewayClient
from interlock_agents.hooks.home import Home
from interlock_agents.setup import entries
from interlock_agents.setup.agents import AGENTS, Target
from interlock_agents.setup.config_editor.file import ConfigFile
from interlock_agents.setup.config_editor.key_paths import get_value
from interlock_agents.setup.connect import list_connections
from interlock_agents.setup.doctor.codex_trust import check_trust
from interlock_agents.setup.doctor.findings import Finding
from interlock_agents.setup.doctor.probe import PROBE_TIMEOUT_SECONDS, probe_program
from interlock_common.auth.agent_tokens import get_agent_token_path
from interlock_common.auth.tokens import TokenAuthority
from interlock_common.process.jsonrpc import JsonRpcError, get_last_line

_REINSTALL_HINT = "Install Interlock again, then run `{}`."


def check_agents(home: Path) -> Iterator[Finding]:
    """Yields the findings for the token and each connection of every agent connected to `home`."""
    targets = list_connections(home)
    if not targets:
        yield Finding(
            "agents", "warning", "None is connected.", "Run `interlock connect claude|codex|gemini`."
        )
    for agent in AGENTS:
        if agent_targets := [target for target in targets if target.agent == agent]:
            yield _check_token(home, agent_targets[0])
        for target in agent_targets:
            yield from _check_connection(home, target)


def _check_token(home: Path, target: Target) -> Finding:
    check, remedy = f"{target.agent} token", f"Run `{target.command}` for a new one."
    try:
        token = get_agent_token_path(home, target.agent).read_bytes().decode("utf-8-sig", "replace").strip()
        if TokenAuthority(home).read_identity(token).role != ROLE_AGENT:
            return Finding(check, "problem", "It is not an agent's token.", remedy)
        GatewayClient(Home(str(home)), target.agent, PROBE_TIMEOUT_SECONDS).call("GetStatus")
    except OSError as error:
        return Finding(check, "problem", f"{error.filename}: {error.strerror}.", remedy)
    except (InterlockError, ToolBlockedError) as error:
        if error.reason in ("UNAVAILABLE", "TIMED_OUT"):
            return Finding(check, "warning", "It is this home's, but no server can say if it is still good.")
        return Finding(check, "problem", "It is revoked, expired or damaged.", remedy)
    return Finding(check, "ok", "The server accepts it.")


def _check_connection(home: Path, target: Target) -> Iterator[Finding]:
    check = f"{target.agent} {'mcp' if target.mcp else 'hooks'}"
    try:
        file = entries.open_file(target)
        problem = _find_file_problem(home, target, file)
    except InterlockError as error:
        problem = error.message, f"Fix that, then run `{target.command}`."
    # Run only a command that `connect` would write: a project's file is untrusted.
    problem = problem or _find_disabling_setting(target, file) or _find_command_problem(home, target, file)
    if problem:
        yield Finding(check, "problem", *problem)
        return
    yield Finding(check, "ok", f"The command in {file.path} runs.")
    if target.agent == "codex" and not target.mcp:
        yield check_trust(target, entries.build_hook_command(target, file, home))


def _find_file_problem(home: Path, target: Target, file: ConfigFile) -> tuple[str, str] | None:
    if not entries.has_entries(target, file):
        remedy = f"Run `{target.command}`, or add --remove to forget it."
        return f"{file.path} no longer has Interlock's {target.interface_name}.", remedy
    entries.write_entries(target, file, home)
    if file.content != file.stored_content:
        detail = f"{file.path} names another installation or home, or is out of date."
        return detail, f"Run `{target.command}`. With --dry-run it shows the difference."
    return None


def _find_disabling_setting(target: Target, file: ConfigFile) -> tuple[str, str] | None:
    if target.mcp:
        is_off = get_value(file.data, (*entries.get_server_key_path(target), "enabled")) is False
        return (f"{file.path} disables the server.", "Remove `enabled = false` there.") if is_off else None
    seen_key_paths = set()
    for settings in _iter_settings_files(target):
        disabled = get_value(settings.data, ("hooksConfig", "disabled"))
        if isinstance(disabled, list) and any(line in disabled for line in entries.list_hook_commands(file)):
            return f"{settings.path} disables them.", "Remove them from `hooksConfig.disabled` there."
        for key_path, disabling_value in AGENTS[target.agent].disabling_settings.items():
            if (value := get_value(settings.data, key_path)) is not None and key_path not in seen_key_paths:
                seen_key_paths.add(key_path)
                if value is disabling_value:
                    return (
                        f"{settings.path} turns hooks off.",
                        f"Remove `{'.'.join(map(str, key_path))}` there.",
                    )
    return None


def _iter_settings_files(target: Target) -> Iterator[ConfigFile]:
    """Yields the agent's settings for the project or working directory, highest precedence first."""
    project_path, user_path = (
        Target(target.agent, False, project, target.moved).paths[0]
        for project in (target.project or os.getcwd(), "")
    )
    for path in (project_path, project_path.with_name(user_path.name), user_path):
        with suppress(InterlockError):
            yield ConfigFile(path, comments=True)


def _find_command_problem(home: Path, target: Target, file: ConfigFile) -> tuple[str, str] | None:
    """Runs the command with a minimal environment, like an agent started from a desktop."""
    env = {"PATH": os.defpath, "HOME": str(Path.home())}
    try:
        if target.mcp:
            _probe_mcp_server(home, target, file, env)
        else:
            _probe_hook(
                entries.build_hook_command(target, file, home), env, bypassed=bool(read_bypass_end(home))
            )
    except JsonRpcError as error:
        return f"The command in {file.path} fails: {error}", _REINSTALL_HINT.format(target.command)
    return None


def _probe_mcp_server(home: Path, target: Target, file: ConfigFile, env: dict[str, str]) -> None:
    entry = entries.build_server_entry(target, file, home)
    client = {"name": "interlock doctor", "version": VERSION}
    parameters = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    command = [entry["command"], *entry["args"]]
    probe_program(
        command, lambda server: server.send_request("initialize", parameters), env | entry["env"], os.getcwd()
    )


def _probe_hook(command: str, env: dict[str, str], *, bypassed: bool) -> None:
    """Checks that the hook denies an empty event, which creates no action."""
    try:
        result = subprocess.run(
            command, shell=True, env=env, input=b"{}", capture_output=True, timeout=PROBE_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise JsonRpcError("it gave no answer") from None
    if result.returncode or not (bypassed or b'"deny"' in result.stdout):
        raise JsonRpcError(get_last_line(result.stderr) or "it lets a malformed call through")
