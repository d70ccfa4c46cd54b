"""Predicts the output of the programs that commonly supply paths to a destructive one."""

import os
import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from interlock_common.shell.parser import check_deadline
from interlock_common.workspace.repository import find_repository
from interlock_executors.terminal.analysis.options import OptionParser
from interlock_executors.terminal.analysis.path_access import UnverifiableCommandError
from interlock_executors.terminal.losses.collector import LossCollector, UnresolvedError
from interlock_executors.terminal.losses.coverage import is_within
from interlock_executors.terminal.losses.find_program import PRINT_ACTIONS, FindCommand, FindTerm
from interlock_executors.terminal.losses.git_program import query_git, split_subcommand
from interlock_executors.terminal.losses.invocation import UNKNOWN, UNKNOWN_NAME, Invocation

_NEW_NAME = "\U0010ff02"  # Stands for the random part of a name that mktemp creates.
_LS_FILES_OPTIONS = OptionParser("-coiz --cached --others --ignored --exclude-standard --directory")
_SEARCH_OPTIONS = OptionParser(
    "-EFGPHIiLlnrsSvwxzZ0 -e= -g= -t= --glob= --type= --include= --exclude= --exclude-dir= --null --files "
    "--files-with-matches --recursive --fixed-strings --ignore-case"
)


def predict_output(call: Invocation, collector: LossCollector) -> str:
    """Returns what `call` prints, as an `Output` does. No file's content is read."""
    try:
        return _PREDICTORS[call.program](call, collector) if call.program in _PREDICTORS else UNKNOWN
    except (UnresolvedError, UnverifiableCommandError, OSError):
        return UNKNOWN


def _join_superset(lines: Iterable[str]) -> str:
    return "".join(f"{UNKNOWN if chr(10) in line else line}\n" for line in lines) or "\n"


def _require_local(call: Invocation, names: Iterable[str], collector: LossCollector) -> None:
    """A search of other directories could take any time."""
    for path in (collector.resolve_path(call.get_path(name), follow=True) for name in names):
        if not (is_within(path, collector.coverage.root) or collector.coverage.is_temporary(path)):
            raise UnresolvedError


def _predict_echo(call: Invocation, _collector: LossCollector) -> str:
    text = " ".join(word for word in call.arguments if not re.fullmatch("-[neE]+", word))
    return f"{text}\n{UNKNOWN}" if "\\" in text else text


def _predict_printf(call: Invocation, _collector: LossCollector) -> str:
    template, *values = call.arguments or [""]
    if re.fullmatch(r"%s\\[n0]", template):
        return "\n".join(values)
    text = re.sub(r"\\[n0]", "\n", " ".join(call.arguments))
    return f"{text}\n{UNKNOWN}" if re.search(r"[%\\]", text) else text.rstrip("\n")


def _predict_filter(call: Invocation, _collector: LossCollector) -> str:
    arguments = call.parse_arguments("-n -k" if call.program != "sort" else "-k")
    if (
        arguments.operands
        or arguments.has_option("-c --bytes --count")
        or (call.program == "cat" and call.arguments)
    ):
        return UNKNOWN
    return call.stdin() if call.program == "cat" else f"{call.stdin()}\n"


def _predict_search(call: Invocation, collector: LossCollector) -> str:
    arguments = _SEARCH_OPTIONS.parse_arguments(call.arguments)
    names = arguments.operands[0 if arguments.has_option("-e --files") else 1 :]
    if not arguments.has_option("-l -L --files-with-matches --files"):
        return UNKNOWN if names or arguments.has_option("-n -H -r --recursive") else f"{call.stdin()}\n"
    _require_local(call, names or ["."], collector)
    included = arguments.get_values("--include") or ["*"]
    excluded = [*arguments.get_values("--exclude-dir"), *([".git"] if call.program == "rg" else [])]
    paths = [name for name in names if not os.path.isdir(call.get_path(name))]
    for name in names or ["."]:
        for directory, subdirectories, files in os.walk(search_root := call.get_path(name)):
            check_deadline(collector.analyzer.deadline)
            subdirectories[:] = [child for child in subdirectories if not _matches_any(child, excluded)]
            prefix = name + directory[len(search_root) :]
            paths += (os.path.join(prefix, file) for file in files if _matches_any(file, included))
    return _join_superset(paths)


def _matches_any(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _predict_ls(call: Invocation, _collector: LossCollector) -> str:
    arguments = OptionParser("-1aAdrtS").parse_arguments(call.arguments)
    names = []
    for name in arguments.operands or ["."]:
        if UNKNOWN in (path := call.get_path(name)):
            return UNKNOWN
        if arguments.has_option("-d") or not os.path.isdir(path):
            names.append(name)
        else:
            names += (child for child in os.listdir(path) if arguments.has_option("-a -A") or child[0] != ".")
    return _join_superset(names)


def _predict_find(call: Invocation, collector: LossCollector) -> str:
    command = FindCommand(call)
    _require_local(call, command.start_paths, collector)
    if any(term.name.startswith(("-exec", "-ok", "-printf", "-ls")) for term in command.terms):
        return UNKNOWN
    actions: list[FindTerm | None] = [term for term in command.terms if term.name in PRINT_ACTIONS]
    return _join_superset(
        path for action in actions or [None] for path in command.list_matches(action, collector)
    )


def _predict_git(call: Invocation, collector: LossCollector) -> str:
    call = split_subcommand(call)
    if (call.program, *call.arguments) == ("rev-parse", "--show-toplevel"):
        repository = find_repository(Path(collector.resolve_path(call.directory, follow=True)))
        return str(repository.worktree) if repository else UNKNOWN
    if call.program == "ls-files":
        _LS_FILES_OPTIONS.parse_arguments(call.arguments)
        listing = query_git(collector, call.directory, "ls-files", "-z", *call.arguments)
    elif call.program == "grep" and _SEARCH_OPTIONS.parse_arguments(call.arguments).has_option(
        "-l --files-with-matches"
    ):
        listing = query_git(collector, call.directory, "ls-files", "-z")
    else:
        return UNKNOWN
    return _join_superset(listing.split("\0")[:-1])


def _predict_mktemp(call: Invocation, _collector: LossCollector) -> str:
    arguments = call.parse_arguments("-p --suffix")
    directories = [directory for directory in arguments.get_values("-p --tmpdir") if directory]
    is_relative = arguments.operands and not arguments.has_option("-t --tmpdir")
    directory = directories[-1] if directories else "" if is_relative else "/tmp"
    return os.path.join(directory, "".join(arguments.operands[:1]) + _NEW_NAME)


def _predict_date(call: Invocation, _collector: LossCollector) -> str:
    is_name = any(re.fullmatch(r"\+(%[YymdHMSsNFT]|[\w.:-])+", word) for word in call.arguments)
    return UNKNOWN_NAME if is_name else UNKNOWN


def _predict_path(call: Invocation, collector: LossCollector) -> str:
    name, *suffixes = call.parse_arguments().operands or [UNKNOWN]
    if UNKNOWN in name or any(word.startswith("-") and word not in ("-f", "--") for word in call.arguments):
        return UNKNOWN
    if call.program == "basename":
        return os.path.basename(name.rstrip("/")).removesuffix("".join(suffixes))
    if suffixes:
        return UNKNOWN
    if call.program == "dirname":
        return os.path.dirname(name.rstrip("/") or "/") or "."
    return collector.resolve_path(call.get_path(name), follow=True)


_PREDICTORS: dict[str, Callable[[Invocation, LossCollector], str]] = {
    **dict.fromkeys(("cat", "head", "tail", "sort", "uniq"), _predict_filter),
    **dict.fromkeys(("grep", "egrep", "rg"), _predict_search),
    **dict.fromkeys(("basename", "dirname", "realpath"), _predict_path),
    "date": _predict_date,
    "echo": _predict_echo,
    "find": _predict_find,
    "git": _predict_git,
    "ls": _predict_ls,
    "mktemp": _predict_mktemp,
    "printf": _predict_printf,
    "seq": lambda call, _collector: UNKNOWN_NAME if "".join(call.arguments).isdecimal() else UNKNOWN,
    "pwd": lambda call, _collector: call.directory,
}
