"""Builds the input of a tracer's `WriteRules`: the skipped paths, `(set-up)` and the server's rules.

It imports only the standard library, so that `interlock exec` starts quickly.
"""

import os
from base64 import b64decode
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from interlock_common.process.mounts import list_git_directories
from interlock_common.tracer.write_rules import CREATE, DELETE, MODIFY
from interlock_common.workspace.hook_files import list_hook_files, list_instruction_paths

SET_UP_RULE = "(set-up)"

_EFFECT_BY_NAME = {"EFFECT_CREATE": CREATE, "EFFECT_MODIFY": MODIFY, "EFFECT_DELETE": DELETE}
_HOME_REASON = "Only Interlock's server and the operator may write to Interlock's home."
_HOOK_FILE_REASON = "Only the operator may change an agent's hooks or settings, so ask the user to do it."
_SKIPPED_DIRECTORY_VARIABLES = (
    "TMPDIR",
    "XDG_RUNTIME_DIR",
    "XDG_CACHE_HOME",
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
)


def build_tracer_rules(
    *,
    skip_paths: Iterable[str],
    home: Path,
    root: str,
    working_directory: str = "",
    rules: Iterable[Mapping[str, Any]] = (),
    is_reviewer: bool = False,
    is_agent_process: bool = False,
    scratch_directories: Sequence[Path] = (),
    environment: Mapping[str, str] = os.environ,
) -> dict[str, Any]:
    """Returns the data for `WriteRules` of a process tree that works in the workspace `root`.

    `skip_paths` is the setting `capture.skip_paths`, `home` is Interlock's home, and `rules` are `WriteRule`
    messages in their JSON form. With `is_agent_process`, the top-level process is an agent, which may write
    its own settings. `scratch_directories` are skipped and writable, even in `home`.
    """
    user_home = environment.get("HOME") or str(Path.home())
    project_directories = [root, *_list_directories_below(root, working_directory)]
    hook_files = _resolve_with_symlinks(list_hook_files([user_home, *project_directories], environment))
    real_home = _resolve_path(home)

    skipped_paths = [user_home + path[1:] if path.startswith("~") else path for path in skip_paths]
    for variable in _SKIPPED_DIRECTORY_VARIABLES:
        if os.path.isabs(directory := environment.get(variable, "")):
            skipped_paths.append(directory)
    # A skipped path in the workspace, such as a TMPDIR or a symlinked cache, must not hide its files.
    real_root, real_user_home = _resolve_path(root), _resolve_path(user_home)
    coverage = {
        path: False
        for path in map(_resolve_path, skipped_paths)
        if path != b"/" and (real_root == real_user_home or not path.startswith(real_root + b"/"))
    }
    instruction_paths = map(_resolve_path, list_instruction_paths(user_home, environment))
    # The home is covered so that its rule is checked. Since every write is blocked, none is recorded.
    coverage |= dict.fromkeys([real_root, real_user_home, real_home, *hook_files, *instruction_paths], True)
    # The git directory of a linked worktree or a subdirectory may be in a skipped path, such as /tmp.
    coverage |= dict.fromkeys(map(_resolve_path, list_git_directories(Path(root))), True)
    coverage |= dict.fromkeys(map(_resolve_path, [home / "temporary", *scratch_directories]), False)

    all_rules: list[dict[str, Any]] = [{"name": SET_UP_RULE, "reason": _HOME_REASON, "paths": [real_home]}]
    if not is_reviewer:
        all_rules.append(
            {
                "name": SET_UP_RULE,
                "reason": _HOOK_FILE_REASON,
                "paths": hook_files,
                "exempts_top_level": is_agent_process,
            }
        )
    return {"coverage": coverage, "rules": [*all_rules, *map(_to_rule_data, rules)]}


def _list_directories_below(root: str, working_directory: str) -> list[str]:
    """Returns `working_directory` and its ancestors that are below `root`."""
    directory = Path(working_directory or root)
    return [str(path) for path in (directory, *directory.parents) if Path(root) in path.parents]


def _resolve_path(path: str | Path) -> bytes:
    return os.path.realpath(os.fsencode(path))


def _resolve_with_symlinks(paths: Iterable[str]) -> list[bytes]:
    """Returns the real path of each of `paths` and, for a symlink, also the path of the symlink itself."""
    resolved_paths = set()
    for directory, name in map(os.path.split, map(os.fsencode, paths)):
        path = os.path.join(os.path.realpath(directory), name)
        resolved_paths |= {path, os.path.realpath(path) if os.path.islink(path) else path}
    return sorted(resolved_paths)


def _to_rule_data(rule: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "name": rule["name"],
        "reason": rule["reason"],
        "root": b64decode(rule.get("root", "")),
        "paths": [b64decode(path) for path in rule["paths"]],
        "exempt_paths": [b64decode(path) for path in rule.get("exemptPaths", ())],
        "exempt_names": [b64decode(name) for name in rule.get("exemptNames", ())],
        "pattern_lists": [
            [(pattern["regex"], pattern.get("negated", False)) for pattern in patterns.get("expressions", ())]
            for patterns in rule.get("patternLists", ())
        ],
        "effects": [_EFFECT_BY_NAME[name] for name in rule.get("effects", ())],
        "expires_at": datetime.fromisoformat(rule["expiresAt"]).timestamp() if "expiresAt" in rule else 0,
    }
