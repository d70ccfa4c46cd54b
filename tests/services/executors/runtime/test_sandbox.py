"""What a confined command can access. The tests create every target themselves."""

import os
import socket
import subprocess
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import pytest

from interlock.v1.executor_pb2 import Job
from interlock_common.process.mounts import list_git_directories
from interlock_executors.runtime.temp_directories import SessionTempDirectories
from support.checks import get_state
from support.clocks import WallClock
from support.commands import PYTHON, require_bubblewrap
from support.subprocess_server import SubprocessServer

POLICY = """
[[rule]]
name = "offline"
decision = "ask"
who = ["offline"]
network = false

[[rule]]
name = "all"
decision = "allow"
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    require_bubblewrap()
    directory = tmp_path_factory.mktemp("confined")
    (directory / "policy.toml").write_text(POLICY)
    for name in ("user", "extra", "databases"):
        (directory / name).mkdir()
    options = {"terminal__writable": f'["{directory}/extra"]', "database": f"sqlite:///{directory}/databases"}
    server = SubprocessServer(directory, directory / "policy.toml", **options)
    # A PATH directory stays visible despite the /tmp mount, so only the read-only mount protects it.
    server.env |= {"HOME": str(directory / "user"), "PATH": f"{os.environ['PATH']}:{directory}"}
    server.test_directory = directory
    with server:
        yield server


def run_approved(server, line, agent=None, **options):
    agent = agent or server.agent
    action = agent.run(line, **options)
    if get_state(action) == "PENDING":
        action = server.reviewer.approve(action.id, action.digest)
    return action, agent.output(action.id)


def make_connect_command(family, address):
    return f'{PYTHON} -ISc "import socket; socket.socket(socket.{family}).connect({address!r})"'


@pytest.mark.parametrize(
    "line", ["echo x > ../theirs", "rm ../theirs", "ln -sf ../theirs link; echo x > link"]
)
def test_write_outside_workspace_fails_with_confinement_hint(server, line):
    server.write_files({"../theirs": b"theirs\n"})
    action, output = run_approved(server, f"cat ../theirs; {line}")
    assert (get_state(action), output[:7]) == ("FAILED", b"theirs\n")
    assert (server.test_directory / "theirs").read_bytes() == b"theirs\n"
    assert "Confinement" in action.guidance


def test_ordinary_failure_has_no_confinement_hint(server):
    assert "Confinement" not in run_approved(server, "echo 1 test failed; exit 1")[0].guidance


def test_confined_command_has_no_capabilities_and_own_pid_namespace(server):
    _, output = run_approved(
        server, f"grep CapEff /proc/self/status; test ! -e /proc/{server.processes['all'].pid} && echo alone"
    )
    assert output.split() == [b"CapEff:", b"0" * 16, b"alone"]


def test_confined_command_cannot_read_home_or_databases(server):
    # In a script, since the policy denies a line that names the home.
    line = "cat ../home/signing.key; find ../home ../databases -mindepth 1; touch ../home/policy.toml"
    server.write_files({"look.sh": line.encode()})
    action, output = run_approved(server, "bash look.sh 2> /dev/null")
    assert (get_state(action), output, (server.home / "policy.toml").exists()) == ("FAILED", b"", False)
    assert b"executors.sqlite" in run_approved(server, "ls ../databases", unconfined=True)[1]


def test_confined_command_can_write_caches_and_configured_paths(server):
    assert (
        get_state(run_approved(server, "touch ~/.cache/a ../extra/b && ! touch ~/.bashrc")[0]) == "EXECUTED"
    )
    assert [(server.test_directory / name).exists() for name in ("user/.cache/a", "extra/b")] == [True, True]


def test_temp_directory_persists_per_agent_session(server):
    first_agent, second_agent = (
        server.create_client("ada", "agent", session=name) for name in ("one", "other")
    )
    path = run_approved(server, "f=$(mktemp); echo kept > $f; echo $f", first_agent)[1].decode().strip()
    assert run_approved(server, f"cat {path}", first_agent)[1] == b"kept\n"
    assert (get_state(run_approved(server, f"cat {path}", second_agent)[0]), os.path.exists(path)) == (
        "FAILED",
        False,
    )


def test_confined_command_cannot_connect_to_outside_unix_socket(server):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(server.test_directory / "s"))
        listener.listen()
        assert get_state(run_approved(server, make_connect_command("AF_UNIX", "../s"))[0]) == "FAILED"
        assert (
            get_state(run_approved(server, make_connect_command("AF_UNIX", "../s"), unconfined=True)[0])
            == "EXECUTED"
        )


def test_network_is_available_unless_rule_disables_it(server):
    offline_agent = server.create_client("offline", "agent")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        line = make_connect_command("AF_INET", listener.getsockname())
        action, _ = run_approved(server, line, offline_agent)
        assert (action.reason, "Confinement" in action.guidance) == ("EXIT_CODE", True)
        assert run_approved(server, line, offline_agent, unconfined=True)[0].reason == "EXECUTOR_NOT_READY"
        with pytest.raises(BlockingIOError):
            listener.accept()
        assert get_state(run_approved(server, line)[0]) == "EXECUTED"
        listener.accept()[0].close()


def test_confined_commit_works_in_linked_worktree_and_subdirectory(server):
    main, linked = server.test_directory / "main", server.test_directory / "linked"
    (main / "sub").mkdir(parents=True)
    for command in (["init", "-q"], ["commit", "-qm0", "--allow-empty"], ["worktree", "add", "-q", linked]):
        server.run_git(*command, cwd=main)
    for directory in (linked, main / "sub"):
        server.reviewer.add_workspace(directory)
        agent = server.create_client("ada", "agent", workspace=directory)
        action, output = run_approved(
            server, "touch f && git add f && git commit -qm made && ! touch ../g", agent
        )
        assert get_state(action) == "EXECUTED", output
        assert server.run_git("log", "-1", "--format=%s", cwd=directory) == b"made\n"


def test_list_git_directories_ignores_forged_pointers(tmp_path):
    own_repository, other_repository, forged_worktree = (
        tmp_path / "mine",
        tmp_path / "theirs",
        tmp_path / "borrowing",
    )
    for directory in (own_repository, other_repository):
        subprocess.run(["git", "init", "-q", directory], check=True)
    (own_repository / ".git/commondir").write_text(str(other_repository))
    forged_worktree.mkdir()
    (forged_worktree / ".git").write_text(f"gitdir: {other_repository}/.git")
    assert (list_git_directories(own_repository), list_git_directories(forged_worktree)) == (
        [own_repository / ".git"],
        [],
    )


async def test_remove_unused_removes_only_expired_unused_directories(tmp_path):
    directories = SessionTempDirectories(tmp_path / "temporary", timedelta(days=1))
    expired_times = (time.time() - 2 * 86400,) * 2
    with directories.acquire_directory(Job()) as directory:
        (directory / "f").touch()
        os.utime(directory, expired_times)
        await directories.remove_unused(WallClock())
    await directories.remove_unused(WallClock())
    assert (directory / "f").exists()
    os.utime(directory, expired_times)
    await directories.remove_unused(WallClock())
    assert os.listdir(directory.parent) == []


async def test_remove_unused_removes_read_only_subdirectories():
    user = os.geteuid()
    os.seteuid(user or 1234)  # Root ignores file modes.
    try:
        with tempfile.TemporaryDirectory(dir="/tmp") as parent:
            directories = SessionTempDirectories(Path(parent, "temporary"), timedelta(days=1))
            os.mkdir(link_target := f"{parent}/elsewhere", 0o500)
            with directories.acquire_directory(Job()) as directory:
                (directory / "module/inner").mkdir(parents=True)
                (directory / "module/link").symlink_to(link_target)
                (directory / "module").chmod(0o500)
            os.utime(directory, (0, 0))
            await directories.remove_unused(WallClock())
            assert os.listdir(directory.parent) == []
            assert os.stat(link_target).st_mode & 0o777 == 0o500
    finally:
        os.seteuid(user)
