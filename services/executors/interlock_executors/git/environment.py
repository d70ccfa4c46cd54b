"""Builds the environment of git processes."""

from collections.abc import Mapping, Sequence

from interlock_common.workspace.git_config import add_config
from interlock_executors.runtime.environment import build_command_environment

_CONFIG_OVERRIDES = {
    # Maintenance runs in the background, so the end of the run would kill it while it holds locks.
    "maintenance.auto": "false",
    "gc.auto": "0",
    "submodule.recurse": "false",  # Previews don't show changes inside submodules.
    "color.ui": "false",
    "advice.detachedHead": "false",
}
_NO_PROMPTS = {"GIT_ASKPASS": "", "SSH_ASKPASS_REQUIRE": "never", "GCM_INTERACTIVE": "never"}


def build_git_environment(inherited: Mapping[str, str], pass_patterns: Sequence[str]) -> dict[str, str]:
    """Returns a command environment without prompts or variables that alter pathspec matching."""
    environment = {
        name: value
        for name, value in build_command_environment(inherited, pass_patterns).items()
        if not name.endswith("_PATHSPECS")
    }
    return add_config(environment | _NO_PROMPTS, _CONFIG_OVERRIDES)
