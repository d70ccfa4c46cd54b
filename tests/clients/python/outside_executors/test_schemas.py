"""Schemas are checked once, and input errors name the field without quoting its value."""

import json
import subprocess
import sys

import pytest

from interlock import proposals
from interlock.json_input import get_json_input
from interlock_common.rpc.input_schema import InputSchema, InvalidSchemaError
from support.checks import assert_raises_reason

SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "$defs": {"name": {"type": "string", "pattern": "^(a+)+$"}},
    "properties": {
        "count": {"type": "integer"},
        "to": {"type": "array", "items": {"$ref": "#/$defs/name"}},
        "box": {"required": ["size"]},
        "either": {"anyOf": [{"type": "number"}, {"const": "x"}]},
        "inner": {"$ref": "#"},
    },
    "additionalProperties": False,
}


def validate_against_schema(schema, data):
    InputSchema(json.dumps(schema)).validate_input(get_json_input(proposals.other("worker", "run", data)))


@pytest.mark.parametrize(
    ("data", "field"),
    [
        ({"count": "plum"}, "count"),
        ({"count": 1.5}, "count"),
        ({"to": ["aa", "plum"]}, "to[1]"),
        ({"to": ["a\n"]}, "to[0]"),
        ({"inner": {"to": ["a" * 100 + "plum"]}}, "inner.to[0]"),  # Backtracking would never end.
        ({"box": {"colour": "plum"}}, "box.size"),
        ({"either": "plum"}, "either"),
        ({"extra": "plum"}, "extra"),
    ],
)
def test_validation_error_names_field_and_omits_value(data, field):
    with assert_raises_reason("INVALID_REQUEST") as caught:
        validate_against_schema(SCHEMA, data)
    assert caught.value.metadata == {"field": field}
    assert field in caught.value.message
    assert "plum" not in caught.value.message


@pytest.mark.parametrize("draft", ["http://json-schema.org/draft-04/schema#", SCHEMA["$schema"]])
def test_integral_number_validates_as_integer_in_any_draft(draft):
    schema = {"$schema": draft, "properties": {"count": {"type": "integer", "maximum": 3}}}
    validate_against_schema(schema, {"count": 3})
    with assert_raises_reason("INVALID_REQUEST"):
        validate_against_schema(schema, {"count": 4})


@pytest.mark.parametrize(
    "schema",
    [
        [],
        {"type": "text"},
        {"$schema": "draft-99"},
        {"$schema": 7},
        {"properties": {"a": {"$ref": "#/$defs/missing"}}},
        {"$ref": "#"},
        {"$defs": {"a": {"allOf": [{"$ref": "#/$defs/a"}]}}},
        {"items": {"pattern": "(?=a)"}},
        {"patternProperties": {"(": {}}},
        {"patternProperties": {"a{99999999999}": {}}},
        {"minimum": 1, "$ref": "#/minimum/x"},
        {"properties": {"allOf": True}, "$ref": "#/properties"},
    ],
    ids=json.dumps,
)
def test_unusable_schema_raises_invalid_schema_error(schema):
    with pytest.raises(InvalidSchemaError):
        InputSchema(json.dumps(schema))


def test_external_reference_is_not_fetched(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    external_reference = {"$ref": (tmp_path / "other.json").as_uri()}  # The library's default would open it.
    for schema in (
        external_reference,
        {"items": external_reference},
        {"$ref": "#/hidden", "hidden": external_reference},
    ):
        with pytest.raises(InvalidSchemaError):
            InputSchema(json.dumps(schema))
    with assert_raises_reason("EXECUTOR_FAILED"):
        validate_against_schema(
            {"$ref": "#/hidden", "hidden": {"properties": {"a": external_reference}}}, {"a": 1}
        )


def test_importing_services_does_not_import_jsonschema():
    code = "import sys, interlock_registry.service, interlock_guarded_action.service; print(*sys.modules)"
    assert b"jsonschema" not in subprocess.check_output([sys.executable, "-c", code])
