"""Derives a grant's scope from an action, and tests whether a scope covers another action."""

import posixpath
import re
from collections.abc import Sequence

from interlock.errors import Reason, RequestError
from interlock.v1.action_pb2 import DECISION_ALLOW, DECISION_ASK, EFFECT_READ
from interlock.v1.command_pb2 import ParsedCommand
from interlock.v1.executor_pb2 import Facts
from interlock.v1.policy_pb2 import GrantedCommand, Likeness
from interlock_common.shell.wrappers import SHELLS, find_wrapped_command, get_program_name
from interlock_guarded_action.policy.evaluator import PolicyResult

_EDIT_KINDS = ["edit", "mkdir", "patch", "write"]
_UNGRANTABLE_PROGRAM = re.compile(
    r"rm|rmdir|shred|unlink|dd|sudo|doas|su|env|xargs|eval|exec|source|\.|trap|watch|ssh|find"
)
_INTERPRETER = re.compile(r"(python|pypy|node|ruby|perl|php|lua|tsx|ts-node|rscript|[gm]?awk)[\d.]*")
# Any arguments may follow these prefixes. A grant for any other command matches its exact words.
_GRANTABLE_PREFIX = re.compile(
    r"(pytest|unittest|tox|nox|mypy|pyright|ruff( check| format)?|black|isort|flake8|pylint|mkdir|touch"
    r"|tsc|eslint|prettier|jest|vitest|mocha|rspec|rubocop|gofmt|golangci-lint|ctest|phpunit|shellcheck"
    r"|(npm|pnpm|yarn|bun) (test|lint|build|run \w[\w:.-]*)|(make|just|rake|gradlew?|mvnw?) \w[\w:.-]*"
    r"|(cargo|go|dotnet|swift|deno|mix) (build|check|clippy|fmt|lint|test|vet)|git (add|commit))(?= |$)"
)


def derive_grant_scope(family: str, facts: Facts, results: Sequence[PolicyResult]) -> Likeness:
    """Returns the narrowest useful scope that allows an action with `facts` and the policy `results`.

    Raises INVALID_REQUEST if no grant may cover the action.
    """
    blocking_results = [result for result in results if result.decision != DECISION_ALLOW]
    if not blocking_results:
        raise _make_ungrantable_error("The policy already allows it.")
    for result in blocking_results:
        if result.ignores_grants or result.decision != DECISION_ASK:
            raise _make_ungrantable_error(result.reason)
    scope = Likeness(
        family=family, lifts=sorted({name for result in blocking_results for name in result.ask_rule_names})
    )
    parts = [result.part for result in blocking_results if result.part]
    for command in (command for part in parts for command in part.commands):
        if not command.plain:
            raise _make_ungrantable_error("The line has more than plain commands.")
        if command.read_only:
            scope.read_only = True
        elif (granted := _derive_granted_command(list(command.words))) not in scope.commands:
            scope.commands.append(granted)
    if not (scope.read_only or scope.commands):
        if facts.reverses or not _is_recoverable(family, facts):
            raise _make_ungrantable_error("It is an undo, or can't be undone.")
        editing = family == "file" and set(facts.kinds) <= set(_EDIT_KINDS)
        scope.kinds.extend(_EDIT_KINDS if editing else facts.kinds)
        if family == "file":
            scope.directory = _get_common_directory({part.path for part in parts if part.path})
    return scope


def is_in_scope(scope: Likeness, family: str, facts: Facts, result: PolicyResult) -> bool:
    """Returns whether `scope` covers the part of an action for which `result` is ASK."""
    part = result.part
    if (
        not part
        or result.ignores_grants
        or family != scope.family
        or set(result.ask_rule_names) - set(scope.lifts)
    ):
        return False
    if part.commands:
        return _matches_command(scope, part.commands[0])
    return (
        set(facts.kinds) <= set(scope.kinds)
        and _is_recoverable(family, facts)
        and (not scope.directory or f"{part.path}/".startswith(f"{scope.directory}/"))
    )


def _matches_command(scope: Likeness, command: ParsedCommand) -> bool:
    if not command.plain:
        return False
    if scope.read_only and command.read_only:
        return True
    words = list(command.words)
    return any(
        granted.words == (words if granted.exact else words[: len(granted.words)])
        for granted in scope.commands
    )


def _get_common_directory(paths: set[str]) -> str:
    # A directory that is changed with its files must not widen the grant to its parent.
    leaves = paths - {posixpath.dirname(path) for path in paths}
    if not leaves:
        raise _make_ungrantable_error("It changes no file.")
    return posixpath.commonpath([posixpath.dirname(path) for path in leaves])


def _is_recoverable(family: str, facts: Facts) -> bool:
    return family != "file" or facts.undoable or all(path.effect == EFFECT_READ for path in facts.paths)


def _derive_granted_command(words: list[str]) -> GrantedCommand:
    program, wrapped_index = get_program_name(words[0]), find_wrapped_command(words)
    if _UNGRANTABLE_PROGRAM.fullmatch(program) or wrapped_index == len(words):
        raise _make_ungrantable_error(f"`{program}` could do too much.")
    if program in SHELLS or _INTERPRETER.fullmatch(program):
        if words[1:2] == ["-m"] and words[2:]:
            wrapped_index = 2
        elif len(words) > 1 and re.fullmatch(r"(\./)?\w[\w/-]*\.\w+", words[1]):  # A script of the project.
            return GrantedCommand(words=words[:2])
        else:
            raise _make_ungrantable_error(f"`{program}` could run anything.")
    if wrapped_index:
        inner = _derive_granted_command(words[wrapped_index:])
        return GrantedCommand(words=[*words[:wrapped_index], *inner.words], exact=inner.exact)
    prefix = _GRANTABLE_PREFIX.match(" ".join([program, *(word.replace(" ", "\0") for word in words[1:3])]))
    if prefix:
        return GrantedCommand(words=words[: len(prefix[0].split())])
    return GrantedCommand(words=words, exact=True)


def _make_ungrantable_error(cause: str) -> RequestError:
    return RequestError(Reason.INVALID_REQUEST, f"No grant can cover this action. {cause}")
