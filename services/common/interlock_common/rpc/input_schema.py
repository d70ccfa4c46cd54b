"""Validates a proposal's input against a JSON Schema. Slow to import, so import it on first use."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

import re2
from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from interlock.errors import Reason, RequestError, format_truncated_list, truncate_utf8
from interlock_common.redaction import redact_text

_MAX_COMPARED_ERRORS = 20
_MAX_NAME_BYTES = 60
_MAX_RULE_BYTES = 200
_RE2_OPTIONS = re2.Options()
_RE2_OPTIONS.log_errors = False


class InvalidSchemaError(Exception):
    """An invalid schema. The message completes a sentence that starts with "The schema"."""


class InputSchema:
    """A compiled schema. Raises InvalidSchemaError unless `text` is valid and self-contained."""

    def __init__(self, text: str) -> None:
        try:
            schema = json.loads(text)
            if not isinstance(schema, dict):
                raise InvalidSchemaError("is not a JSON object")
            draft = _get_draft(schema)
            draft.check_schema(schema, format_checker=None)
            schema.pop("$schema", None)  # Otherwise a `$ref` to the root restores the library's `pattern`.
            root = specification_with(draft.ID_OF(draft.META_SCHEMA)).create_resource(schema)
            registry: Any = Registry()  # The library's default registry fetches remote references.
            _check_subschemas(root, registry.resolver_with_root(root))
        except SchemaError as error:
            raise InvalidSchemaError(
                f"is not valid JSON Schema at {redact_text(error.json_path, _MAX_RULE_BYTES)}"
            ) from None
        except (ValueError, RecursionError):
            raise InvalidSchemaError("is not JSON, or is nested too deeply") from None
        except TypeError:
            raise InvalidSchemaError("has a $ref to a part that is no schema") from None
        extend: Any = validators.extend
        self._validator = extend(draft, {"pattern": _validate_pattern})(schema, registry=registry)

    def validate_input(self, data: dict[str, Any]) -> None:
        """Raises INVALID_REQUEST with the invalid field of `data`.

        The library's messages would quote its value.
        """
        try:
            error = best_match(islice(self._validator.iter_errors(data), _MAX_COMPARED_ERRORS))
        except Exception:  # Such as a `$ref` to a part that is no schema.
            raise RequestError(
                Reason.EXECUTOR_FAILED, "The executor's input schema can't be applied."
            ) from None
        if error:
            field, problem = _describe_error(error)
            subject = f"The field {field}" if field else "The input"
            message = f"{subject} {problem}. The registry entry's input_schema says what it takes."
            raise RequestError(Reason.INVALID_REQUEST, message, field=field)


@lru_cache(maxsize=256)
def compile_schema(text: str) -> InputSchema:
    """Returns the cached `InputSchema` for `text`."""
    return InputSchema(text)


def _get_draft(schema: dict[str, Any]) -> Any:
    if "$schema" not in schema:
        return Draft202012Validator
    unknown: Any = None
    if not (isinstance(schema["$schema"], str) and (draft := validators.validator_for(schema, unknown))):
        raise InvalidSchemaError("names an unknown draft in $schema")
    return draft


def _check_subschemas(resource: Any, resolver: Any) -> None:
    rules = resource.contents
    if not isinstance(rules, dict):
        return
    _check_references(rules, resolver)
    try:
        re2.compile(rules.get("pattern", ""), _RE2_OPTIONS)
        for pattern in rules.get("patternProperties", ()):
            re.compile(pattern)
    except (re2.error, re.error, OverflowError):
        raise InvalidSchemaError(
            "has a pattern that is not RE2, which has no look-around or back-reference"
        ) from None
    for subschema in resource.subresources():
        _check_subschemas(subschema, resolver.in_subresource(subschema))


def _check_references(rules: Any, resolver: Any, visited: frozenset[int] = frozenset()) -> None:
    """Follows the subschemas that apply to the same value, where a `$ref` cycle would never terminate."""
    if not isinstance(rules, dict):
        return
    if id(rules) in visited:
        raise InvalidSchemaError("has a $ref that leads in a circle")
    visited |= {id(rules)}
    for reference in (rules[key] for key in ("$ref", "$dynamicRef") if key in rules):
        try:
            resolved = resolver.lookup(str(reference))
        except Unresolvable:
            raise InvalidSchemaError(
                "has a $ref to something that it doesn't hold. Nothing is fetched"
            ) from None
        _check_references(resolved.contents, resolved.resolver, visited)
    combined = [subschema for key in ("allOf", "anyOf", "oneOf") for subschema in rules.get(key, ())]
    for subschema in (*combined, *map(rules.get, ("not", "if", "then", "else"))):
        if not (isinstance(subschema, dict) and "$id" in subschema):  # `$id` sets a new base URI.
            _check_references(subschema, resolver, visited)


def _validate_pattern(validator: Any, pattern: str, value: Any, _schema: Any) -> Iterator[ValidationError]:
    """Implements `pattern` with RE2. Backtracking in `re` could hold the GIL and block the whole server."""
    if validator.is_type(value, "string") and not re2.search(pattern, value, _RE2_OPTIONS):
        yield ValidationError("pattern")


def _describe_error(error: Any) -> tuple[str, str]:
    path, keyword, rule = list(error.absolute_path), error.validator, error.validator_value
    if keyword == "required":
        return _format_field_path(
            [*path, next(name for name in rule if name not in error.instance)]
        ), "is missing"
    if keyword == "additionalProperties" and "patternProperties" not in error.schema:
        known = list(error.schema.get("properties", ()))
        extra = next(name for name in error.instance if name not in known)
        return _format_field_path(
            [*path, extra]
        ), f"is unknown (known: {format_truncated_list(known, 10) or 'none'})"
    if keyword is None:
        return _format_field_path(path), "holds something that is not allowed"
    return _format_field_path(
        path
    ), f"breaks the rule {keyword}: {redact_text(json.dumps(rule), _MAX_RULE_BYTES)}"


def _format_field_path(path: list[str | int]) -> str:
    steps = (
        f"[{step}]" if isinstance(step, int) else f".{truncate_utf8(step, _MAX_NAME_BYTES)}" for step in path
    )
    return "".join(steps).removeprefix(".")
