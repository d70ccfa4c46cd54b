"""The working files and repositories that a git command removes or overwrites."""

import codecs
import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from interlock_common.shell.matching import CommandPattern
from interlock_common.workspace.repository import find_repository
from interlock_executors.terminal.analysis.options import OptionParser
from interlock_executors.terminal.analysis.path_access import UnverifiableCommandError
from interlock_executors.terminal.losses.collector import LossCollector, UnresolvedError
from interlock_executors.terminal.losses.file_programs import record_move
from interlock_executors.terminal.losses.invocation import UNKNOWN, UNKNOWN_NAME, Invocation

_VALUED_GLOBAL_OPTIONS = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env")
_REDIRECTING_OPTION = re.compile(
    r"--(git-dir|work-tree|config-env|icase-pathspecs)|core\.(worktree|excludes)"
)
_CLEAN_OPTIONS = OptionParser("-dfinqxX -e= --force --interactive --dry-run --quiet --exclude=")
_INDEX_ENTRY = re.compile(r"([^\0]*)\0  ctime: .*\n  mtime: (\d+):(\d+)\n.*\n.*\n  size: (\d+).*\n")
_REF_REMOVALS = [
    CommandPattern(f"git {words}")
    for words in ("branch -D", "stash drop", "stash clear", "reset --hard", "tag -d", "update-ref -d")
]
_WORKTREE_REMOVALS = [
    CommandPattern(f"git {words}")
    for words in (
        *("worktree remove", "worktree move", "submodule deinit"),
        *("submodule update -f", "submodule update --force"),
    )
]


def split_subcommand(call: Invocation) -> Invocation:
    """Returns the subcommand of the git command `call`. Its directory is UNKNOWN if options redirect it."""
    words, directory = list(call.arguments), call.directory
    is_redirected = not call.variables.keys().isdisjoint(("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"))
    while words and words[0].startswith("-"):
        option = words.pop(0)
        value = words.pop(0) if option in _VALUED_GLOBAL_OPTIONS and words else ""
        directory = os.path.join(directory, value) if option == "-C" else directory
        is_redirected |= bool(_REDIRECTING_OPTION.match(value.lower() if option == "-c" else option))
    return Invocation("".join(words[:1]), words[1:], UNKNOWN if is_redirected else directory)


def query_git(collector: LossCollector, directory: str, *arguments: str) -> str:
    """Returns the output of a git command that changes nothing."""
    if any(UNKNOWN in word or UNKNOWN_NAME in word for word in (directory, *arguments)):
        raise UnresolvedError
    return collector.analyzer.run_query(directory, "git", "-c", "core.quotePath=true", *arguments)


def record_git(call: Invocation, collector: LossCollector) -> None:
    """Records what the git command `call` can destroy."""
    subcommand = split_subcommand(call)
    words = ["git", subcommand.program, *subcommand.arguments]
    if any(pattern.matches_loosely(words) for pattern in _WORKTREE_REMOVALS):
        _record_worktree_removal(subcommand, collector)
    removes_refs = any(pattern.matches_loosely(words) for pattern in _REF_REMOVALS)
    handler = _HANDLERS.get(subcommand.program)
    if not (handler or removes_refs):
        return
    directory = collector.resolve_path(subcommand.directory, follow=True)
    repository = find_repository(Path(directory))
    if repository is None or not os.path.isdir(directory):  # An earlier command of the line may create it.
        collector.record_write(directory, recursive=True)
        return
    if removes_refs and repository != find_repository(Path(collector.coverage.root)):
        collector.record_write(str(repository.worktree / ".git"))
    if handler:
        handler(replace(subcommand, directory=directory), collector)


def _record_worktree_removal(call: Invocation, collector: LossCollector) -> None:
    if not collector.coverage.is_traced:
        collector.losses.external_resources.add("the state of a linked worktree or submodule")
        return
    for name in call.parse_arguments().operands[1:] or ["."]:
        if not os.path.lexists(path := call.get_path(name)):  # git also accepts the end of a worktree's path.
            raise UnresolvedError
        collector.record_removal(path)


def _record_clean(call: Invocation, collector: LossCollector) -> None:
    """Asks git for a dry run, since it can remove more than its pathspec names."""
    arguments = _CLEAN_OPTIONS.parse_arguments(call.arguments)
    if arguments.has_option("-n --dry-run"):
        return
    options = arguments.format_options("-d -f -x -X -e --force --exclude")
    if collector.changes_ignore_rules:
        options = ["-x", *(option for option in options if option != "-X")]
    if collector.untracks_files:
        _record_tracked(call, arguments.operands, collector)
    listing = query_git(collector, call.directory, "clean", "--dry-run", *options, "--", *arguments.operands)
    for name in re.findall(r"^Would remove (.*)$", listing, re.MULTILINE):
        if name.startswith('"'):
            name = os.fsdecode(codecs.decode(name[1:-1], "unicode_escape").encode("latin-1"))
        collector.record_removal(call.get_path(name.rstrip("/")))


def _record_remove(call: Invocation, collector: LossCollector) -> None:
    arguments = call.parse_arguments()
    if arguments.has_option("--cached"):
        collector.untracks_files = True
    elif not arguments.has_option("-n --dry-run"):
        _record_tracked(
            call, [":/"] if arguments.has_option("--pathspec-from-file") else arguments.operands, collector
        )


def _record_reset(call: Invocation, collector: LossCollector) -> None:
    arguments = call.parse_arguments()
    if arguments.has_option("--hard --merge --keep"):
        _record_checkout_of(call, [*arguments.operands, "HEAD"][0], [":/"], collector)
    else:
        collector.untracks_files = True


def _record_restore(call: Invocation, collector: LossCollector) -> None:
    arguments = call.parse_arguments("-s --source")
    if arguments.has_option("-W --worktree") or not arguments.has_option("-S --staged"):
        revision = [*arguments.get_values("-s --source"), "HEAD"][0]
        _record_checkout_of(call, revision, arguments.operands or [":/"], collector)


def _record_checkout(call: Invocation, collector: LossCollector) -> None:
    arguments = call.parse_arguments("-b -B -c -C --orphan --create --force-create")
    revision, pathspecs = "HEAD", arguments.operands
    if pathspecs and (call.program == "switch" or _is_revision(call, pathspecs[0], collector)):
        revision, *pathspecs = pathspecs
    if any(UNKNOWN in pathspec for pathspec in pathspecs):
        revision, pathspecs = UNKNOWN, [":/"]
    if pathspecs or arguments.has_option("-f --force --discard-changes --pathspec-from-file"):
        _record_checkout_of(call, revision, pathspecs or [":/"], collector)
    elif revision != "HEAD":
        with suppress(
            UnverifiableCommandError, UnresolvedError
        ):  # Without force, git keeps uncommitted changes.
            _record_differences(call, revision, [":/"], collector)


def _record_index_checkout(call: Invocation, collector: LossCollector) -> None:
    """For `read-tree` and `checkout-index`, which write working files only with these options."""
    if call.parse_arguments().has_option("-u -f --force"):
        _record_checkout_of(call, UNKNOWN, [":/"], collector)


def _record_stash(call: Invocation, collector: LossCollector) -> None:
    arguments = call.parse_arguments("-m --message")
    subcommand = "".join(word for word in call.arguments[:1] if not word.startswith("-"))
    if subcommand not in ("", "push", "save"):
        return
    pathspecs = [] if subcommand == "save" else arguments.operands[bool(subcommand) :]
    _record_checkout_of(call, "HEAD", pathspecs or [":/"], collector)
    if arguments.has_option("-u --include-untracked -a --all"):
        options = "-fdx" if arguments.has_option("-a --all") else "-fd"
        _record_clean(replace(call, arguments=[options, "--", *(pathspecs or [":/"])]), collector)


def _record_sparse_checkout(call: Invocation, collector: LossCollector) -> None:
    """Git deletes the ignored files of each tracked directory that leaves the sparse checkout."""
    if call.parse_arguments().operands[:1] in (["set"], ["init"], ["reapply"], ["clean"]):
        listing = query_git(collector, call.directory, "ls-files", "-z", "--", ":/")
        for directory in {os.path.dirname(name) for name in listing.split("\0")}:
            if set(directory.split("/")) - {"", ".."}:
                collector.record_removal(call.get_path(directory))


def _is_revision(call: Invocation, name: str, collector: LossCollector) -> bool:
    if UNKNOWN in name or list(call.arguments[:2]) == ["--", name]:
        return False
    if name.startswith("-"):
        return True
    return bool(query_git(collector, call.directory, "rev-parse", "--quiet", "--verify", f"{name}^{{tree}}"))


def _record_checkout_of(
    call: Invocation, revision: str, pathspecs: list[str], collector: LossCollector
) -> None:
    """Records the files in `pathspecs` that differ from the index or from `revision`."""
    listing = query_git(collector, call.directory, "ls-files", "-z", "--debug", "--", *pathspecs)
    recursive = "--recurse-submodules" in call.arguments
    for name, seconds, nanoseconds, size in _INDEX_ENTRY.findall(listing):
        with suppress(OSError):
            status = os.lstat(path := call.get_path(name))
            if (status.st_mtime_ns, status.st_size) != (int(seconds) * 10**9 + int(nanoseconds), int(size)):
                is_submodule = os.path.lexists(f"{path}/.git")
                collector.record_removal(path, recursive=recursive or not is_submodule)
    try:
        _record_differences(call, revision, pathspecs, collector)
    except (
        UnverifiableCommandError,
        UnresolvedError,
    ):  # An earlier command of the line may create or fetch the revision.
        _record_tracked(call, pathspecs, collector)


def _record_differences(
    call: Invocation, revision: str, pathspecs: list[str], collector: LossCollector
) -> None:
    revision = "@{-1}" if revision == "-" else revision
    query = ("diff-index", "--cached", "--name-only", "-z", "--end-of-options", revision, "--", *pathspecs)
    names = query_git(collector, call.directory, *query).split("\0")[:-1]
    if repository := find_repository(Path(call.directory)):
        for path in (repository.worktree / name for name in names):
            collector.record_removal(str(path), recursive=not os.path.lexists(path / ".git"))


def _record_tracked(call: Invocation, pathspecs: list[str], collector: LossCollector) -> None:
    for name in query_git(collector, call.directory, "ls-files", "-z", "--", *pathspecs).split("\0")[:-1]:
        collector.record_removal(call.get_path(name))


_HANDLERS = {
    "checkout": _record_checkout,
    "checkout-index": _record_index_checkout,
    "clean": _record_clean,
    "mv": record_move,
    "read-tree": _record_index_checkout,
    "reset": _record_reset,
    "restore": _record_restore,
    "rm": _record_remove,
    "sparse-checkout": _record_sparse_checkout,
    "stash": _record_stash,
    "switch": _record_checkout,
}
