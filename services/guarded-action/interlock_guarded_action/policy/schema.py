"""The schema of a policy file."""

import re
import shlex
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from interlock.v1.action_pb2 import Flag
from interlock_common.config.types import Section, Size
from interlock_common.workspace.patterns import PathMatcher

FLAG_NAMES = {number: name.removeprefix("FLAG_").lower() for name, number in Flag.items() if number}


def _to_lowercase(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _strip_text(value: Any) -> Any:
    return value.strip() if isinstance(value, str) else value


def _to_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _validate_flag(name: str) -> str:
    name = name.replace("-", "_")  # As the command line prints it.
    if name not in FLAG_NAMES.values():
        raise ValueError(f"{name!r} is not one of {', '.join(FLAG_NAMES.values())}")
    return name


def _validate_pattern(pattern: str) -> str:
    """Rejects a valid gitignore pattern that can never match, since a deny rule would fail silently."""
    pattern = pattern.strip()
    if pattern.startswith("./"):
        pattern = pattern[1:]
    if not pattern or pattern.startswith(("#", "~/")) or ".." in pattern.split("/"):
        raise ValueError(f"{pattern!r} matches no path in a workspace")
    if re.search(r"\[:[a-z]+:\]", pattern):
        raise ValueError(f"{pattern!r} has a named class. Write a range, such as [0-9]")
    for match_aliases in (False, True):
        PathMatcher([pattern], match_aliases=match_aliases)
    return pattern


def _validate_rule_name(name: str) -> str:
    if not name or name.startswith("("):  # Brackets mark the verdicts that come from no rule.
        raise ValueError("a rule needs a name that doesn't start with a bracket")
    return name


def _validate_outside_kind(name: str) -> str:
    if not all(name.partition(".")):
        raise ValueError(f"{name!r} is not FAMILY.KIND")
    return name


def _validate_command(pattern: str) -> str:
    words = shlex.split(pattern)
    if not words or {"&&", "||", ";", "|", ">", ">>", "<"}.intersection(words):
        raise ValueError(f"{pattern!r} is not the first words of one command")
    return pattern


Word = Annotated[str, BeforeValidator(_to_lowercase)]
Name = Annotated[str, BeforeValidator(_strip_text)]
Pattern = Annotated[str, AfterValidator(_validate_pattern)]
OneOrMore = BeforeValidator(_to_list), Field(min_length=1)  # An empty list would read as "any".


class RuleText(BaseModel):
    """One `[[rule]]` table. Every condition that is set must hold."""

    model_config = Section.model_config

    name: Annotated[Name, Field(max_length=100), AfterValidator(_validate_rule_name)]
    decision: Annotated[Literal["allow", "ask", "deny"], BeforeValidator(_to_lowercase)]
    reason: str = ""
    network: bool = True

    who: Annotated[list[Name], *OneOrMore] = []
    workspaces: Annotated[list[Name], *OneOrMore] = []
    family: Word = ""
    kinds: Annotated[list[Word], *OneOrMore] = []
    paths: Annotated[list[Pattern], *OneOrMore] = []
    effects: Annotated[
        list[Annotated[Literal["read", "create", "modify", "delete"], BeforeValidator(_to_lowercase)]],
        *OneOrMore,
    ] = []
    flags: Annotated[list[Annotated[Word, AfterValidator(_validate_flag)]], *OneOrMore] = []
    undoable: bool | None = None
    min_size: Size | None = None
    max_size: Size | None = None
    commands: Annotated[list[Annotated[str, AfterValidator(_validate_command)]], *OneOrMore] = []
    read_only: bool | None = None

    examples: Annotated[list[str], BeforeValidator(_to_list)] = []
    counterexamples: Annotated[list[str], BeforeValidator(_to_list)] = []


class PolicyText(BaseModel):
    """The top level of a policy file."""

    model_config = Section.model_config

    extends: Annotated[Literal["review", "flow", "record"], BeforeValidator(_to_lowercase)] = "review"
    sensitive: Annotated[list[Pattern], BeforeValidator(_to_list)] = []
    configuration: Annotated[list[Pattern], BeforeValidator(_to_list)] = []
    outside_kinds: Annotated[
        list[Annotated[Word, AfterValidator(_validate_outside_kind)]], BeforeValidator(_to_list)
    ] = []
    rule: list[RuleText] = []
