"""Undo of files that a session moves into the workspace from a path that tracing skips."""

import os
import tempfile
from pathlib import Path

import pytest

from support.exec_sessions import run_script, undo_session


@pytest.fixture(params=["/tmp", "/dev/shm"], ids=["rename", "copy"])
def skipped_directory(request):
    """A skipped directory. `mv` copies from /dev/shm, which is another file system."""
    with tempfile.TemporaryDirectory(dir=request.param) as directory:
        yield Path(directory)


def test_undo_keeps_only_older_file_moved_from_skipped_path(record_server, skipped_directory):
    (skipped_directory / "report").write_bytes(b"only copy\n")
    os.utime(skipped_directory / "report", (1_000_000, 1_000_000))
    script = f"echo new > {skipped_directory}/generated; mv {skipped_directory}/* ."
    assert run_script(record_server, script).returncode == 0
    assert record_server.read_files().keys() == {"report", "generated"}

    undo_session(record_server)
    assert record_server.read_files() == {"report": b"only copy\n"}
