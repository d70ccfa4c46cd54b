"""Parses the output of the `interlock` command."""

import json
import re


def get_stdout(result, code=0):
    """Asserts that `result` exited with `code` and no traceback, and returns its standard output."""
    assert result.returncode == code, result
    assert b"Traceback" not in result.stderr, result.stderr.decode()
    return result.stdout.decode()


def parse_json_lines(result, code=0):
    """Returns the objects that a command run with --json printed."""
    return [json.loads(line) for line in get_stdout(result, code).splitlines()]


def get_error_reason(result, code=1):
    """Returns the reason code of the error that the command printed."""
    assert get_stdout(result, code) == ""
    return re.search(r"^error: .*\((\w+)\)$", result.stderr.decode(), re.MULTILINE)[1]


def normalize_output(text):
    """Replaces the ids, hashes, times and workspace names in `text` with placeholders."""
    for pattern, name in (
        (r"\b[0-9a-f]{32,}\b", "HASH"),
        (r"\b[0-9a-f]{8}\b", "ID"),
        (r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", "TIME"),
        (r"\d+s ago +", "AGE  "),
        (r"\bproject[-\w]*", "project"),
    ):
        text = re.sub(pattern, name, text)
    return text
