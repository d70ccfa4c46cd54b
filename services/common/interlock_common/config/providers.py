"""A [providers.NAME] table of the settings."""

# Pydantic copies each default, which ruff can't tell through Section.
# ruff: noqa: RUF012

import re
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, JsonValue, model_validator

from interlock_common.config.types import Arguments, Duration, Section, validate_host_path

# Keys that would add tools to an agent, or re-enable its built-in ones.
_RESERVED_CONFIGURATION_KEYS = {
    "opencode": {"agent", "default_agent", "experimental", "mcp", "mode", "permission", "plugin", "tools"},
    "codex": {
        "agents",
        "features",
        "hooks",
        "mcp_servers",
        "notify",
        "plugins",
        "profile",
        "profiles",
        "tools",
    },
}


def _validate_command(words: list[str]) -> list[str]:
    if not words or ("/" in words[0] and not words[0].startswith(("/", "~/"))):
        raise ValueError("start with a program's name, or its path from / or ~/")
    return words


def _validate_shared_path(path: str) -> str:
    if ".." in validate_host_path(path).split("/") or not path.strip("~/."):
        raise ValueError(f"{path!r} is too wide. Name a login's own file or directory, without `..`")
    return path


def _validate_provider_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise ValueError("a provider's name has up to 64 letters, digits, `_` and `-`")
    return name


def _validate_variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_*][A-Za-z0-9_*]*", name) or name.upper().startswith("INTERLOCK_"):
        raise ValueError("write only a variable's name, and none of Interlock's own")
    return name


ProviderName = Annotated[str, AfterValidator(_validate_provider_name)]
_VariableName = Annotated[str, AfterValidator(_validate_variable_name)]


class ProviderSettings(Section):
    """How a delivery starts and confines one agent."""

    kind: Literal["opencode", "codex", "acp"]
    """OpenCode, Codex, or any other agent that speaks the Agent Client Protocol."""
    command: Annotated[Arguments, AfterValidator(_validate_command)]
    """The program and its arguments."""
    pass_environment: list[_VariableName] = []
    """The server's environment variables to pass on, such as an API key. `*` is a wildcard."""
    environment: dict[_VariableName, Annotated[str, Field(pattern="^[^\0]*$")]] = {}
    """Additional environment variables, with their values."""
    shares: list[Annotated[str, AfterValidator(_validate_shared_path)]] = []
    """Paths that the agent may write, such as its login. Those under ~/ appear in its home directory."""
    configuration: dict[str, JsonValue] = {}
    """What OpenCode would read from opencode.json, or Codex from config.toml."""
    confine: bool = True
    """Whether bubblewrap confines the agent, where it is available."""
    start_timeout: Duration = timedelta(minutes=1)
    """The timeout of each request to the agent before its prompt is sent."""

    @model_validator(mode="after")
    def _check_configuration(self) -> Self:
        if self.configuration and self.kind == "acp":
            raise ValueError("only OpenCode and Codex take a `configuration`")
        if reserved_keys := sorted(
            self.configuration.keys() & _RESERVED_CONFIGURATION_KEYS.get(self.kind, ())
        ):
            raise ValueError(
                f"remove {', '.join(reserved_keys)} from `configuration`: Interlock sets the tools"
            )
        return self
