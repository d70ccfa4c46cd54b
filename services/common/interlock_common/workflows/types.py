"""The validated value types of workflow.toml."""

import re
from typing import Annotated

import re2
from pydantic import AfterValidator, Field

from interlock_common.workflows.capabilities import CAPABILITIES
from interlock_common.workspace.patterns import PathMatcher

_MAX_PATH_BYTES = 100  # The size of a tar header's name field.
_RE2_OPTIONS = re2.Options()
_RE2_OPTIONS.log_errors = False


def validate_package_path(path: str) -> str:
    """Returns `path`. Raises ValueError if it could name anything but a file inside the package."""
    if any(part in ("", ".", "..") for part in path.split("/")) or re.search(r"[\\:]", path):
        raise ValueError(f"{path!r} is not a path inside the package, such as prompts/plan.md")
    if not path.isprintable() or len(path.encode()) > _MAX_PATH_BYTES:
        raise ValueError(f"{path!r} is not a printable path of up to {_MAX_PATH_BYTES} bytes")
    return path


def _validate_identifier(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9_][a-z0-9_-]{0,47}", text):
        raise ValueError(f"{text!r} is not a name of up to 48 lower-case letters, digits, `_` and inner `-`")
    return text


def _validate_capability(text: str) -> str:
    if text not in CAPABILITIES:
        raise ValueError(f"{text!r} is not one of {', '.join(CAPABILITIES)}")
    return text


def _validate_single_line(text: str) -> str:
    if len(text.strip().splitlines()) > 1:
        raise ValueError("write it on one line")
    return text.strip()


def _validate_not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty")
    if "\0" in text:
        raise ValueError("it contains a NUL")
    return text


def _validate_regex(text: str) -> str:
    try:
        re2.compile(text, _RE2_OPTIONS)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ValueError(f"it is not an RE2 expression: {cause}") from None
    return text


def _validate_path_pattern(text: str) -> str:
    """Rejects a pattern that can't match, since it would silently protect nothing."""
    error = ValueError(f"{text!r} is not a gitignore pattern from the worktree's root, such as src/")
    if text.startswith(("#", " ")) or not text.isprintable() or {".", ".."} & {*text.lstrip("!").split("/")}:
        raise error
    try:
        for match_aliases in (False, True):
            PathMatcher([text], match_aliases=match_aliases)
    except ValueError:
        raise error from None
    return text


Identifier = Annotated[str, AfterValidator(_validate_identifier)]
Capability = Annotated[str, AfterValidator(_validate_capability)]
Line = Annotated[str, Field(max_length=200), AfterValidator(_validate_single_line)]
LongText = Annotated[str, Field(max_length=4000)]
Question = Annotated[LongText, AfterValidator(_validate_not_blank)]
Command = Annotated[str, Field(max_length=16_000), AfterValidator(_validate_not_blank)]
Regex = Annotated[str, Field(max_length=1000), AfterValidator(_validate_regex)]
PromptPath = Annotated[str, AfterValidator(lambda path: validate_package_path(path.removeprefix("./")))]
PathPatterns = Annotated[
    list[Annotated[str, Field(min_length=1, max_length=500), AfterValidator(_validate_path_pattern)]],
    Field(max_length=200),
]
