"""Renders settings as TOML from the model, so that a new setting needs no change here."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import tomlkit
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from interlock_common.config.settings import Settings

_PREFACE = """\
# Interlock's settings. Remove the `#` before one to change it, then restart the server.
# The environment (INTERLOCK_LIMITS__PATHS for `paths` in [limits]) and options of `serve` override this file.
"""


def render_template() -> str:
    """Returns a settings file with every setting commented out, described, and with its default or an
    example.
    """

    def format_commented(name: str, field: FieldInfo, value: Any) -> list[str]:
        example = (field.examples or [""])[0] if value is None else value
        description = [f"## {line}" for line in (field.description or "").splitlines()]
        return ["", *description, f"# {_format_assignment(name, example)}"]

    return _PREFACE + "\n".join(_iter_lines(Settings(), format_commented)) + "\n"


def as_toml(settings: Settings) -> str:
    """Returns TOML that parses back to `settings`."""

    def format_plain(name: str, _field: FieldInfo, value: Any) -> list[str]:
        return [f"# {name} is not set" if value is None else _format_assignment(name, value)]

    values = settings.model_dump(mode="json", exclude_none=True)
    named_tables = {name: values[name] for name, value in settings if value and isinstance(value, dict)}
    return "\n".join([*_iter_lines(settings, format_plain), "", tomlkit.dumps(named_tables)]).rstrip() + "\n"


def _iter_lines(
    section: BaseModel, format_field: Callable[[str, FieldInfo, Any], list[str]], prefix: str = ""
) -> Iterator[str]:
    values = section.model_dump(mode="json")
    subsections = {name: value for name, value in section if isinstance(value, BaseModel)}
    for name, field in type(section).model_fields.items():
        if isinstance(getattr(section, name), dict):
            # Omit `name = {}`, after which TOML would reject a table of that name.
            yield from format_field(name, field, {})[:-1]
        elif name not in subsections:
            yield from format_field(name, field, values[name])
    for name, value in subsections.items():  # Last, since a TOML table takes every key that follows it.
        yield from ("", f"[{prefix}{name}]")
        yield from _iter_lines(value, format_field, f"{prefix}{name}.")


def _format_assignment(name: str, value: Any) -> str:
    """JSON strings, numbers and lists are valid TOML."""
    return f"{name} = {json.dumps(value, ensure_ascii=False)}"
