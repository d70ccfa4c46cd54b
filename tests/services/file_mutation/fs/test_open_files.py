"""Detection of files that another process has open for writing."""

import mmap
import subprocess
import sys

import pytest

from interlock import proposals as p
from interlock_file_mutation.fs import open_files
from interlock_file_mutation.fs.tree import CHUNK_BYTES, Tree
from support.checks import assert_raises_reason, compute_sha256
from support.open_files import hold_open

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Leases and /proc need Linux.")

_BREAK_LEASE = """
import fcntl, os, sys
from interlock_file_mutation.fs.leases import is_open_for_writing

def break_lease(descriptor, command, argument, real=fcntl.fcntl):
    real(descriptor, command, argument)
    if (command, argument) == (fcntl.F_SETLEASE, fcntl.F_RDLCK):
        try:
            os.open(sys.argv[1], os.O_WRONLY | os.O_NONBLOCK)
        except BlockingIOError:
            print("broken")

fcntl.fcntl = break_lease
descriptor = os.open(sys.argv[1], os.O_RDONLY)
is_open_for_writing(descriptor)
is_open_for_writing(descriptor)
"""


@pytest.mark.parametrize("has_leases", [True, False])
@pytest.mark.parametrize("access", ["read", "write", "map"])
def test_find_writers_reports_only_write_access(tmp_path, monkeypatch, access, has_leases):
    if not has_leases:
        monkeypatch.setattr(open_files, "is_open_for_writing", lambda descriptor: None)
    for name in ("held", "closed"):
        (tmp_path / name).write_bytes(b"data")
    (tmp_path / "link").symlink_to("held")
    with Tree(str(tmp_path)) as tree, hold_open(tmp_path / "held", access) as pid:
        writers = open_files.find_writers(tree, ["held", "closed", "link", "missing"])
    pids = {path: [process.pid for process in processes] for path, processes in writers.items()}
    assert pids == ({} if access == "read" else {"held": [pid]})


def test_lease_break_does_not_terminate_process(tmp_path):
    (tmp_path / "file").touch()
    result = subprocess.run([sys.executable, "-c", _BREAK_LEASE, tmp_path / "file"], capture_output=True)
    assert (result.returncode, result.stdout) == (0, b"broken\nbroken\n")


def test_observe_mapped_large_file_bypasses_hash_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("interlock_file_mutation.fs.tree._TIMESTAMP_GRANULARITY_NS", -(10**9))
    (tmp_path / "file").write_bytes(bytes(CHUNK_BYTES + 1))
    with (
        Tree(str(tmp_path)) as tree,
        open(tmp_path / "file", "r+b") as file,
        mmap.mmap(file.fileno(), 0) as pages,
    ):
        for value in (1, 2):  # Only the first write to the page updates the timestamps.
            pages[0] = value
            assert tree.read_node("file")[0].state.sha256 == compute_sha256(pages[:])


@pytest.mark.parametrize("content", [b"old\n", None], ids=["replace", "remove"])
def test_undo_preview_of_open_file_is_refused_and_names_process(workspace, content):
    if content:
        workspace.write_files({"app.log": content})
    action = workspace.execute_proposal(
        p.edit("app.log", "old", "new") if content else p.write("app.log", b"new\n")
    )
    with hold_open(workspace.root / "app.log") as pid, assert_raises_reason("UNDO_CONFLICT") as caught:
        workspace.reviewer.preview(p.undo([action.id]))
    assert caught.value.metadata["pids"] == str(pid)
    workspace.reviewer.undo(action.id)
    assert workspace.read_files().get("app.log") == content
