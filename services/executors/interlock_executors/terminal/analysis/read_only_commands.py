"""The allowlist of read-only programs, with a function for each that records what it reads.

Each function raises UnverifiableCommandError for arguments that it does not support.
"""

import os
import re
from collections.abc import Callable
from fnmatch import fnmatchcase

from interlock_executors.terminal.analysis.options import Arguments, OptionParser, require_literal
from interlock_executors.terminal.analysis.path_access import PathAccessAnalyzer, UnverifiableCommandError
from interlock_executors.terminal.analysis.read_only_git import record_git_reads

ReadRecorder = Callable[[PathAccessAnalyzer, str, list[str]], None]

_SEARCH_OPTIONS = (
    "-cFHiIlnoPqsvwx -ABCem= --after-context= --before-context= --context= --count --files-with-matches"
    " --files-without-match --fixed-strings --ignore-case --invert-match --line-number --max-count="
    " --no-filename --only-matching --quiet --regexp= --with-filename --word-regexp"
)
_GREP_PARSER = OptionParser(
    f"{_SEARCH_OPTIONS} -aEGhLr --color? --exclude= --exclude-dir= --extended-regexp --include= --recursive"
)
_RG_FILTERS = "-u -gtT= --glob= --hidden --iglob= --max-depth= --no-ignore --type= --type-not="
_RG_PARSER = OptionParser(
    f"{_SEARCH_OPTIONS} -NSU -M= --color= --column --files --heading --json --max-columns= --multiline"
    f" --no-heading --smart-case --sort= {_RG_FILTERS}"
)
_SED_PARSER = OptionParser("-nE --quiet")
_SED_PRINT_SCRIPT = re.compile(
    r"(?:(?:\d+|\$|/[\w ^.*:(-]+/)(?:,(?:\+?\d+|\$|/[\w ^$.*:(-]+/))?p(?:; ?|\Z))+"
)
_UNIQ_PARSER = OptionParser("-cdiu --count")
_DIFF_PARSER = OptionParser("-abBciqsuwy -U= --brief --color? --unified?")
_FIND_SWITCHES = {"!", "(", ")", "-a", "-and", "-empty", "-not", "-o", "-or", "-print", "-print0", "-prune"}
_FIND_TESTS = {
    *("-iname", "-ipath", "-maxdepth", "-mindepth", "-mmin", "-mtime", "-name", "-path", "-regex"),
    *("-size", "-type"),
}


def _record_nothing(_analyzer: PathAccessAnalyzer, _directory: str, _words: list[str]) -> None:
    """For builtins that only print their arguments."""


def _make_stat_recorder(spec: str) -> ReadRecorder:
    options = OptionParser(spec)

    def record_operands(analyzer: PathAccessAnalyzer, directory: str, words: list[str]) -> None:
        for name in options.parse_arguments(words).operands:
            analyzer.record_stat(directory, name)

    return record_operands


def _make_read_recorder(spec: str) -> ReadRecorder:
    options = OptionParser(spec)

    def record_operands(analyzer: PathAccessAnalyzer, directory: str, words: list[str]) -> None:
        _record_reads(analyzer, directory, options.parse_arguments(words).operands)

    return record_operands


def _record_reads(analyzer: PathAccessAnalyzer, directory: str, names: list[str]) -> list[str]:
    return [analyzer.record_read(directory, name) for name in names if name != "/dev/null"]


def _record_tr(_analyzer: PathAccessAnalyzer, _directory: str, words: list[str]) -> None:
    OptionParser("-cds").parse_arguments(words)


def _record_uniq(analyzer: PathAccessAnalyzer, directory: str, words: list[str]) -> None:
    names = _UNIQ_PARSER.parse_arguments(words).operands
    if names and names != words[-1:]:  # uniq treats a second operand as its output file.
        raise UnverifiableCommandError
    _record_reads(analyzer, directory, names)


def _record_diff(analyzer: PathAccessAnalyzer, directory: str, words: list[str]) -> None:
    if any(
        map(os.path.isdir, _record_reads(analyzer, directory, _DIFF_PARSER.parse_arguments(words).operands))
    ):
        raise UnverifiableCommandError  # diff follows symlinks inside a directory.


def _record_sed(analyzer: PathAccessAnalyzer, directory: str, words: list[str]) -> None:
    script, *names = _SED_PARSER.parse_arguments(words).operands or [""]
    if not _SED_PRINT_SCRIPT.fullmatch(require_literal(script)):
        raise UnverifiableCommandError
    _record_reads(analyzer, directory, names)


def _record_find(analyzer: PathAccessAnalyzer, directory: str, words: list[str]) -> None:
    remaining, in_expression = iter(words), False
    for word in remaining:
        if word in _FIND_SWITCHES or word in _FIND_TESTS:
            in_expression = True
            if require_literal(word) in _FIND_TESTS:
                require_literal(next(remaining, None))
        elif in_expression or word.startswith("-"):
            raise UnverifiableCommandError
        else:
            analyzer.record_stat(directory, word)


def _get_search_paths(arguments: Arguments) -> list[str]:
    if arguments.has_option("-e --regexp --files"):
        return arguments.operands
    require_literal(next(iter(arguments.operands), None))
    return arguments.operands[1:]


def _record_grep(analyzer: PathAccessAnalyzer, directory: str, words: list[str]) -> None:
    arguments = _GREP_PARSER.parse_arguments(words)
    names = _get_search_paths(arguments)
    if not arguments.has_option("-r --recursive"):
        _record_reads(analyzer, directory, names)
        return
    included, excluded, pruned = map(arguments.get_values, ("--include", "--exclude", "--exclude-dir"))
    # If grep could interpret the filters differently from fnmatch, record every file.
    if (included and excluded) or re.search(r"[][\\/?]", "".join(included + excluded + pruned)):
        included = excluded = pruned = []

    def should_skip(entry: os.DirEntry[str]) -> bool:
        if any(fnmatchcase(entry.name, glob) for glob in (pruned if entry.is_dir() else excluded)):
            return True
        return not entry.is_dir() and not any(fnmatchcase(entry.name, glob) for glob in included or "*")

    for path in _record_reads(analyzer, directory, names or ["."]):
        analyzer.record_tree_read(path, should_skip)


def _record_rg(analyzer: PathAccessAnalyzer, directory: str, words: list[str]) -> None:
    arguments = _RG_PARSER.parse_arguments(words)
    names = _get_search_paths(arguments)
    if "-" in names:
        raise UnverifiableCommandError
    for name in names:
        (analyzer.record_stat if arguments.has_option("--files") else analyzer.record_read)(directory, name)
    if not arguments.has_option("--files"):
        # Only rg can tell which files its ignore rules and filters select.
        filters = arguments.format_options(OptionParser(_RG_FILTERS).names)
        searched_files = analyzer.run_query(
            directory, "rg", "--files", "--null", *filters, "--", *names
        ).split("\0")[:-1]
        parents = {
            parent: analyzer.resolve_path(directory, parent)
            for parent in set(map(os.path.dirname, searched_files))
        }
        analyzer.record_search_reads(
            os.path.join(parents[parent], name) for parent, name in map(os.path.split, searched_files)
        )


BUILTINS: dict[str, ReadRecorder] = dict.fromkeys(("echo", "false", "pwd", "true"), _record_nothing)
PROGRAMS: dict[str, ReadRecorder] = {
    "cat": _make_read_recorder("-AbeEnstTv --number"),
    "cut": _make_read_recorder("-s -bcdf="),
    "diff": _record_diff,
    "du": _make_stat_recorder("-achkms -d= --max-depth="),
    "find": _record_find,
    "git": record_git_reads,
    "grep": _record_grep,
    "head": _make_read_recorder("-#qv -cn= --bytes= --lines="),
    "ls": _make_stat_recorder("-1AacdFGghilnopRrSstu --all --color? --group-directories-first"),
    "nl": _make_read_recorder("-bw="),
    "rg": _record_rg,
    "sed": _record_sed,
    "sort": _make_read_recorder("-bdfghMnrsuV -kt= --numeric-sort --reverse --unique"),
    "stat": _make_stat_recorder("-c= --format="),
    "tail": _make_read_recorder("-#qv -cn= --bytes= --lines="),
    "tr": _record_tr,
    "uniq": _record_uniq,
    "wc": _make_read_recorder("-cLlmw --bytes --lines --words"),
}
