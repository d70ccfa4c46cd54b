"""`run_program`: output, exit status and termination of all descendants."""

import asyncio
import os
import shlex
import shutil
import signal
from datetime import timedelta

import pytest

from interlock.errors import Reason
from interlock_common.process import runner
from interlock_common.process.runner import Program, run_program
from support.checks import assert_raises_reason, wait_until
from support.commands import PYTHON, is_locked, make_lock_command

DAEMON = shlex.quote("import os, sys; os.setsid(); os.execvp('sh', sys.argv[1:])")
# Each detaches from the shell in a different way.
DETACHED_COMMAND_TEMPLATES = {
    "job": "{} &",
    "own group": "set -m; {} &",
    "own session": f'({PYTHON} -Sc {DAEMON} sh -c "{{}}" &);',
}


async def run_bash(line, directory, timeout=None, stop=None):
    output = bytearray()
    program = Program([shutil.which("bash"), "-c", line], directory, dict(os.environ))
    exit_status = await run_program(program, output.extend, stop or asyncio.Future(), timeout)
    return exit_status.exit_code, exit_status.stop_reason, bytes(output)


async def test_run_program_interleaves_output_in_order_with_empty_stdin(tmp_path):
    line = "for i in 1 2 3; do echo o$i; echo e$i > /dev/stderr; done; cat; exit 7"
    assert await run_bash(line, tmp_path) == (7, None, b"o1\ne1\no2\ne2\no3\ne3\n")


async def test_run_program_with_broken_pipe_prints_no_error(tmp_path):
    assert await run_bash("yes | head -1", tmp_path) == (0, None, b"y\n")


async def test_run_program_killed_by_signal_reports_shell_exit_code(tmp_path):
    assert await run_bash("kill -KILL 0", tmp_path) == (128 + signal.SIGKILL, None, b"")


async def test_run_program_passes_no_extra_descriptor(tmp_path):
    line = "for n in {3..99}; do [ -e /dev/fd/$n ] && echo $n; done; true"
    assert await run_bash(line, tmp_path) == (0, None, b"")


async def test_run_program_leaks_no_descriptor(tmp_path):
    await asyncio.gather(*(run_bash("sleep 0.1", tmp_path) for _ in range(5)))
    before = len(os.listdir("/dev/fd"))
    await asyncio.gather(*(run_bash("echo", tmp_path) for _ in range(5)))
    assert len(os.listdir("/dev/fd")) == before


async def test_run_program_replaces_killed_idle_subreaper(tmp_path):
    await run_bash("true", tmp_path)
    runner._idle_subreapers[-1].process.kill()
    runner._idle_subreapers[-1].process.wait()
    assert await run_bash("echo ran", tmp_path) == (0, None, b"ran\n")


async def test_run_program_reuses_subreaper_with_new_pipe(tmp_path):
    first = await run_bash("echo $PPID; kill -TERM $PPID; sleep 60", tmp_path)
    second, third = [
        (await run_bash("echo $PPID; ls -Li /dev/stdout", tmp_path))[2].split() for _ in range(2)
    ]
    assert first[2].split()[0] != second[0] == third[0]
    assert second[1] != third[1]


async def test_run_program_in_missing_directory_runs_nothing(tmp_path):
    exit_code, _, output = await run_bash("echo ran", tmp_path / "gone")
    assert exit_code == 126
    assert b"ran\n" not in output


@pytest.mark.parametrize("template", DETACHED_COMMAND_TEMPLATES.values(), ids=DETACHED_COMMAND_TEMPLATES)
async def test_run_program_terminates_detached_descendants(tmp_path, template):
    line = template.format(make_lock_command("lock")) + " until [ -s lock ]; do sleep 0.01; done"
    assert (await run_bash(line, tmp_path))[:2] == (0, None)
    assert not is_locked(tmp_path / "lock")


async def test_run_program_with_killed_subreaper_kills_command(tmp_path):
    with assert_raises_reason("EXECUTOR_FAILED"):
        await run_bash(
            f"{make_lock_command('lock')} & until [ -s lock ]; do sleep 0.01; done; kill -9 $PPID; wait",
            tmp_path,
        )
    await asyncio.to_thread(wait_until, lambda: not is_locked(tmp_path / "lock"))


async def test_run_program_timeout_allows_sigterm_handler(tmp_path):
    line = "trap 'echo cleaned; exit' TERM; sleep 60 & wait"
    assert (await run_bash(line, tmp_path, timedelta(seconds=0.5)))[1:] == (Reason.TIMED_OUT, b"cleaned\n")


async def test_run_program_kills_command_that_ignores_sigterm(tmp_path):
    stop = asyncio.Future()
    task = asyncio.create_task(run_bash(f"trap '' TERM; {make_lock_command('lock')}", tmp_path, stop=stop))
    await asyncio.to_thread(wait_until, lambda: is_locked(tmp_path / "lock"))
    stop.set_result(Reason.CANCELLED)
    assert (await task)[:2] == (128 + signal.SIGKILL, Reason.CANCELLED)
    assert not is_locked(tmp_path / "lock")
