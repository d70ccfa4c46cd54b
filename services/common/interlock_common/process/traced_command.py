"""The subreaper's side of a traced command. Uses only the standard library and the tracer."""

import errno
import marshal
import os
import select
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from interlock_common.tracer.config import TracerConfig
from interlock_common.tracer.trace import BlockedWrite, ImageFailure
from interlock_common.tracer.tracer import Tracer, TracingUnavailableError

_MAX_REPORTED_REFUSALS = 20
_IMAGE_FAILURE_CAUSES = {
    errno.EDQUOT: "its backup doesn't fit in backups.quota or on the disk",
    errno.ENOSPC: "the disk has no room for its backup",
}


class TracedCommand:
    """Runs one command under a tracer, and explains each refused write on the descriptor `output`.

    `tracer_values` are the fields of a `TracerConfig`.
    """

    def __init__(self, tracer_values: tuple[Any, ...], output: int) -> None:
        self._refusal_count = 0
        self._tracer = Tracer(TracerConfig(*tracer_values), self._report_refusal)
        self._output = os.dup(output)

    def spawn(
        self, arguments: list[bytes], environment: dict[bytes, bytes], redirections: dict[int, int]
    ) -> int:
        """Starts the command in a new process group, and returns its pid. Raises OSError.

        `redirections` maps each of the command's descriptors to one of this process.
        """

        def prepare_child() -> None:
            os.setpgid(0, 0)
            signal.signal(signal.SIGQUIT, signal.SIG_DFL)
            for target, source in redirections.items():
                os.dup2(source, target)

        try:
            return self._tracer.spawn(
                [os.fsdecode(argument) for argument in arguments],
                {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()},
                prepare_child,
            )
        except TracingUnavailableError as error:
            raise OSError(
                errno.ENOSYS, f"not run, because it can't be traced: {error}", arguments[0]
            ) from error

    def wait_for_input(self, descriptors: list[int], timeout_seconds: float | None) -> list[int]:
        """Handles notifications until one of `descriptors` is readable, and returns those that are.

        With `timeout_seconds`, it returns after the first batch of notifications at the latest.
        """
        tracer_fd = self._tracer.fileno()
        while True:
            readable = select.select([tracer_fd, *descriptors], [], [], timeout_seconds)[0]
            if tracer_fd in readable:
                readable.remove(tracer_fd)
                with self._report_failure():
                    self._tracer.handle_notifications()
            if readable or timeout_seconds is not None:
                return readable

    def read_write_rules(self, control: BinaryIO) -> bool:
        """Replaces the write rules with the next value on `control`. Returns False at EOF."""
        try:
            write_rules = marshal.load(control)
        except (EOFError, ConnectionError):
            return False
        self._tracer.set_write_rules(write_rules)
        return True

    def finish(self) -> None:
        """Finishes the spool, and closes all descriptors."""
        with self._report_failure():
            self._tracer.finish()
        os.close(self._output)

    @contextmanager
    def _report_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._write_message(f"The tracer failed: {error!r}")
            raise

    def _report_refusal(self, refusal: BlockedWrite | ImageFailure) -> None:
        self._refusal_count += 1
        if self._refusal_count > _MAX_REPORTED_REFUSALS:
            return
        path = os.fsdecode(refusal.path)
        if isinstance(refusal, BlockedWrite):
            self._write_message(f"Rule {refusal.rule} blocked a write to {path}. {refusal.reason}".strip())
        else:
            default_cause = f"it can't be backed up: {os.strerror(refusal.error_number)}"
            cause = _IMAGE_FAILURE_CAUSES.get(refusal.error_number, default_cause)
            self._write_message(f"{path} was left unchanged, because {cause}.")

    def _write_message(self, message: str) -> None:
        with suppress(OSError):  # The owner may have exited.
            os.write(self._output, f"interlock: {message}\n".encode(errors="backslashreplace"))
