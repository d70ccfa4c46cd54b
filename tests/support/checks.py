"""Assertions, polling and file tree snapshots for tests."""

import hashlib
import os
import stat
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from interlock import InterlockError
from interlock.states import state_name


def get_state(action):
    return state_name(action.state)


def compute_sha256(content):
    return hashlib.sha256(content).hexdigest()


@contextmanager
def assert_raises_reason(reason):
    """Asserts that the block raises InterlockError with `reason`. Yields pytest's ExceptionInfo."""
    with pytest.raises(InterlockError) as caught:
        yield caught
    assert caught.value.reason == reason, caught.value


def wait_until(condition, timeout=60):
    """Polls `condition` and returns its first true value. Fails after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Still {result!r} after {timeout} s"
        time.sleep(0.02)
    return result


def generate_timeouts(seconds):
    """Yields growing timeouts, from `seconds`, for a test that must act before one expires.

    The test breaks on success.
    """
    yield from (seconds * 3**attempt for attempt in range(4))
    pytest.fail(f"Even {seconds * 27} s was too short.")


def read_tree(root):
    """Returns the mode and the bytes or link target of every path under `root`, except `.git`."""
    result = {}
    for directory, directories, names in os.walk(root):
        directories[:] = [name for name in directories if name != ".git"]
        for path in (Path(directory, name) for name in directories + names):
            mode = stat.filemode(path.lstat().st_mode)
            body = os.readlink(path) if mode[0] == "l" else path.read_bytes() if mode[0] == "-" else None
            result[str(path.relative_to(root))] = (mode, body)
    return result


def skip_in_fast_run(reason):
    """Skips the current test under `make test-fast`, which sets TEST_FAST=1."""
    if os.environ.get("TEST_FAST") == "1":
        pytest.skip(f"Not in the fast tests: {reason}")


def require_available(available, requirement):
    """Skips the test unless `available`, or fails it under CI."""
    if not available:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{requirement} is not available")
