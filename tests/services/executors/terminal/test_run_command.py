"""The `interlock run` subcommand: arguments, output, exit codes and cancellation."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from support.checks import get_state, wait_until
from support.commands import is_locked, make_lock_command
from support.subprocess_server import INTERLOCK, SubprocessServer

# A server whose backup blocks while the workspace has a file named `scanning`.
SLOW_SCAN_SERVER_SCRIPT = """
import asyncio, os, sys
from interlock.v1.capture_pb2 import BeginCaptureResponse
from interlock_cli.main import main
from interlock_file_mutation.servicer import FileMutationServicer

async def begin_slow_capture(self, request, caller, begin=FileMutationServicer.BeginCapture):
    while os.path.exists(request.job.place.workspace.root + "/scanning"):
        yield BeginCaptureResponse(done=7, total=9000)
        await asyncio.sleep(0.05)
    async for step in begin(self, request, caller):
        yield step

FileMutationServicer.BeginCapture = begin_slow_capture
sys.exit(main())
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with SubprocessServer(tmp_path_factory.mktemp("run")) as server:
        yield server


@contextmanager
def launch_cli_run(server, *arguments, env=None):
    options = {"cwd": server.root, "env": server.env | (env or {})}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([INTERLOCK, "run", *arguments], **options, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def get_latest_action(server):
    return next(server.reviewer.actions(limit=1))


def test_run_single_argument_passes_through_output_and_exit_code(server):
    result = server.run_cli("run", r"printf 'a\377' | tee f; exit 42")
    assert (result.returncode, result.stdout) == (42, b"a\xff")


def test_run_multiple_arguments_are_quoted(server):
    result = server.run_cli("run", "--", "printf", "[%s]", "a b", "$HOME", "--", "--json", "", "; ls")
    assert (result.returncode, result.stdout, result.stderr) == (0, b"[a b][$HOME][--][--json][][; ls]", b"")


def test_run_uses_current_directory(server):
    server.write_files({"sub/inner": b""})
    assert server.run_cli("run", "ls", "-1", cwd=server.root / "sub").stdout == b"inner\n"


def test_run_exit_code_distinguishes_timeout_rejection_and_usage_error(server):
    argument_lists = [("--timeout", "100ms", "sleep 30"), ("--timeout", "0", "true"), ("--",)]
    assert [server.run_cli("run", *arguments).returncode for arguments in argument_lists] == [124, 125, 2]


@pytest.mark.parametrize(
    ("decision", "expected"), [("approve", (b"ran\n", 0)), ("reject", (b"", 125)), (None, (b"", 130))]
)
def test_run_pending_action_prints_notice_and_waits_for_decision(server, decision, expected):
    with launch_cli_run(
        server, "touch f; echo ran", env={"INTERLOCK_TOKEN": server.issue_token("ada", "agent")}
    ) as process:
        notice, action = process.stderr.readline(), get_latest_action(server)
        assert notice.startswith(action.id[:4].encode())
        if decision == "approve":
            server.approve_action(action)
        elif decision == "reject":
            server.reviewer.reject(action.id)
        else:
            process.send_signal(signal.SIGINT)
        assert (process.communicate()[0], process.returncode) == expected
    assert get_state(get_latest_action(server)) != "PENDING"


def test_run_sigint_cancels_command(server):
    with launch_cli_run(server, f"echo up; {make_lock_command('lock')}") as process:
        assert process.stdout.readline() == b"up\n"
        wait_until(lambda: is_locked(server.root / "lock"))
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert (process.returncode, get_state(get_latest_action(server)), is_locked(server.root / "lock")) == (
        130,
        "CANCELLED",
        False,
    )


def test_run_closed_stdout_cancels_command(server):
    with launch_cli_run(server, "while echo y; do sleep 0.01; done") as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.wait(), get_state(get_latest_action(server))) == (141, "CANCELLED")


def test_run_background_returns_while_command_executes(server):
    result = server.run_cli("run", "--json", "--background", "sleep 60")
    assert result.returncode == 0
    assert get_state(server.reviewer.cancel(json.loads(result.stdout)["id"])) == "CANCELLED"


def test_run_slow_backup_prints_progress_to_stderr(tmp_path):
    with SubprocessServer(tmp_path, command=(sys.executable, "-c", SLOW_SCAN_SERVER_SCRIPT)) as server:
        server.write_files({"scanning": b""})
        with launch_cli_run(server, "touch f; echo ran") as process:
            assert (b"7 of 9,000" in process.stderr.readline(), server.read_files()) == (
                True,
                {"scanning": b""},
            )
            (server.root / "scanning").unlink()
            assert (process.communicate()[0], process.returncode) == (b"ran\n", 0)
