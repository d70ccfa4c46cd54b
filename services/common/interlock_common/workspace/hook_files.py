"""Recognizes the files that configure agents' hooks, which agents must not change."""

import os
import re
from collections.abc import Iterable, Mapping

from interlock_common.tracer.write_rules import fold_case

# The files that can add, remove or disable a hook, by their directory.
_HOOK_FILES_BY_DIRECTORY = {
    ".claude": ("settings.json", "settings.local.json"),
    ".codex": ("hooks.json", "config.toml"),
    ".gemini": ("settings.json", "trustedFolders.json"),
}
_MANAGED_SETTINGS = "claude-code/managed-settings.json"
_HOOK_FILE_NAMES = [
    _MANAGED_SETTINGS,
    *_HOOK_FILES_BY_DIRECTORY,
    *(f"{directory}/{name}" for directory, names in _HOOK_FILES_BY_DIRECTORY.items() for name in names),
]
_HOOK_FILE_PATTERN = re.compile(rf"(^|/)({'|'.join(map(re.escape, _HOOK_FILE_NAMES)).lower()})/?$")
# What a user writes by hand in an agent's directory. The rest of that directory is the agent's own state.
_INSTRUCTION_NAMES_BY_DIRECTORY = {
    ".claude": ("CLAUDE.md", "agents", "commands", "hooks", "rules", "skills"),
    ".codex": ("AGENTS.md", "prompts", "rules"),
    ".gemini": ("GEMINI.md", "commands"),
}
_DEFAULT_DIRECTORY_BY_VARIABLE = {"CLAUDE_CONFIG_DIR": ".claude", "CODEX_HOME": ".codex"}


def is_hook_file(path: str) -> bool:
    """Whether `path` is a hook configuration file or its directory, ignoring case."""
    for variable, default_directory in _DEFAULT_DIRECTORY_BY_VARIABLE.items():
        if (directory := os.environ.get(variable)) and is_inside_directory(path, directory):
            path = default_directory + path[len(directory.rstrip("/")) :]
    return bool(_HOOK_FILE_PATTERN.search(fold_case(path)))


def list_hook_files(directories: Iterable[str], environment: Mapping[str, str]) -> list[str]:
    """Returns the hook files that an agent with `environment` loads from `directories`, existing or not."""
    return [
        f"/etc/{_MANAGED_SETTINGS}",
        *_list_agent_paths(_HOOK_FILES_BY_DIRECTORY, directories, environment),
    ]


def list_instruction_paths(user_home: str, environment: Mapping[str, str]) -> list[str]:
    """Returns the paths of the user's own instructions and commands in the agents' directories."""
    return _list_agent_paths(_INSTRUCTION_NAMES_BY_DIRECTORY, [user_home], environment)


def _list_agent_paths(
    names_by_directory: Mapping[str, Iterable[str]], parents: Iterable[str], environment: Mapping[str, str]
) -> list[str]:
    directories = [(name, os.path.join(parent, name)) for parent in parents for name in names_by_directory]
    directories += [
        (name, environment[variable])
        for variable, name in _DEFAULT_DIRECTORY_BY_VARIABLE.items()
        if environment.get(variable)
    ]
    return [os.path.join(path, name) for key, path in directories for name in names_by_directory[key]]


def is_inside_directory(path: str, directory: str) -> bool:
    """Whether `path` is `directory` or is below it, ignoring case."""
    return f"{fold_case(path)}/".startswith(f"{fold_case(directory).rstrip('/')}/")
