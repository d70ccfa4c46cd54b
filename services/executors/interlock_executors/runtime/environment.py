"""Builds a command's environment: the server's, without credentials, pagers or shell start-up code."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from interlock_common.process.runner import filter_search_path
from interlock_common.redaction import contains_secret

# These change how a line is interpreted, or which repository it uses. No setting can pass them through.
_BLOCKED_NAME = re.compile(
    r"BASH_.*|ENV|SHELLOPTS|BASHOPTS|CDPATH|GLOBIGNORE|EXECIGNORE|IFS|PS4|POSIXLY_CORRECT|OLDPWD"
    r"|GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|OBJECT_DIRECTORY|NAMESPACE|PREFIX)"
)
_CREDENTIAL_NAME = re.compile(
    r"^INTERLOCK_|SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIAL|ASKPASS|WEBHOOK|CONNECTION_?STRING"
    r"|(TOKEN|(API|ACCESS|PRIVATE)_?KEY)(_|$)|(^|_)(AUTH|PASS|PAT|COOKIE|DSN|JWT)(_|$)|_(KEY|PWD)$"
    r"|^(BW|OP)_SESSION|^OTEL_.*HEADERS$",
    re.IGNORECASE,
)
# The GIT_CONFIG_* variables are passed all or none, because git rejects a sequence with a gap.
_GIT_SETTING = re.compile(r"GIT_CONFIG_(COUNT|KEY_\d+|VALUE_\d+)")
_NON_INTERACTIVE_VARIABLES = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "MANPAGER": "cat",
    "EDITOR": "false",
    "VISUAL": "false",
    "GIT_EDITOR": "true",  # Accepts git's default message, and aborts a commit that has none.
    "GIT_SEQUENCE_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "TERM": "dumb",
    "PYTHONUNBUFFERED": "1",  # Python buffers output to a pipe, and would lose it at a timeout.
}


def build_command_environment(inherited: Mapping[str, str], pass_patterns: Sequence[str]) -> dict[str, str]:
    """Filters `inherited`. Names that match the globs `pass_patterns` skip the credential check."""
    withheld = {
        name
        for name, value in inherited.items()
        if (_CREDENTIAL_NAME.search(name) or contains_secret(value))
        and not any(fnmatchcase(name, pattern) for pattern in pass_patterns)
    }
    if any(map(_GIT_SETTING.fullmatch, withheld)):
        withheld.update(filter(_GIT_SETTING.fullmatch, inherited))
    filtered = {
        name: value
        for name, value in inherited.items()
        if not (name in withheld or _BLOCKED_NAME.fullmatch(name))
    }
    return filtered | _NON_INTERACTIVE_VARIABLES


def to_read_only_environment(environment: Mapping[str, str], root: Path) -> dict[str, str]:
    """Restricts `environment` for read-only commands, so that no program in `root` can shadow one."""
    option_variables = ("RIPGREP_CONFIG_PATH", "GREP_OPTIONS", "GIT_EXTERNAL_DIFF")
    filtered = {name: value for name, value in environment.items() if name not in option_variables}
    return filtered | {"PATH": filter_search_path(environment, root), "GIT_OPTIONAL_LOCKS": "0"}
