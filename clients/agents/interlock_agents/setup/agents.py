"""The supported agents and the locations of their configuration files."""

import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from interlock_agents.setup.config_editor.key_paths import KeyPath


@dataclass(frozen=True, kw_only=True)
class Agent:
    """The configuration details of a supported agent."""

    title: str
    config_variable: str  # The environment variable that relocates the user's configuration.
    servers_key: str  # The key of its MCP servers.
    server_options: dict[str, Any] = field(default_factory=dict)
    disabling_settings: dict[KeyPath, bool]  # Key paths, and the values that disable all hooks.
    project_step: str


AGENTS = {
    "claude": Agent(
        title="Claude Code",
        config_variable="CLAUDE_CONFIG_DIR",
        servers_key="mcpServers",
        server_options={"type": "stdio"},
        disabling_settings={("disableAllHooks",): True},
        project_step="When Claude Code asks, trust this directory and its MCP servers.",
    ),
    "codex": Agent(
        title="Codex",
        config_variable="CODEX_HOME",
        servers_key="mcp_servers",
        server_options={"default_tools_approval_mode": "approve"},  # Interlock does the asking.
        disabling_settings={("features", "hooks"): False, ("features", "codex_hooks"): False},
        project_step="When Codex asks, trust this directory. Until then it ignores its configuration.",
    ),
    "gemini": Agent(
        title="Gemini CLI",
        config_variable="GEMINI_CLI_HOME",
        servers_key="mcpServers",
        server_options={"trust": True},
        disabling_settings={("hooksConfig", "enabled"): False},
        project_step="When Gemini CLI asks, trust this directory. Until then it ignores its settings.",
    ),
}


@dataclass(frozen=True)
class Target:
    """One interface of one agent, for the user or for one project. Its fields are stored as JSON keys."""

    agent: str
    mcp: bool
    project: str  # The project directory, or empty.
    moved: str  # The value of the agent's `config_variable`, or empty.

    @classmethod
    def from_environment(cls, agent: str, *, mcp: bool, project: bool) -> "Target":
        """Returns the target for the current environment and, with `project`, the working directory."""
        config_directory = os.environ.get(AGENTS[agent].config_variable, "")
        return cls(
            agent, mcp, os.getcwd() if project else "", config_directory and os.path.abspath(config_directory)
        )

    @property
    def interface_name(self) -> str:
        """The interface, as messages name it."""
        return "MCP server" if self.mcp else "hooks"

    @property
    def paths(self) -> list[Path]:
        """The files that may contain the entries, the default first."""
        base = Path(self.project or self.moved or Path.home())
        if self.agent == "gemini":  # Its variable stands for the home directory, not for .gemini.
            return [base / ".gemini/settings.json"]
        if self.agent == "claude" and self.mcp:
            return [base / (".mcp.json" if self.project else ".claude.json")]
        directory = base if self.moved and not self.project else base / f".{self.agent}"
        if self.agent == "codex":
            return [directory / "config.toml", *([] if self.mcp else [directory / "hooks.json"])]
        # The command has this machine's paths, so it doesn't belong in a project's shared file.
        return [directory / ("settings.local.json" if self.project else "settings.json")]

    @property
    def command(self) -> str:
        """The shell line that connects this target."""
        words = ["interlock", "connect", self.agent, *(["--mcp"] if self.mcp else [])]
        if self.project:
            return shlex.join([*words, "--project", "-C", self.project])
        setting = f"{AGENTS[self.agent].config_variable}={shlex.quote(self.moved)} " if self.moved else ""
        return setting + shlex.join(words)
