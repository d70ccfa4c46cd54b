"""Converts between JSON and `Proposal.json`, in which every number is a double."""

from collections.abc import Mapping
from typing import Any

from interlock.errors import Reason, RequestError
from interlock.v1.proposal_pb2 import Proposal

_MAX_SAFE_INTEGER = 2**53
_MAX_DEPTH = 30  # Protobuf reads 100 nested messages, and each level of an object takes three.


def get_json_input(proposal: Proposal) -> dict[str, Any]:
    """Returns the JSON input of `proposal`, with integral numbers as `int`. A missing input is `{}`."""
    from google.protobuf.json_format import MessageToDict  # Lazy, to keep the CLI's start-up fast.

    if proposal.WhichOneof("input") not in ("json", None):
        raise RequestError(Reason.INVALID_REQUEST, "This kind takes its input in the field json.")
    try:
        return dict(_restore_integers(MessageToDict(proposal.json)))
    except ValueError:
        raise RequestError(
            Reason.INVALID_REQUEST, "The input holds a number that JSON can't express."
        ) from None


def check_json_value(value: Any, depth: int = 0) -> None:
    """Raises INVALID_REQUEST if `Proposal.json` would silently round a number in `value`, or if it is too
    deep.
    """
    if depth > _MAX_DEPTH:
        raise RequestError(Reason.INVALID_REQUEST, f"The input is nested more than {_MAX_DEPTH} levels deep.")
    if isinstance(value, int) and abs(value) > _MAX_SAFE_INTEGER:
        raise RequestError(
            Reason.INVALID_REQUEST, "An integer over 2^53 would be rounded. Send it as a string."
        )
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            check_json_value(item, depth + 1)


def _restore_integers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _restore_integers(item) for key, item in sorted(value.items())}
    if isinstance(value, list):
        return [_restore_integers(item) for item in value]
    is_safe_integer = isinstance(value, float) and value.is_integer() and abs(value) <= _MAX_SAFE_INTEGER
    return int(value) if is_safe_integer else value
