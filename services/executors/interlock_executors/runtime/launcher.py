"""Runs one program, optionally in the sandbox, and converts its exit status to a result."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from datetime import timedelta

from interlock.errors import Reason, RequestError
from interlock.executor import LiveRun
from interlock.units import format_duration
from interlock.v1 import executor_pb2 as pb
from interlock_common.process.runner import ExitStatus, Program, TracerOptions, run_program
from interlock_executors.runtime.run_once import build_stopped_result
from interlock_executors.runtime.sandbox import Sandbox, diagnose_sandbox_failure

_MAX_OUTPUT_TAIL_BYTES = 16 * 1024
_PRIVILEGE_ERROR_MARKERS = (b"no new privileges", b"effective uid is not 0", b"not installed setuid")
_PRIVILEGE_HINT = (
    "Tracing sets no_new_privs, so sudo and other setuid programs fail. "
    "An unconfined line that names sudo itself is scanned instead of traced."
)


def check_offline(run: LiveRun, sandbox: Sandbox, *, confined: bool) -> None:
    """Raises EXECUTOR_NOT_READY if `run` must be offline and `sandbox` can't enforce that."""
    if run.request.offline and not (confined and sandbox.can_isolate_network):
        message = "The policy gives this command no network, and only confinement can enforce that."
        raise RequestError(Reason.EXECUTOR_NOT_READY, f"{message} It was not run.")


async def launch_program(
    run: LiveRun,
    program: Program,
    sandbox_context: AbstractAsyncContextManager[Program] | None,
    timeout: timedelta | None,
    write: Callable[[bytes], object],
    tracer_options: TracerOptions | None,
) -> pb.Result:
    """Runs `program`, or the wrapper that `sandbox_context` yields, and passes its output to `write`."""
    output_tail = b""

    def forward_output(data: bytes) -> None:
        nonlocal output_tail
        output_tail = (output_tail + data[-_MAX_OUTPUT_TAIL_BYTES:])[-_MAX_OUTPUT_TAIL_BYTES:]
        write(data)

    async with sandbox_context or nullcontext(program) as effective_program:
        exit_status = await run_program(
            effective_program, forward_output, run.stop_reason, timeout, tracer_options=tracer_options
        )
    result = _build_result(exit_status, timeout)
    if tracer_options and any(marker in output_tail for marker in _PRIVILEGE_ERROR_MARKERS):
        write(f"interlock: {_PRIVILEGE_HINT}\n".encode())
        result.summary += f" {_PRIVILEGE_HINT}"
    elif sandbox_context and result.reason in (Reason.EXIT_CODE, Reason.TIMED_OUT):
        result.summary = (
            f"{result.summary} {diagnose_sandbox_failure(output_tail, offline=run.request.offline)}".strip()
        )
    return result


def _build_result(exit_status: ExitStatus, timeout: timedelta | None) -> pb.Result:
    if exit_status.stop_reason == Reason.TIMED_OUT and timeout:
        return build_stopped_result(
            Reason.TIMED_OUT, f"after {format_duration(timeout)}, and all that it started was ended"
        )
    if exit_status.stop_reason:
        return build_stopped_result(exit_status.stop_reason, "while the command ran")
    leftover_note = (
        " What it left running was ended; a server needs a background run."
        if exit_status.left_running
        else ""
    )
    return pb.Result(
        outcome=pb.OUTCOME_FAILED if exit_status.exit_code else pb.OUTCOME_SUCCEEDED,
        reason=Reason.EXIT_CODE if exit_status.exit_code else Reason.REASON_UNSPECIFIED,
        exit_code=exit_status.exit_code,
        summary=f"Exited with code {exit_status.exit_code}.{leftover_note}",
    )
