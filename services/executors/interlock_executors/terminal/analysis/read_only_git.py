"""The allowlist of read-only git commands. Queries git for the files whose content they would print."""

import os
import re
from functools import partial
from pathlib import Path

from interlock_common.workspace.repository import find_repository
from interlock_executors.terminal.analysis.options import Arguments, OptionParser, require_literal
from interlock_executors.terminal.analysis.path_access import (
    GlobMatch,
    PathAccessAnalyzer,
    UnverifiableCommandError,
)

_SUMMARY_OPTIONS = "--name-only --name-status --no-patch --numstat --shortstat --stat -s"
_PATCH_OPTIONS = "-p -u -U --patch --unified --word-diff --check"
_FORMAT_OPTIONS = (
    "-psuw -U? --check --color? --name-only --name-status --no-color --no-ext-diff --no-patch --numstat"
    " --patch --shortstat --stat? --unified? --word-diff?"
)
_COMMIT_FILTER_OPTIONS = (
    "-#i -n= --after= --all --author= --before= --first-parent --grep= --max-count= --merges --no-merges"
    " --reverse --since= --until="
)
_LOG_OPTIONS = (
    f"{_FORMAT_OPTIONS} {_COMMIT_FILTER_OPTIONS} --abbrev-commit --date= --decorate? --format? --graph"
    " --oneline --pretty?"
)
_SELECTION_OPTIONS = f"{OptionParser(_COMMIT_FILTER_OPTIONS).names} --cached --staged"
_PARSERS = {
    "blame": OptionParser("-sw -L="),
    "branch": OptionParser("-arv --all --list --remotes --show-current"),
    "diff": OptionParser(f"{_FORMAT_OPTIONS} --cached --exit-code --quiet --staged"),
    "log": OptionParser(_LOG_OPTIONS),
    "ls-files": OptionParser("-cdmo --cached --exclude-standard --modified --others"),
    "rev-parse": OptionParser("--abbrev-ref --is-inside-work-tree --short? --show-toplevel --verify"),
    "show": OptionParser(_LOG_OPTIONS),
    "stash list": OptionParser(""),
    "status": OptionParser("-bs -u? --branch --ignored --porcelain? --short --untracked-files?"),
    "tag": OptionParser("-l --list"),
}
# Repository settings that make a read-only command run a program or read another directory.
_UNSAFE_CONFIG_KEY = re.compile(
    r"core\.(fsmonitor|worktree)|diff\.(external|submodule|.*\.(command|textconv))|filter\.(?!lfs\.).*"
    r"|gpg\.(.*\.)?program|include(if\..*)?\.path|log\.follow|hook\..*\.(command|event)"
)


def record_git_reads(analyzer: PathAccessAnalyzer, directory: str, words: list[str]) -> None:
    """Records the reads of git with the arguments `words`. Raises if it may not be read-only."""
    while words[:1] in (["--no-pager"], ["-C"]):
        if require_literal(words[0]) == "-C":
            directory, words = (
                analyzer.record_stat(directory, require_literal(next(iter(words[1:]), None))),
                words[1:],
            )
        words = words[1:]
    length = 2 if words[:1] == ["stash"] else 1
    command, words = " ".join(map(require_literal, words[:length])), words[length:]
    if command not in _PARSERS:
        raise UnverifiableCommandError
    separator_index = words.index("--") if "--" in words else len(words)
    arguments, paths = _PARSERS[command].parse_arguments(words[:separator_index]), words[separator_index:]
    names = arguments.operands + paths[1:]
    if names and command in ("branch", "tag", "stash list") and not arguments.has_option("-l --list"):
        raise UnverifiableCommandError
    if any(isinstance(word, GlobMatch) and word.startswith("-") for word in paths):
        raise UnverifiableCommandError
    worktree = _get_trusted_worktree(analyzer, directory)
    for name in names:
        # Given a path outside the worktree, `git diff` compares any two files.
        if not Path(analyzer.record_stat(directory, name)).is_relative_to(worktree) or ".." in name.split(
            "/"
        ):
            raise UnverifiableCommandError
        if command == "blame":
            analyzer.record_read(directory, name)
    if command in ("diff", "log", "show"):
        printed = _list_printed_files(analyzer, directory, command, arguments, paths)
        analyzer.record_search_reads(os.path.join(worktree, name) for name in printed)


def _get_trusted_worktree(analyzer: PathAccessAnalyzer, directory: str) -> Path:
    repository = find_repository(Path(directory))
    if not repository or not analyzer.is_in_workspace(str(repository.worktree)):
        raise UnverifiableCommandError
    for ancestor in (Path(directory), *Path(directory).parents):
        if ancestor == repository.worktree:
            break
        # Ordinary files can form a bare repository with its own config.
        if os.path.lexists(ancestor / "HEAD"):
            raise UnverifiableCommandError
    query_config = partial(analyzer.run_query, directory, "git", override_git_config=False)
    settings = query_config("config", "--list", "--name-only", "--show-scope").splitlines()
    for scope, _, name in (line.partition("\t") for line in settings):
        if scope in ("local", "worktree") and _UNSAFE_CONFIG_KEY.fullmatch(name):
            raise UnverifiableCommandError
    hook = query_config("rev-parse", "--git-path", "hooks/post-index-change").rstrip("\n")
    if os.path.lexists(os.path.join(directory, hook)):  # `git status` runs it.
        raise UnverifiableCommandError
    return repository.worktree


def _list_printed_files(
    analyzer: PathAccessAnalyzer, directory: str, command: str, arguments: Arguments, paths: list[str]
) -> list[str]:
    """Returns the files whose content `command` would print, relative to the worktree."""
    operands = arguments.operands
    if any(":" in operand for operand in operands):
        path_matches = [re.fullmatch(r"[\w/~^.-]*:(?!\.\.?/|/|\d:)(.+)", operand) for operand in operands]
        if command != "show" or not all(path_matches):
            raise UnverifiableCommandError
        return [os.path.normpath(match[1]) for match in path_matches if match]
    revisions = [
        revision for operand in operands for revision in re.split(r"\.{2,3}", operand.lstrip("^")) if revision
    ]
    if revisions:  # A blob or tree named by its hash has no path for the policy to evaluate.
        batch_input = "".join(f"{revision}^{{}}\n" for revision in revisions)
        object_types = analyzer.run_query(
            directory, "git", "cat-file", "--batch-check=%(objecttype)", stdin=batch_input
        )
        if not all(kind == "commit" or kind.endswith(" missing") for kind in object_types.splitlines()):
            raise UnverifiableCommandError
    if not arguments.has_option(_PATCH_OPTIONS) and (
        command == "log" or arguments.has_option(_SUMMARY_OPTIONS)
    ):
        return []
    listing_options = [
        "--name-only",
        "-z",
        "--no-renames",
        "--no-relative",
        *["--format="] * (command != "diff"),
    ]
    listing_options.append("--ignore-submodules=dirty")  # Otherwise git runs a submodule's filters.
    git = "git", "-c", "diff.autoRefreshIndex=false", command
    output = analyzer.run_query(
        directory, *git, *listing_options, *arguments.format_options(_SELECTION_OPTIONS), *operands, *paths
    )
    return [name for name in output.split("\0") if name]
