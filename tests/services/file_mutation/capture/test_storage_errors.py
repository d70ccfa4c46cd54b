"""Captures with damaged backups, a full home and a wall clock that jumps."""

import os
import shlex
import signal
import subprocess
import time

import pytest

from interlock.v1.capture_pb2 import BeginCaptureRequest
from interlock.v1.executor_pb2 import Job
from support.checks import compute_sha256, get_state, require_available
from support.in_process_server import InProcessServer
from support.subprocess_server import INTERLOCK, SubprocessServer
from support.tables import run_sql

UNSHARE = ("unshare", "--map-root-user", "--mount")


def truncate_blob(home, content):
    if (path := home / "backups" / compute_sha256(content)).exists():
        os.truncate(path, 100)
    else:
        run_sql(
            home,
            "file-mutation",
            "UPDATE blobs SET data = substr(data, 1, 100) WHERE sha256 = ?",
            compute_sha256(content),
        )


def overwrite_blob(home, content):
    if (path := home / "backups" / compute_sha256(content)).exists():
        path.write_bytes(bytes(path.stat().st_size))
    else:
        run_sql(
            home,
            "file-mutation",
            "UPDATE blobs SET data = ? WHERE sha256 = ?",
            bytes(len(content)),
            compute_sha256(content),
        )


DAMAGE = pytest.mark.parametrize("damage", [truncate_blob, overwrite_blob])
SIZES = pytest.mark.parametrize("size", [10_000, 300_000], ids=["row", "file"])


@DAMAGE
@SIZES
async def test_delete_repairs_damaged_blob(tmp_path, damage, size):
    async with InProcessServer(tmp_path, "flow") as server:
        await server.agent.write("f", content := os.urandom(size))
        damage(server.home, content)
        deleted = await server.agent.delete("f")
        await server.reviewer.undo(deleted.id)
        assert server.read_files() == {"f": content}


@DAMAGE
@SIZES
def test_begin_repairs_damaged_baseline_blob(harness, damage, size):
    (harness.root / "f").write_bytes(content := os.urandom(size))
    stable_row_query = "SELECT 1 FROM baselines WHERE sha256 = ? AND signature <> 0"
    while not run_sql(harness.server.home, "file-mutation", stable_row_query, compute_sha256(content)):
        harness.run_captured("true")
    damage(harness.server.home, content)
    harness.undo_actions(harness.run_captured("rm f")[0])
    assert (harness.root / "f").read_bytes() == content


def test_begin_backs_up_uncovered_file_once_baseline_has_space(create_harness):
    harness = create_harness(capture__workspace_bytes="500KB")
    (harness.root / "small").write_bytes(os.urandom(300_000))
    (harness.root / "large").write_bytes(content := os.urandom(400_000))
    stable_row_query = "SELECT 1 FROM baselines WHERE path = 'large' AND node IS NULL AND signature <> 0"
    while not run_sql(harness.server.home, "file-mutation", stable_row_query):
        harness.run_captured("true")
    harness.run_captured("rm small")
    harness.undo_actions(harness.run_captured("rm large")[0])
    assert (harness.root / "large").read_bytes() == content


async def test_garbage_collection_after_wall_clock_jump_keeps_capture_open(tmp_path, monkeypatch):
    async with InProcessServer(tmp_path) as server:
        captures = server.contexts["file-mutation"].servicers["interlock.v1.FileMutationService"].captures
        job = Job(action_id="a" * 32, place=await server.reviewer.locate())
        async for _ in captures.begin_capture(BeginCaptureRequest(run_id=f"{job.action_id}.1", job=job)):
            pass
        jumped_ns = time.time_ns() + 60 * 86400 * 10**9
        with monkeypatch.context() as patch:
            patch.setattr(time, "time_ns", lambda: jumped_ns)
            await captures.collect_garbage()
        assert run_sql(server.home, "file-mutation", "SELECT count(*) FROM captures") == [(1,)]


@pytest.fixture
def small_disk_server(tmp_path):
    """A server whose databases and backups share a file system of 12 MiB, in its own mount namespace."""
    require_available(subprocess.run([*UNSHARE, "true"]).returncode == 0, "A mount namespace")
    (tmp_path / "disk").mkdir()
    with SubprocessServer(tmp_path, database="sqlite:///databases", capture__trace=False) as server:
        server.kill(signal_number=signal.SIGTERM)
        script = f"""cd {shlex.quote(str(tmp_path))} && mount -t tmpfs -o size=12m tmpfs disk
            for name in databases backups; do cp -a home/$name disk; mount --bind disk/$name home/$name; done
            exec "$@"
        """
        server.command = (*UNSHARE, "sh", "-ec", script, "sh", INTERLOCK)
        server.start()
        yield server


def test_end_with_many_small_files_leaves_space_for_later_outcomes(small_disk_server):
    server = small_disk_server
    action = server.approve_action(
        server.agent.run("for n in $(seq 200); do head -c 100K /dev/urandom > $n; done")
    )
    assert 0 < len(action.paths) < 200
    assert server.approve_action(server.agent.run("touch other"), "FAILED").reason == "STORAGE_FAILED"
    server.undo_action(action)
    assert len(server.read_files()) == 200 - len(action.paths)


def test_run_with_output_that_does_not_fit_ends_and_partial_read_fails(small_disk_server):
    server = small_disk_server
    server.approve_action(server.agent.run("head -c 30M /dev/urandom; touch done"))
    server.write_files({"text": b"line\n" * 2**21})
    read = server.agent.read("text")
    assert (get_state(read), read.reason) == ("FAILED", "STORAGE_FAILED")


def test_end_with_new_file_that_does_not_fit_reports_it_and_undo_keeps_it(small_disk_server):
    server = small_disk_server
    server.write_files({"notes": b"1\n"})
    action = server.approve_action(server.agent.run("echo 2 > notes; head -c 12M /dev/urandom > large"))
    assert [touched.path for touched in action.paths] == ["notes"]
    assert "large" in action.run.summary
    server.undo_action(action)
    assert {name: len(content) for name, content in server.read_files().items()} == {
        "notes": 2,
        "large": 12 * 2**20,
    }
    assert server.read_files()["notes"] == b"1\n"

    removal = server.approve_action(server.agent.run("rm large"), "FAILED")
    assert (removal.reason, (server.root / "large").exists()) == ("STORAGE_FAILED", True)


def test_end_with_overwritten_file_that_does_not_fit_keeps_both_contents(small_disk_server):
    server = small_disk_server
    server.write_files({"notes": b"only copy\n"})
    action = server.approve_action(server.agent.run("head -c 12M /dev/urandom > notes"))
    assert b"".join(server.reviewer.backup(action.id, "notes")) == b"only copy\n"
    undo = server.reviewer.undo(action.id, paths=["notes"])
    assert (get_state(undo), undo.reason) == ("FAILED", "STORAGE_FAILED")
    assert len(server.read_files()["notes"]) == 12 * 2**20
