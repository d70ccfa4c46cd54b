"""Parses and formats durations such as "1h30m"."""

import re
from datetime import timedelta

_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_COMPONENT_PATTERN = r"(\d{1,9}(?:\.\d+)?) ?(ms|[smhdw]) ?"
_MAX_DURATION = timedelta(days=36500)


def parse_duration(text: str) -> timedelta:
    """Parses `text` such as "90s", "10m", "1h30m" or "7d". A bare number is seconds. Raises ValueError."""
    normalized = text.strip().lower()
    if normalized[-1:].isdigit():
        normalized += "s"
    if not re.fullmatch(f"(?:{_COMPONENT_PATTERN})+", normalized):
        raise ValueError(f"{text!r} is not a duration such as 90s, 10m, 1h30m or 7d")
    seconds = sum(
        float(number) * _SECONDS_PER_UNIT[unit] for number, unit in re.findall(_COMPONENT_PATTERN, normalized)
    )
    if seconds > _MAX_DURATION.total_seconds():
        raise ValueError(f"{text!r} is longer than 100 years")
    return timedelta(seconds=seconds)


def format_duration(duration: timedelta) -> str:
    """Returns `duration` in the largest unit that divides it exactly, such as "30d"."""
    for unit in "dhms":
        count, remainder = divmod(duration, timedelta(seconds=_SECONDS_PER_UNIT[unit]))
        if count and not remainder:
            return f"{count}{unit}"
    return f"{duration.total_seconds():g}s"


def to_nanoseconds(duration: timedelta) -> int:
    """Returns `duration` in nanoseconds, with the precision of a float."""
    return int(duration.total_seconds() * 1e9)
