"""Confines programs with bubblewrap, if it is available."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from interlock.home import expand_user
from interlock.v1.executor_pb2 import Job, ProbeResponse
from interlock_common.concurrency import run_in_thread
from interlock_common.config.settings import Terminal
from interlock_common.process.bubblewrap import NO_NETWORK_OPTION, Bubblewrap, find_bubblewrap
from interlock_common.process.mounts import (
    TEMP_DIRECTORY,
    SandboxMounts,
    build_mount_arguments,
    list_git_directories,
)
from interlock_common.process.runner import Program
from interlock_executors.runtime.temp_directories import SessionTempDirectories

_DISABLED_REASON = "the setting terminal.confine is off"
_PERMISSION_ERROR_MARKERS = (
    b"read-only file system",
    b"erofs",
    b"bwrap: ",
    b"operation not permitted",
    b"no new privileges",
)
_SOCKET_ERROR_MARKERS = (b".sock", b"authentication agent")
_NETWORK_ERROR_MARKERS = (
    b"unreachable",
    b"resol",
    b"connection refused",
    b"eai_again",
    b"econnrefused",
    b"connect to",
)


class Sandbox:
    """Wraps programs in bubblewrap. It is unavailable until `probe` succeeds."""

    def __init__(
        self, settings: Terminal, hidden_paths: Sequence[Path], temp_directories: SessionTempDirectories
    ) -> None:
        self._settings = settings
        self._writable_paths = [expand_user(name).resolve() for name in settings.writable]
        self._hidden_paths = hidden_paths
        self._temp_directories = temp_directories
        self._bubblewrap = Bubblewrap("it has not been probed" if settings.confine else _DISABLED_REASON)

    @property
    def unavailable_reason(self) -> str:
        """Why commands are not confined. Empty if they are."""
        return self._bubblewrap.unavailable_reason

    @property
    def can_isolate_network(self) -> bool:
        """Whether bubblewrap can create a network namespace."""
        return self._bubblewrap.can_isolate_network

    async def probe(self) -> ProbeResponse:
        """Probes bubblewrap until it first works. A later failure fails commands, never unconfines them."""
        if self.unavailable_reason and self._settings.confine:
            self._bubblewrap = await run_in_thread(find_bubblewrap)
        return ProbeResponse(notes=[self.describe_confinement()], confined=not self.unavailable_reason)

    @asynccontextmanager
    async def wrap_program(
        self,
        program: Program,
        job: Job,
        *,
        read_only: bool,
        offline: bool,
        extra_writable: Sequence[Path] = (),
    ) -> AsyncIterator[Program]:
        """Yields `program` wrapped in bubblewrap. `extra_writable` adds directories and sockets."""
        with self._temp_directories.acquire_directory(job) as temp_directory:
            writable = [*self._writable_paths, *extra_writable]
            mounts = SandboxMounts(
                Path(job.place.workspace.root), read_only, temp_directory, writable, self._hidden_paths
            )
            arguments = [*self._bubblewrap.command, *([NO_NETWORK_OPTION] if offline else [])]
            arguments += await run_in_thread(build_mount_arguments, mounts, program.environment)
            arguments += ["--chdir", str(program.directory), "--", *program.arguments]
            environment = {**program.environment} | dict.fromkeys(
                ("TMPDIR", "TMP", "TEMP"), str(TEMP_DIRECTORY)
            )
            if "XDG_RUNTIME_DIR" in environment:
                environment["XDG_RUNTIME_DIR"] = str(TEMP_DIRECTORY)
            yield Program(arguments, program.directory, environment, wrapped=True)

    def list_writable_paths(self, root: str) -> list[str]:
        """Returns where a command confined to `root` can also write, other than caches and /tmp. Blocks."""
        return [str(path) for path in (*self._writable_paths, *list_git_directories(Path(root)))]

    def describe_confinement(self, *, read_only: bool = False) -> str:
        """Returns the note on confinement for a preview or a probe."""
        if reason := self.unavailable_reason:
            return f"Not confined, because {reason}. A command can change whatever the server can."
        if read_only:
            return "Confined by bubblewrap, with the workspace read-only."
        locations = ", ".join(
            ["the workspace", "its git directory", "package caches", *self._settings.writable]
        )
        return f"Confined by bubblewrap: writes only to {locations} and a temporary directory."


def diagnose_sandbox_failure(output_tail: bytes, *, offline: bool) -> str:
    """Returns a hint if `output_tail` suggests that the sandbox caused a failure, or an empty string."""
    text = output_tail.lower()
    if offline and any(marker in text for marker in _NETWORK_ERROR_MARKERS):
        return "Confinement may be the cause: the policy gives this command no network."
    if any(b"/tmp/" in line and b"no such file" in line for line in text.split(b"\n")):
        return "Confinement may be the cause: an agent session has a temporary directory of its own."
    if any(marker in text for marker in (*_PERMISSION_ERROR_MARKERS, *_SOCKET_ERROR_MARKERS)):
        return (
            "Confinement may be the cause: it stops writes outside the workspace and hides Unix sockets. "
            "If the command needs those, propose it again as unconfined."
        )
    return ""
