"""Authorizes, validates and redacts executors' registrations."""

import json
import re
from functools import lru_cache
from typing import Any

from interlock.errors import Reason, RequestError
from interlock.v1.identity_pb2 import ROLE_SERVICE, Identity
from interlock.v1.registry_pb2 import Kind, RegisterRequest
from interlock_common.auth.acl import require_all_workspaces
from interlock_common.redaction import redact_text
from interlock_registry.executors.default_entries import BUILT_IN

_NAME = re.compile(r"[a-z0-9_-]{1,64}")
_VERSION = re.compile(r"\w[\w.:+-]{0,127}", re.ASCII)
_MESSAGE_NAME = re.compile(r"[\w.]{0,200}", re.ASCII)
_MAX_KINDS = 100
_MAX_SCHEMA_BYTES = 16 * 1024
_MAX_TIMEOUT_SECONDS = 10 * 365 * 86400


def validate_registration(request: RegisterRequest, caller: Identity) -> RegisterRequest:
    """Returns a sanitized copy of `request`.

    Raises RequestError if it is invalid or `caller` is not authorized.
    """
    _require_name(request.family, "family")
    _authorize_caller(request, caller)
    _require(_VERSION.fullmatch(request.version), "version must be 1 to 128 letters, digits and `_.:+-`.")
    _require(request.route.service or request.route.address, "route must give the executor's address.")
    _require(0 < len(request.kinds) <= _MAX_KINDS, f"kinds must contain 1 to {_MAX_KINDS} kinds.")
    _require(
        len({kind.name for kind in request.kinds}) == len(request.kinds), "kinds contains a duplicate name."
    )
    kinds = sorted(map(_sanitize_kind, request.kinds), key=lambda kind: kind.name)
    return RegisterRequest(
        family=request.family,
        version=request.version,
        kinds=kinds,
        route=request.route,
        machine_name=request.machine_name,
    )


def _authorize_caller(request: RegisterRequest, caller: Identity) -> None:
    if caller.role == ROLE_SERVICE:
        return
    require_all_workspaces(caller)
    if request.family in BUILT_IN:
        raise RequestError(
            Reason.PERMISSION_DENIED, f"The family {request.family} is built in. Choose another."
        )
    if request.family not in caller.families:
        raise RequestError(Reason.PERMISSION_DENIED, f"The token doesn't name the family {request.family}.")
    if request.route.service or request.route.machine or request.machine_name:
        message = "A service or a machine is for built-in executors. Give only an address."
        raise RequestError(Reason.PERMISSION_DENIED, message)


def _sanitize_kind(kind: Kind) -> Kind:
    _require_name(kind.name, "A kind's name")
    _require(
        0 <= kind.timeout.seconds <= _MAX_TIMEOUT_SECONDS and 0 <= kind.timeout.nanos < 10**9,
        f"The timeout of {kind.name} must be between zero and ten years.",
    )
    return Kind(
        name=kind.name,
        description=redact_text(kind.description),
        input_schema=_validate_schema(kind),
        timeout=kind.timeout if kind.HasField("timeout") else None,
        cleanup=redact_text(kind.cleanup),
        rollback=redact_text(kind.rollback),
    )


def _validate_schema(kind: Kind) -> str:
    text, field = kind.input_schema, f"The input_schema of {kind.name}"
    if _MESSAGE_NAME.fullmatch(text):
        return text
    _require(len(text.encode()) <= _MAX_SCHEMA_BYTES, f"{field} is over {_MAX_SCHEMA_BYTES:,} bytes.")
    # Deferred import, to keep start-up fast.
    from interlock_common.rpc.input_schema import InvalidSchemaError, compile_schema

    try:
        compile_schema(text.strip())
        _redact_schema(text.strip())  # Fail here, or a too deeply nested schema would break every list.
    except RecursionError:
        raise RequestError(Reason.INVALID_REQUEST, f"{field} is nested too deeply.") from None
    except InvalidSchemaError as error:
        raise RequestError(Reason.INVALID_REQUEST, f"{field} {error}.") from None
    return text.strip()


def redact_kind(kind: Kind) -> Kind:
    """Returns a copy of `kind` for lists and events. Input validation needs the unredacted schema."""
    copy = Kind()
    copy.CopyFrom(kind)
    if kind.input_schema.startswith("{"):
        copy.input_schema = _redact_schema(kind.input_schema)
    return copy


@lru_cache(maxsize=256)
def _redact_schema(text: str) -> str:
    schema = json.loads(text)
    redacted = _redact_json(schema)
    return text if redacted == schema else json.dumps(redacted, ensure_ascii=False)


def _redact_json(value: Any) -> Any:
    """Redacts each string separately, because redacting the serialized text would break the JSON."""
    if isinstance(value, dict):
        return {key: _redact_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redact_json(item) for item in value]
    return redact_text(value, _MAX_SCHEMA_BYTES) if isinstance(value, str) else value


def _require_name(name: str, field: str) -> None:
    _require(_NAME.fullmatch(name), f"{field} must be 1 to 64 lower-case letters, digits, `_` and `-`.")


def _require(condition: object, message: str) -> None:
    if not condition:
        raise RequestError(Reason.INVALID_REQUEST, message)
