"""The server's log, as text or JSON lines. Libraries' records are stripped of values that may be content."""

import json
import logging
import os
import re
import sys
import threading
import time
from datetime import UTC, datetime
from types import TracebackType

from interlock.rpc.server import to_public_error
from interlock_common.config.settings import Log
from interlock_common.redaction import redact_text

_LOGGER_NAME = "interlock"
_EXTRA_FIELDS = ("reason", "action_id", "delivery_id", "replica")  # What `extra` may add to a line.
_PACKAGE = re.compile(r"interlock_(delivery|executors|file_mutation|guarded_action|observation|registry)/")
_REPEAT_INTERVAL_SECONDS = 600
_MAX_MESSAGE_BYTES = 2000


def start_logging(settings: Log) -> None:
    """Sends log records, warnings and uncaught exceptions to stderr through one redacting handler."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if settings.format == "json" else _TextFormatter())
    handler.addFilter(_RepeatFilter())
    handler.setLevel(settings.level.upper())
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger(_LOGGER_NAME).setLevel(logging.INFO)
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # Otherwise a record that fails to format is printed with its arguments.
    sys.excepthook = _log_uncaught_exception
    threading.excepthook = lambda error: _log_uncaught_exception(None, error.exc_value, None)
    sys.unraisablehook = lambda error: _log_uncaught_exception(None, error.exc_value, None)


def _log_uncaught_exception(
    _type: object, exception: BaseException | None, _traceback: TracebackType | None
) -> None:
    # `to_public_error` logs INTERNAL errors itself.
    if isinstance(exception, Exception) and (error := to_public_error(exception)).reason != "INTERNAL":
        logging.getLogger(_LOGGER_NAME).error("A task failed.", extra={"reason": error.reason})


class _JsonFormatter(logging.Formatter):
    """Formats a record as one JSON object."""

    def format(self, record: logging.LogRecord) -> str:
        timestamp = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": timestamp, "level": record.levelname.lower(), "service": _get_service_name(record)}
        return json.dumps(line | {"message": _format_message(record)} | _get_fields(record))


class _TextFormatter(logging.Formatter):
    """Formats a record as one line that ends with its `name=value` fields."""

    def format(self, record: logging.LogRecord) -> str:
        fields = "".join(f" {name}={value}" for name, value in _get_fields(record).items())
        prefix = f"{self.formatTime(record)} {record.levelname} {_get_service_name(record)}"
        return f"{prefix}: {_format_message(record)}{fields}"


class _RepeatFilter(logging.Filter):
    """Limits how often each line of library code logs, so that a retry loop can't flood the log."""

    def __init__(self) -> None:
        super().__init__()
        self._suppressed_until: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name == _LOGGER_NAME:
            return True
        location, now = (record.pathname, record.lineno), time.monotonic()
        if now < self._suppressed_until.get(location, 0):
            return False
        self._suppressed_until[location] = now + _REPEAT_INTERVAL_SECONDS
        return True


def _get_service_name(record: logging.LogRecord) -> str:
    packages = _PACKAGE.findall(record.pathname)
    return str(getattr(record, "service", packages[-1].replace("_", "-") if packages else "host"))


def _get_fields(record: logging.LogRecord) -> dict[str, str]:
    if record.name == _LOGGER_NAME:
        fields = {name: str(getattr(record, name)) for name in _EXTRA_FIELDS if hasattr(record, name)}
    else:
        fields = {"library": record.name, "place": f"{os.path.basename(record.pathname)}:{record.lineno}"}
    if record.exc_info and record.exc_info[0]:
        fields["exception"] = record.exc_info[0].__name__
    return fields


def _format_message(record: logging.LogRecord) -> str:
    text = record.getMessage() if record.name == _LOGGER_NAME else _format_without_values(record)
    return redact_text(" ".join(text.split()), _MAX_MESSAGE_BYTES)


def _format_without_values(record: logging.LogRecord) -> str:
    """Keeps only the format string and numbers. A message without arguments may have values interpolated."""
    if not (record.args and isinstance(record.args, tuple) and isinstance(record.msg, str)):
        return "A library reported something."
    return record.msg % tuple(value if isinstance(value, int | float) else "…" for value in record.args)
