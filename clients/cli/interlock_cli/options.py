"""Options and argument types that several commands share. An invalid value is a usage error."""

import os
import re
from argparse import ArgumentParser, ArgumentTypeError
from datetime import timedelta

from interlock._client.policy import GrantTerm
from interlock.units import parse_duration


def get_default_session() -> str:
    """Returns `$INTERLOCK_SESSION`, or "" if it is unset."""
    return os.environ.get("INTERLOCK_SESSION", "")


def add_session_option(parser: ArgumentParser) -> None:
    """Adds --session to `parser`."""
    parser.add_argument(
        "--session",
        metavar="ID",
        type=parse_text,
        default=get_default_session(),
        help="the agent session (default: $INTERLOCK_SESSION)",
    )


def add_ttl_option(parser: ArgumentParser) -> None:
    """Adds an intent's --ttl to `parser`. The parsed value is in seconds."""
    parser.add_argument(
        "--ttl",
        metavar="TIME",
        type=lambda argument: parse_duration_argument(argument).total_seconds(),
        help="the intent's lifetime, up to 1d (default: 10m)",
    )


def parse_duration_argument(argument: str) -> timedelta:
    """Parses a duration such as "90s" or "1h30m"."""
    try:
        return parse_duration(argument)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None


def parse_count(argument: str) -> int:
    """Parses a positive integer that fits a uint32."""
    return _parse_integer(argument, 1, 2**32 - 1)


def parse_text(argument: str) -> str:
    """Returns `argument` if it is valid UTF-8. Protobuf strings must be, and a shell can pass any bytes."""
    try:
        argument.encode()
    except UnicodeEncodeError:
        raise ArgumentTypeError(f"'{argument}' is not UTF-8") from None
    return argument


def parse_sha256(argument: str) -> str:
    """Returns `argument` in lower case if it is a SHA-256 in hex.

    The server treats an empty hash as no precondition, so the output of a failed `$(...)` must be rejected.
    """
    if not re.fullmatch("[0-9a-fA-F]{64}", argument):
        raise ArgumentTypeError(f"{argument!r} is not a SHA-256 of 64 hex digits")
    return argument.lower()


def parse_nonempty(argument: str) -> str:
    """Like `parse_text`, but rejects "", for arguments where it would mean "all" or "unset"."""
    if not argument:
        raise ArgumentTypeError("the value is empty")
    return parse_text(argument)


def parse_byte_count(argument: str) -> int:
    """Parses a non-negative integer that fits an int64."""
    return _parse_integer(argument, 0, 2**63 - 1)


def parse_grant_term(argument: str) -> GrantTerm:
    """Parses "30m", "20x", "session" or "always"."""
    normalized = argument.strip().lower()
    if normalized in ("session", "always"):
        return "session" if normalized == "session" else "always"
    if normalized.endswith("x"):
        return parse_count(normalized[:-1])
    try:
        if not normalized.isdigit():  # A bare number is ambiguous: uses, seconds or minutes.
            return parse_duration(normalized)
    except ValueError:
        pass
    raise ArgumentTypeError(f"{argument!r} is not a time (30m), a number of uses (20x), session or always")


def _parse_integer(argument: str, minimum: int, maximum: int) -> int:
    if not (re.fullmatch("[0-9]{1,19}", argument) and minimum <= int(argument) <= maximum):
        raise ArgumentTypeError(f"{argument!r} is not an integer from {minimum} to {maximum:,}")
    return int(argument)
