"""The tracer, on real processes and files."""

import errno
import os
import select
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

import interlock_common
import support
from interlock_common.process.bubblewrap import READ_ONLY_SYSTEM, find_bubblewrap
from interlock_common.tracer.config import TracerConfig
from interlock_common.tracer.file_access import copy_content
from interlock_common.tracer.spool import read_spool
from interlock_common.tracer.trace import BlockedWrite, ImageFailure
from interlock_common.tracer.tracer import Tracer, is_tracing_available

pytestmark = pytest.mark.skipif(bool(is_tracing_available()), reason="write tracing is unavailable")

SUPPORT_DIRECTORY = Path(support.__file__).parent
PYTHON = (os.path.realpath(sys.executable), "-I", "-S", "-B")
SYSTEM_PYTHON = ("/usr/bin/python3", *PYTHON[1:])  # Another user may be unable to read the one above.
AS_NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
SETUP_SCRIPT = "mkdir -p d/d e; for f in a b d/a d/d/b e/a; do echo $f > $f; done; ln b e/b; ln -s ../a d/e"


class Workspace:
    """A directory tree with a spool beside it. Only the tree is covered."""

    def __init__(self, directory):
        self.root, self.spool = directory / "root", directory / "spool"
        self.root.mkdir(parents=True)
        subprocess.run(["sh", "-c", SETUP_SCRIPT], cwd=self.root, check=True)
        self.rules = {"coverage": {b"/": False, bytes(self.root): True}}
        self.config = {
            "spool_directory": str(self.spool),
            "write_rules": self.rules,
            "workspace_roots": (bytes(self.root),),
        }

    def run_traced(self, *command, prefix=(), kill_step=0, **config):
        package_root = Path(interlock_common.__file__).parent.parent
        python = SYSTEM_PYTHON if prefix else PYTHON
        owner = [*python, SUPPORT_DIRECTORY / "tracer_owner.py", package_root, repr(self.config | config)]
        # Capturing the output also waits for processes that outlive a killed tracer.
        return subprocess.run([*prefix, *owner, str(kill_step), *command], cwd=self.root, capture_output=True)

    def read_paths(self, spool=None):
        return {
            os.path.relpath(os.fsdecode(p.path), self.root): p for p in read_spool(spool or self.spool).paths
        }

    def read_tree(self):
        tree = {}
        for path in (self.root, *self.root.rglob("*")):
            mode = path.lstat().st_mode
            content = path.read_bytes() if stat.S_ISREG(mode) else b""
            target = os.readlink(bytes(path)) if stat.S_ISLNK(mode) else b""
            names = sorted(os.listxattr(path, follow_symlinks=False))
            xattrs = tuple(
                (os.fsencode(name), os.getxattr(path, name, follow_symlinks=False)) for name in names
            )
            tree[bytes(path)] = (mode, content, target, xattrs)
        return tree

    def start_script(self, script, **options):
        tracer = Tracer(TracerConfig(**self.config), **options)
        return tracer, tracer.spawn(["sh", "-c", script], os.environ, lambda: os.chdir(self.root))


@pytest.fixture
def directory():
    """A temporary directory that another user can enter, unlike `tmp_path`."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        yield Path(name).resolve()


@pytest.fixture
def workspace(directory):
    return Workspace(directory)


def describe_state(state):
    return state and (
        state.st_mode,
        read_image(state) if state.kind == "file" else b"",
        state.target,
        state.xattrs,
    )


def read_image(state):
    return Path(state.image).read_bytes()


def handle_until(tracer, condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        select.select([tracer], [], [], 0.01)
        tracer.handle_notifications()


def finish_script(tracer, pid):
    handle_until(tracer, lambda: os.waitpid(pid, os.WNOHANG)[0])
    tracer.finish()


def get_sandbox_command(*options):
    bubblewrap = find_bubblewrap()
    if bubblewrap.unavailable_reason:
        pytest.skip(bubblewrap.unavailable_reason)
    return (*bubblewrap.command, *READ_ONLY_SYSTEM, *options)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("is_sandboxed", [False, True], ids=["bare", "bubblewrap"])
@pytest.mark.parametrize("prefix", [(), AS_NOBODY], ids=["own-user", "nobody"])
def test_trace_of_generated_program_equals_full_comparison(directory, workspace, prefix, is_sandboxed, seed):
    sandbox = get_sandbox_command("--bind", workspace.root, workspace.root) if is_sandboxed else ()
    if prefix:
        probe = [*prefix, *sandbox, *SYSTEM_PYTHON, "-c", f"import tomllib; open({__file__!r})"]
        if not shutil.which("setpriv") or subprocess.run(probe, capture_output=True).returncode:
            pytest.skip("nobody can't run the tests' scripts with a system Python 3.11")
        subprocess.run(["chown", "-hR", "65534:65534", directory], check=True)
    before = workspace.read_tree()
    program = (
        SUPPORT_DIRECTORY / "file_call_program.py",
        f"{seed}{is_sandboxed}{prefix}",
        str(40 * (seed + 1)),
    )
    result = workspace.run_traced(*sandbox, *(SYSTEM_PYTHON if prefix else PYTHON), *program, prefix=prefix)
    assert (result.returncode, result.stderr) == (0, b"")
    after, trace = workspace.read_tree(), read_spool(workspace.spool)
    expected = {path: (before.get(path), after.get(path)) for path in before | after}
    expected = {path: states for path, states in expected.items() if states[0] != states[1]}
    traced = {path.path: (describe_state(path.before), describe_state(path.after)) for path in trace.paths}
    assert expected
    assert {path: states for path, states in traced.items() if states[0] != states[1]} == expected
    assert [path.path for path in trace.paths if path.is_contended or not path.is_after_known] == []
    assert trace.is_complete
    assert not trace.untraced


@pytest.mark.slow
def test_tracer_killed_at_each_step_loses_no_before_image(directory):
    for kill_step in range(1, 100):
        workspace = Workspace(directory / str(kill_step))
        before = workspace.read_tree()
        result = workspace.run_traced(
            "sh", "-c", "rm a; echo x > b; mv d/d f; mv e/a d/a", kill_step=kill_step
        )
        kept = {path.path: describe_state(path.before) for path in read_spool(workspace.spool).paths}
        assert {path: state for path, state in (workspace.read_tree() | kept).items() if state} == before
        if result.returncode != -signal.SIGKILL:
            break
    assert result.returncode == 0
    assert kill_step > 20


def test_write_through_bind_mount_is_recorded_at_host_path(workspace):
    sandbox = get_sandbox_command("--bind", workspace.root / "d", "/mnt", "--tmpfs", workspace.root / "e")
    workspace.run_traced(*sandbox, "sh", "-c", "rm /mnt/a; echo private > e/a; rm a")
    assert list(workspace.read_paths()) == ["d/a"]


def test_call_without_room_for_image_fails_and_keeps_data(workspace):
    assert workspace.run_traced("rm", "a", byte_budget=1).returncode == 1
    assert (workspace.root / "a").read_bytes() == b"a\n"
    assert read_spool(workspace.spool).image_failures == (
        ImageFailure(bytes(workspace.root / "a"), errno.EDQUOT),
    )


def test_call_without_room_proceeds_if_missing_images_are_allowed(workspace):
    assert workspace.run_traced("rm", "a", byte_budget=1, allow_missing_images=True).returncode == 0
    assert workspace.read_paths()["a"].is_before_image_missing


def test_before_image_evicts_after_image(workspace):
    assert workspace.run_traced("sh", "-c", "echo 123 > new; rm a", byte_budget=4).returncode == 0
    paths = workspace.read_paths()
    assert (read_image(paths["a"].before), paths["new"].after.image) == (b"a\n", "")


def test_rule_blocks_rename_of_ancestor_directory(workspace):
    protected_path = bytes(workspace.root / "d/d/b")
    workspace.rules["rules"] = [{"name": "protected", "reason": "why", "paths": [protected_path]}]
    assert workspace.run_traced("sh", "-c", "mkdir -p d/d && mv d f").returncode == 1
    assert read_spool(workspace.spool).blocked == (BlockedWrite(protected_path, "protected", "why"),)
    assert os.path.exists(protected_path)


def test_move_to_skipped_path_is_deletion_with_independent_image(workspace):
    workspace.run_traced("sh", "-c", "mv a ../moved; echo changed > ../moved")
    (path,) = workspace.read_paths().values()
    assert (read_image(path.before), path.after) == (b"a\n", None)


def test_failed_unlink_leaves_no_link_to_live_file(workspace):
    workspace.run_traced("rmdir", "a")
    assert (workspace.read_paths(), (workspace.root / "a").stat().st_nlink) == ({}, 1)


def test_new_generated_file_has_only_signature(workspace):
    workspace.run_traced("sh", "-c", "mkdir node_modules; echo x > node_modules/x")
    after = workspace.read_paths()["node_modules/x"].after
    assert (after.size, after.image) == (2, "")


def test_second_tracer_continues_spool(workspace):
    for text in ("first", "second"):
        workspace.run_traced("sh", "-c", f"echo {text} > a")
    path = workspace.read_paths()["a"]
    assert (read_image(path.before), read_image(path.after), path.is_contended) == (
        b"a\n",
        b"second\n",
        False,
    )


@pytest.mark.parametrize(
    ("ending", "expected"), [(":", (b"one\n", False)), ("echo two > a", (b"two\n", True))]
)
def test_later_save_by_other_process_is_not_attributed(workspace, ending, expected):
    tracer, pid = workspace.start_script(f"echo one > a; until [ -e resume ]; do sleep 0.01; done; {ending}")
    handle_until(tracer, lambda: any(path.is_after_known for path in workspace.read_paths().values()))
    (workspace.root / "a").write_bytes(b"saved by a person\n")
    (workspace.root / "resume").touch()
    finish_script(tracer, pid)
    path = workspace.read_paths()["a"]
    assert (read_image(path.after), path.is_contended) == expected


def test_rotate_spool_carries_over_open_file(directory, workspace):
    tracer, pid = workspace.start_script(
        "{ echo one; until [ -e resume ]; do sleep 0.01; done; echo two; } > a"
    )
    handle_until(tracer, lambda: (workspace.root / "a").read_bytes() == b"one\n")
    tracer.rotate_spool(str(directory / "second"))
    assert not tracer.has_records()
    (workspace.root / "resume").touch()
    handle_until(tracer, tracer.has_records)
    finish_script(tracer, pid)
    paths = workspace.read_paths()["a"], workspace.read_paths(directory / "second")["a"]
    assert [(read_image(path.before), read_image(path.after), path.is_contended) for path in paths] == [
        (b"a\n", b"one\n", False),
        (b"one\n", b"one\ntwo\n", False),
    ]


@pytest.mark.parametrize("path", ["a", "node_modules/a"])
def test_rotate_spool_during_writes_continues_from_after_image(directory, workspace, monkeypatch, path):
    (workspace.root / "node_modules").mkdir()
    tracer, pid = workspace.start_script(
        f"{{ echo one; until [ -e resume ]; do sleep 0.01; done; }} > {path}"
    )
    file_path = workspace.root / path
    handle_until(tracer, lambda: file_path.exists() and file_path.read_bytes() == b"one\n")

    def copy_then_append(source_fd, target_fd, size):
        copy_content(source_fd, target_fd, size)
        with file_path.open("ab") as file:
            file.write(b"two\n")

    with monkeypatch.context() as patch:
        patch.setattr("interlock_common.tracer.images.copy_content", copy_then_append)
        tracer.rotate_spool(str(directory / "second"))
    (workspace.root / "resume").touch()
    finish_script(tracer, pid)
    first, second = workspace.read_paths()[path], workspace.read_paths(directory / "second")[path]
    assert read_image(first.after) == read_image(second.before) == b"one\n"
    assert read_image(second.after) == b"one\ntwo\n"


def test_io_uring_setup_fails_with_enosys(workspace):
    code = "import ctypes; ctypes.CDLL(None, use_errno=True).syscall(425, 1, 0); print(ctypes.get_errno())"
    assert int(workspace.run_traced(*PYTHON, "-c", code).stdout) == errno.ENOSYS


def test_call_of_foreign_abi_marks_trace_untraced(workspace):
    workspace.run_traced(*PYTHON, "-c", "import ctypes; ctypes.CDLL(None).syscall(0x40000000 + 39)")
    assert read_spool(workspace.spool).untraced


SPAWN_MISSING_PROGRAM = """
import ast, os, sys
from interlock_common.tracer.config import TracerConfig
from interlock_common.tracer.tracer import Tracer

descriptors = set(os.listdir("/proc/self/fd"))
tracer = Tracer(TracerConfig(**ast.literal_eval(sys.argv[1])))
try:
    tracer.spawn(["no-such-program"], os.environ)
except FileNotFoundError:
    tracer.finish()
    print(sorted(set(os.listdir("/proc/self/fd")) - descriptors))
"""


def test_spawn_of_missing_program_raises_and_leaks_no_descriptor(workspace):
    # A separate process, because other tests' threads open and close descriptors in this one.
    command = [sys.executable, "-c", SPAWN_MISSING_PROGRAM, repr(workspace.config)]
    assert subprocess.check_output(command, text=True) == "[]\n"
