"""Overrides git's configuration, so that git runs no program that a repository names.

A confined command can write `.git/config`, and Interlock's own git processes run unconfined.
"""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

_FIXED_OVERRIDES = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "core.alternateRefsCommand": "true",
    # The events that plumbing commands trigger. Git 2.54 ignores these keys, and needs each hook's name.
    "hook.post-index-change.enabled": "false",
    "hook.reference-transaction.enabled": "false",
    "diff.external": "true",
    "log.showSignature": "false",
    "gpg.program": "false",
    "gpg.x509.program": "false",
    "gpg.ssh.program": "false",
    "maintenance.auto": "false",
}
# A partial clone fetches missing objects with the transport programs that its configuration names.
# The empty list of protocols stops that in the versions of git that ignore GIT_NO_LAZY_FETCH.
_NO_FETCH_VARIABLES = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
# For each section whose subsections define programs: the keys that disable one subsection.
_SUBSECTION_OVERRIDES = {
    "hook": {"enabled": "false"},
    "filter": {"clean": "", "smudge": "", "process": "", "required": "false"},
    "merge": {"driver": "false"},
    "diff": {"command": "true", "textconv": "cat"},
}
_PROGRAM_KEY = re.compile(
    r"(hook|filter|merge|diff)\.(.*)\.(?:command|event|clean|smudge|process|required|driver|textconv)",
    re.DOTALL,
)


def add_config(environment: Mapping[str, str], settings: Mapping[str, str]) -> dict[str, str]:
    """Returns `environment` with `settings` added. Unlike `git -c`, this accepts a key that contains `=`."""
    first_index = int(environment.get("GIT_CONFIG_COUNT") or 0)
    added = {"GIT_CONFIG_COUNT": str(first_index + len(settings))}
    for index, (key, value) in enumerate(settings.items(), first_index):
        added |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return {**environment, **added}


def disable_fixed_programs(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns `environment` with the overrides whose keys are the same in every repository.

    They suffice for a git command that writes no ref or index, and reads no working file's content.
    """
    return add_config({**environment, **_NO_FETCH_VARIABLES}, _FIXED_OVERRIDES)


def disable_all_programs(
    environment: Mapping[str, str], directory: Path | str, timeout: float
) -> dict[str, str]:
    """Like `disable_fixed_programs`, plus each hook, filter and driver that is configured for `directory`.

    Blocks, and raises what `subprocess.run` raises. An unreadable configuration adds no override, because
    every other git command fails on it too.
    """
    # GIT_CONFIG would make `git config` alone read a different file.
    environment = {name: value for name, value in environment.items() if name != "GIT_CONFIG"}
    listing = subprocess.run(
        ["git", "config", "--list", "--includes", "--name-only", "-z"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        cwd=directory,
        env=environment,
        timeout=timeout,
    )
    # Matched here: git's own regular expressions skip a name that is invalid in the locale's encoding.
    matches = filter(None, map(_PROGRAM_KEY.fullmatch, os.fsdecode(listing.stdout).split("\0")))
    overrides = {
        f"{match[1]}.{match[2]}.{key}": value
        for match in matches
        for key, value in _SUBSECTION_OVERRIDES[match[1]].items()
    }
    return add_config(disable_fixed_programs(environment), overrides)
