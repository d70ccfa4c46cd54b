"""Parses and validates TOML files, with errors that name the file and the key."""

import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from interlock.errors import Reason, RequestError

Model = TypeVar("Model", bound=BaseModel)


def read_toml(path: Path) -> dict[str, Any]:
    """Parses the file at `path`. Raises INVALID_REQUEST if it is unreadable or malformed."""
    try:
        return parse_toml(path.read_bytes(), path.name)
    except OSError as error:
        raise RequestError(Reason.INVALID_REQUEST, f"{path.name} can't be read: {error.strerror}.") from None


def parse_toml(data: bytes, name: str) -> dict[str, Any]:
    """Parses `data`. `name` identifies the document in an INVALID_REQUEST error."""
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise RequestError(Reason.INVALID_REQUEST, f"{name} is not UTF-8. Save it as UTF-8.") from None
    except RecursionError:
        raise RequestError(Reason.INVALID_REQUEST, f"{name} is nested too deeply.") from None
    except ValueError as error:  # Besides TOMLDecodeError, a number with too many digits.
        raise RequestError(Reason.INVALID_REQUEST, f"{name} is not valid TOML: {error}.") from None


def validate_document(model: type[Model], data: dict[str, Any], name: str) -> Model:
    """Returns `data` as a `model`. Raises INVALID_REQUEST with `name` and each invalid key."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = "; ".join(_describe_problem(problem) for problem in error.errors())
        raise RequestError(Reason.INVALID_REQUEST, f"{name}: {problems}.") from None


def _describe_problem(problem: Any) -> str:
    key_path = ".".join(str(part + 1 if isinstance(part, int) else part) for part in problem["loc"])
    text = (
        "unknown key"
        if problem["type"] == "extra_forbidden"
        else problem["msg"].removeprefix("Value error, ")
    )
    return f"{key_path}: {text}" if key_path else text
