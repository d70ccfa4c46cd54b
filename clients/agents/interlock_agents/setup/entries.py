"""Interlock's entries in an agent's configuration: finding, writing and removing them."""

import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from interlock.errors import Reason, RequestError
from interlock_agents.hooks.events import BLOCK_EXIT_CODE, DEFAULT_WAIT_SECONDS, build_hook_config
from interlock_agents.setup.agents import AGENTS, Target
from interlock_agents.setup.config_editor.file import ConfigFile
from interlock_agents.setup.config_editor.key_paths import KeyPath, get_value
from interlock_agents.setup.programs import find_installed_program, require_printable

_HOOK_PROGRAM = "interlock-hook"
_SERVER_NAME = "interlock"


def open_file(target: Target) -> ConfigFile:
    """Opens the file that has the entries of `target`, or should get them.

    Codex warns if both its files have hooks.
    """
    files = [ConfigFile(path, comments=target.agent == "gemini") for path in target.paths]
    files_with_entries = [file for file in files if has_entries(target, file)]
    return (
        files_with_entries or [file for file in reversed(files) if file.stored_content is not None] or files
    )[0]


def has_entries(target: Target, file: ConfigFile) -> bool:
    """Returns whether `file` has Interlock's entries for the interface of `target`."""
    if target.mcp:
        return _is_named(get_value(file.data, (*get_server_key_path(target), "command")), "interlock")
    return any(_iter_interlock_hooks(file))


def write_entries(target: Target, file: ConfigFile, home: Path, wait: int | None = None) -> None:
    """Adds the entries to `file`, or updates them in place: Codex identifies a trusted hook by position."""
    if target.mcp:
        if get_value(file.data, get_server_key_path(target)) is not None and not has_entries(target, file):
            raise file.make_error(f"has another MCP server named {_SERVER_NAME}", Reason.ALREADY_EXISTS)
        file.set_value(get_server_key_path(target), build_server_entry(target, file, home))
        return
    wait = _read_configured_wait(file) if wait is None else wait
    command = build_hook_command(target, file, home, wait)
    expected = build_hook_config(
        target.agent, command, wait, before_command=_wrap_fail_closed(target, file, command)
    )
    retained: dict[str | int, KeyPath] = {}
    for key_path in _iter_interlock_hooks(file):
        if key_path[1] in expected and len(get_value(file.data, key_path[:-1])) == 1:
            retained.setdefault(key_path[1], key_path)
    for event, key_path in retained.items():
        (group,) = expected[str(event)]
        file.set_value(key_path[:-2], {key: value for key, value in group.items() if key != "hooks"})
        file.set_value(key_path, get_value(group, key_path[-2:]))
    _remove_hooks(
        file, [key_path for key_path in _iter_interlock_hooks(file) if key_path not in retained.values()]
    )
    for event, (group,) in expected.items():
        if event not in retained:
            groups = get_value(file.data, ("hooks", event))
            file.set_value(("hooks", event, len(groups) if isinstance(groups, list) else 0), group)


def remove_entries(target: Target, file: ConfigFile) -> None:
    """Removes the entries of `target` from `file`, which must have them."""
    if target.mcp:
        file.delete_value(get_server_key_path(target))
    else:
        _remove_hooks(file, list(_iter_interlock_hooks(file)))


def build_hook_command(target: Target, file: ConfigFile, home: Path, wait: int | None = None) -> str:
    """Returns the shell line that runs the hook. If `wait` is None, it uses the value in `file`."""
    wait = _read_configured_wait(file) if wait is None else wait
    program = _select_program_path(_HOOK_PROGRAM, next(iter(_parse_first_hook_command(file)), None))
    options = [
        "--home",
        require_printable(home),
        *(["--wait", str(wait)] if wait != DEFAULT_WAIT_SECONDS else []),
    ]
    return shlex.join(_require_no_variables(target, [program, target.agent, *options]))


def list_hook_commands(file: ConfigFile) -> list[str]:
    """Returns the shell lines of Interlock's hooks in `file`."""
    return [get_value(file.data, (*hook, "command")) for hook in _iter_interlock_hooks(file)]


def get_server_key_path(target: Target) -> KeyPath:
    """Returns the key path of Interlock's MCP server entry."""
    return AGENTS[target.agent].servers_key, _SERVER_NAME


def build_server_entry(target: Target, file: ConfigFile, home: Path) -> dict[str, Any]:
    """Returns the MCP server entry. Without a project, the server uses the agent's working directory."""
    program = _select_program_path(
        "interlock", get_value(file.data, (*get_server_key_path(target), "command"))
    )
    program, directory, root = _require_no_variables(
        target, [program, require_printable(home), require_printable(target.project)]
    )
    entry = {
        "command": program,
        "args": ["mcp", *filter(None, [root]), "--name", target.agent],
        "env": {"INTERLOCK_HOME": directory},
    }
    options = AGENTS[target.agent].server_options.items()
    existing_entry = get_value(file.data, get_server_key_path(target)) or {}
    return entry | {key: value for key, value in options if key not in existing_entry}


def _wrap_fail_closed(target: Target, file: ConfigFile, command: str) -> str:
    """Wraps `command` to block the tool if the hook can't start.

    The line must work in fish, which has no braces and aborts a line at a missing program.
    """
    remedy = (
        "Interlock refused this call, because its hook is broken or gone. Ask the operator to install "
        f"Interlock again and run: {target.command}. To work unguarded, the operator deletes the "
        f"{_HOOK_PROGRAM} entries in {file.path}."
    )
    (remedy,) = _require_no_variables(target, [require_printable(remedy)])
    program = shlex.quote(shlex.split(command)[0])
    return f"test -x {program} && {command} || ! echo {shlex.quote(remedy)} >&2 || exit {BLOCK_EXIT_CODE}"


def _iter_interlock_hooks(file: ConfigFile) -> Iterator[KeyPath]:
    events = file.data.get("hooks")
    for event in events if isinstance(events, dict) else ():
        for group in _list_item_paths(file, ("hooks", event)):
            for hook in _list_item_paths(file, (*group, "hooks")):
                if _is_named(next(iter(_parse_hook_command(file, hook)), None), _HOOK_PROGRAM):
                    yield hook


def _remove_hooks(file: ConfigFile, key_paths: list[KeyPath]) -> None:
    for key_path in reversed(key_paths):
        is_only_hook = len(get_value(file.data, key_path[:-1])) == 1
        file.delete_value(key_path[:-2] if is_only_hook else key_path)


def _list_item_paths(file: ConfigFile, key_path: KeyPath) -> list[KeyPath]:
    items = get_value(file.data, key_path)
    return [(*key_path, index) for index in range(len(items))] if isinstance(items, list) else []


def _parse_hook_command(file: ConfigFile, hook: KeyPath) -> list[str]:
    """Returns the words of the command at `hook`, without the `test -x` prefix."""
    command = get_value(file.data, (*hook, "command"))
    with suppress(ValueError):
        words = shlex.split(command) if isinstance(command, str) else []
        return words[4:] if words[:2] == ["test", "-x"] else words
    return []


def _parse_first_hook_command(file: ConfigFile) -> list[str]:
    return next((_parse_hook_command(file, hook) for hook in _iter_interlock_hooks(file)), [])


def _read_configured_wait(file: ConfigFile) -> int:
    words = _parse_first_hook_command(file)
    with suppress(ValueError, IndexError):
        return int(words[words.index("--wait") + 1])
    return DEFAULT_WAIT_SECONDS


def _is_named(program: object, name: str) -> bool:
    return isinstance(program, str) and os.path.basename(program) == name


def _select_program_path(name: str, configured: object) -> str:
    """Keeps `configured` if it is the same file as the installed program: a changed command must be trusted
    again.
    """
    installed_path = find_installed_program(name)
    with suppress(OSError, ValueError):
        if (
            isinstance(configured, str)
            and os.path.isabs(configured)
            and os.path.samefile(configured, installed_path)
        ):
            return configured
    return installed_path


def _require_no_variables(target: Target, words: list[str]) -> list[str]:
    """Returns `words`, or raises RequestError if the agent would expand a variable in one.

    Quoting can't prevent that.
    """
    marker = "$" if target.agent == "gemini" else "${" if target.agent == "claude" else None
    for word in words:
        if marker and marker in word:
            message = f"{AGENTS[target.agent].title} would take the $ in {word} for a variable."
            raise RequestError(Reason.INVALID_PATH, message, hint="Use a directory without a $ in its path.")
    return words
