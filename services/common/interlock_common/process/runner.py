"""Runs a program under a subreaper, streaming its output, until it and all its descendants have exited."""

import asyncio
import marshal
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

from interlock.errors import Reason, RequestError
from interlock_common.concurrency import run_in_thread
from interlock_common.tracer.config import TracerConfig

_SUBREAPER_COMMAND = (sys.executable, "-I", "-S", str(Path(__file__).with_name("subreaper.py")))
_MAX_READ_BYTES = 2**20  # The maximum pipe capacity, so one read drains the pipe.
_MAX_IDLE_SUBREAPERS = 2
_RULE_POLL_INTERVAL_SECONDS = 1.0


@dataclass(frozen=True)
class Program:
    """A command line with its working directory and complete environment."""

    arguments: Sequence[str]  # The first is an absolute path.
    directory: Path
    environment: Mapping[str, str]
    wrapped: bool = False  # The first process is a sandbox wrapper, which gets no SIGTERM.


@dataclass(frozen=True)
class TracerOptions:
    """A tracer's `config`, and the source of its current write rules, which is polled during the run."""

    config: TracerConfig
    fetch_write_rules: Callable[[], Awaitable[Any]]  # Returns None if the rules are unavailable.


@dataclass(frozen=True)
class ExitStatus:
    """How a program terminated."""

    exit_code: int  # As a shell reports it: 128 + N for signal N.
    stop_reason: Reason.ValueType | None  # None if it exited by itself.
    left_running: bool  # Whether any process had to be terminated.


class _Subreaper(NamedTuple):
    """A running subreaper.py and its control socket."""

    process: subprocess.Popen[bytes]
    control: socket.socket


# Pooled, because a subreaper takes longer to start than most commands take to run. Idle subreapers exit when
# this process does.
_idle_subreapers: list[_Subreaper] = []
_pool_lock = threading.Lock()


async def run_program(
    program: Program,
    write: Callable[[bytes], object],
    stop: asyncio.Future[Reason.ValueType],
    timeout: timedelta | None,
    streams: Sequence[socket.socket] = (),
    tracer_options: TracerOptions | None = None,
) -> ExitStatus:
    """Runs `program` until it exits, `stop` resolves or `timeout` elapses.

    Passes stdout and stderr to `write`, in the order written. Stdin is empty, and there is no terminal. If
    two `streams` are given, they become the program's stdin and stdout, and are closed here. With a
    `tracer_options`, the subreaper traces the program's writes, and finishes the spool before this returns.
    """
    loop = asyncio.get_running_loop()
    with ExitStack() as exit_stack:
        for stream in streams:
            exit_stack.enter_context(stream)
        subreaper = await run_in_thread(_acquire_subreaper)
        control, unless_pooled = subreaper.control, exit_stack.enter_context(ExitStack())
        unless_pooled.enter_context(control)
        output = _send_output_pipe(control, streams)
        exit_stack.callback(os.close, output)
        exit_stack.callback(loop.remove_reader, output)

        def read_output() -> None:
            with suppress(BlockingIOError):
                if data := os.read(output, _MAX_READ_BYTES):
                    write(data)
                else:
                    loop.remove_reader(output)

        loop.add_reader(output, read_output)
        await loop.sock_sendall(control, _encode_program(program, tracer_options))
        response_task = asyncio.ensure_future(loop.sock_recv(control, 3))
        exit_stack.callback(response_task.cancel)
        rules_sent = asyncio.Event()
        if tracer_options:
            refresh_task = asyncio.create_task(_refresh_write_rules(control, tracer_options, rules_sent))
            exit_stack.callback(refresh_task.cancel)
        timeout_seconds = None if timeout is None else timeout.total_seconds()
        awaited: list[asyncio.Future[Any]] = [response_task, stop]
        await asyncio.wait(awaited, timeout=timeout_seconds, return_when=asyncio.FIRST_COMPLETED)
        stop_reason = None
        if not response_task.done():
            stop_reason = stop.result() if stop.done() else Reason.TIMED_OUT
            with suppress(OSError):  # The subreaper may have just exited.
                control.shutdown(socket.SHUT_WR)
        response = await response_task  # Empty if the subreaper was killed.
        exit_code, left_running, has_exited = response or (0, False, False)
        read_output()  # Don't wait for EOF: an unrelated process may have received the pipe.
        # Rules that arrived after the command's end would be read as the next command.
        is_reusable = bool(response) and not (stop_reason or left_running or rules_sent.is_set())
        is_pooled = is_reusable and _release_subreaper(subreaper)
        if is_pooled:
            unless_pooled.pop_all()
    if not is_pooled:
        await run_in_thread(subreaper.process.wait)
    if not response and tracer_options:
        message = "The command's tracer died, so the command was killed. Its earlier writes are recorded."
        raise RequestError(Reason.EXECUTOR_FAILED, message)
    if not response:
        raise RequestError(
            Reason.EXECUTOR_FAILED, "The command's parent process was killed, and the command with it."
        )
    if has_exited and stop_reason == Reason.TIMED_OUT:
        stop_reason = None  # After a suspend, the timer fires before the response is read.
    return ExitStatus(exit_code, stop_reason, bool(left_running))


async def _refresh_write_rules(control: socket.socket, options: TracerOptions, sent: asyncio.Event) -> None:
    """Sends the write rules over `control` whenever they change, and sets `sent`."""
    current_rules = options.config.write_rules
    while True:
        await asyncio.sleep(_RULE_POLL_INTERVAL_SECONDS)
        if (write_rules := await options.fetch_write_rules()) not in (None, current_rules):
            current_rules = write_rules
            sent.set()
            with suppress(OSError):  # The command is being stopped.
                await asyncio.get_running_loop().sock_sendall(control, marshal.dumps(write_rules))


def _acquire_subreaper() -> _Subreaper:
    with _pool_lock:
        idle = _idle_subreapers.pop() if _idle_subreapers else None
    if idle:
        if idle.process.poll() is None:
            return idle
        idle.control.close()
    return _start_subreaper()


def _release_subreaper(subreaper: _Subreaper) -> bool:
    """Returns `subreaper` to the pool. Returns False if the pool is full."""
    with _pool_lock:
        if has_capacity := len(_idle_subreapers) < _MAX_IDLE_SUBREAPERS:
            _idle_subreapers.append(subreaper)
    return has_capacity


def _start_subreaper() -> _Subreaper:
    """Without `preexec_fn` this is a vfork, which copies no memory and runs none of gRPC's fork handlers."""
    with ExitStack() as unless_started:
        control, child_socket = socket.socketpair()
        unless_started.enter_context(control)
        with child_socket:
            subreaper = subprocess.Popen(
                _SUBREAPER_COMMAND,
                stdin=child_socket.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
        unless_started.pop_all()
    control.setblocking(False)
    return _Subreaper(subreaper, control)


def _send_output_pipe(control: socket.socket, streams: Sequence[socket.socket]) -> int:
    """Sends a new pipe and `streams` over `control`, and returns the pipe's read end.

    A pipe is never reused, since a daemon may still have the previous one open.
    """
    read_fd, write_fd = os.pipe()
    try:
        socket.send_fds(control, [b"."], [write_fd, *(stream.fileno() for stream in streams)])
    except OSError:
        os.close(read_fd)
        raise
    finally:
        os.close(write_fd)
        for stream in streams:
            stream.close()  # Otherwise its peer would see no EOF when the program closes it.
    os.set_blocking(read_fd, False)
    return read_fd


def _encode_program(program: Program, tracer_options: TracerOptions | None) -> bytes:
    """Serializes `program` with byte strings, which the subreaper's locale can't alter."""
    arguments = [os.fsencode(argument) for argument in program.arguments]
    environment = {os.fsencode(name): os.fsencode(value) for name, value in program.environment.items()}
    tracer_values = tuple(tracer_options.config) if tracer_options else None
    return marshal.dumps(
        (arguments, environment, os.fsencode(program.directory), program.wrapped, tracer_values)
    )


def filter_search_path(environment: Mapping[str, str], root: Path) -> str:
    """Returns the PATH of `environment` without relative entries and those inside `root`."""
    entries = filter(os.path.isabs, os.get_exec_path(environment))
    trusted = [entry for entry in entries if not Path(os.path.realpath(entry)).is_relative_to(root)]
    return os.pathsep.join(trusted) or os.defpath
