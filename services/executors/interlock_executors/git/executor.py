"""The executor of the `git` family."""

import asyncio
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

from interlock.errors import InterlockError, Reason, RequestError
from interlock.executor import Executor, LiveRun
from interlock.v1 import executor_pb2 as pb
from interlock.v1.registry_pb2 import Kind
from interlock.version import VERSION
from interlock_common.concurrency import run_in_thread
from interlock_common.config.settings import Settings
from interlock_common.process.runner import Program, TracerOptions
from interlock_executors.git.environment import build_git_environment
from interlock_executors.git.operations.push import list_credential_sockets, redact_secrets
from interlock_executors.git.planner import GitPlan, GitPlanner
from interlock_executors.runtime.delivery_locks import DeliveryLockClient
from interlock_executors.runtime.environment import to_read_only_environment
from interlock_executors.runtime.launcher import check_offline, launch_program
from interlock_executors.runtime.run_once import BACKUP_TIMEOUT_MARGIN, AtMostOnceRunner, Work
from interlock_executors.runtime.sandbox import Sandbox
from interlock_executors.runtime.write_tracing import WriteTracing, describe_capture_method

_READ_ONLY_ROLLBACK = "It changes nothing."
_UNDO_ROLLBACK = "Undo, while the refs and the index are as it left them."
_KINDS = {
    "status": ("Lists the changed files.", _READ_ONLY_ROLLBACK),
    "diff": ("Prints changes as a patch.", _READ_ONLY_ROLLBACK),
    "commit": ("Commits what is staged, some paths, or all changes.", _UNDO_ROLLBACK),
    "branch": ("Lists, creates or deletes branches.", _UNDO_ROLLBACK),
    "switch": ("Checks out a branch or a commit.", _UNDO_ROLLBACK),
    "stash": ("Lists, pushes, pops, applies or drops stashes.", _UNDO_ROLLBACK),
    "revert": ("Reverses a commit with another.", _UNDO_ROLLBACK),
    "merge": ("Merges a commit, or continues or aborts a merge.", _UNDO_ROLLBACK),
    "push": ("Sets or deletes a branch on a remote.", "None. A push can't be undone."),
}
_MAX_LINE_BYTES = 2**20


class GitExecutor(Executor):
    """Plans git operations against pinned repository state, and runs them if that state is unchanged."""

    family = "git"
    version = VERSION

    def __init__(
        self,
        runner: AtMostOnceRunner,
        delivery_locks: DeliveryLockClient,
        sandbox: Sandbox,
        tracing: WriteTracing,
        settings: Settings,
    ) -> None:
        self._runner = runner
        self._delivery_locks = delivery_locks
        self._sandbox = sandbox
        self._tracing = tracing
        self._timeout = settings.terminal.timeout
        pass_patterns = settings.terminal.pass_environment
        self._environment = build_git_environment(os.environ, pass_patterns)
        self._push_environment = build_git_environment(os.environ, [*pass_patterns, "SSH_AUTH_SOCK"])
        self._planner = GitPlanner(self._environment, settings.limits.paths)
        self._workspace_locks = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self._git_path = ""
        self.kinds = [
            Kind(
                name=name,
                description=description,
                input_schema="interlock.v1.Git",
                cleanup="Every process that git or a hook started is ended.",
                rollback=rollback,
            )
            for name, (description, rollback) in _KINDS.items()
        ]
        for kind in self.kinds:
            kind.timeout.FromTimedelta(self._timeout)

    async def probe(self) -> pb.ProbeResponse:
        self._git_path = shutil.which("git") or ""
        if not self._git_path:
            return pb.ProbeResponse(
                unmet_requirements=["git is not on the server's PATH."], guidance="Install git."
            )
        response = await self._sandbox.probe()
        response.notes.append(describe_capture_method(self._tracing.unavailable_reason))
        response.traced = not self._tracing.unavailable_reason
        return response

    async def plan(self, job: pb.Job) -> pb.Plan:
        git_plan = await self._build_plan(job, for_preview=True)
        await self._delivery_locks.require_unlocked(job, git_plan.facts)
        plan = pb.Plan(
            digest=git_plan.digest, pinned=git_plan.pinned, facts=git_plan.facts, preview=git_plan.preview
        )
        plan.preview.notes.extend(self._iter_preview_notes(job, git_plan))
        plan.timeout.FromTimedelta(self._timeout + BACKUP_TIMEOUT_MARGIN)
        return plan

    async def execute(self, run: LiveRun) -> pb.Result:
        # Serialized, so that the second of two commits planned on one HEAD is detected as stale.
        lock = self._workspace_locks[run.request.job.place.workspace.root]
        async with lock if run.request.facts.undoable else nullcontext():
            result = await self._runner.execute_once(run, partial(self._prepare_work, run))
        # Capture lists only changed files, so it misses the flags of a secret that was only committed.
        path_flags = {flag for touched in run.request.facts.paths for flag in touched.flags}
        result.facts.flags[:] = sorted(path_flags.union(result.facts.flags))
        return result

    async def _build_plan(self, job: pb.Job, *, for_preview: bool = False) -> GitPlan:
        confined = not (job.proposal.git.unconfined or self._sandbox.unavailable_reason)
        return await run_in_thread(
            partial(self._planner.plan, job, confined=confined, for_preview=for_preview)
        )

    def _iter_preview_notes(self, job: pb.Job, git_plan: GitPlan) -> Iterator[str]:
        script = git_plan.script
        if script.precomputed_output is not None:
            return
        if not script.read_only:
            yield "The repository's hooks run, as they would for you."
        if git_plan.facts.undoable:
            yield describe_capture_method(self._tracing.unavailable_reason)
        if job.proposal.git.unconfined:
            yield "Not confined, by request. A hook can change whatever the server can."
            return
        yield self._sandbox.describe_confinement(read_only=script.read_only)
        if git_plan.confined and script.remote:
            remote_note = " It may write to the remote's directory." if script.remote.git_directories else ""
            yield f"It can reach the SSH agent and git's credential cache.{remote_note}"

    async def _revalidate_plan(self, run: LiveRun) -> GitPlan | None:
        """Replans `run`. Returns None if planning fails or the digest differs from the approved one."""
        try:
            git_plan = await self._build_plan(run.request.job)
        except InterlockError:
            return None  # Replanning the stale action reports the error to the caller.
        return git_plan if git_plan.digest == run.request.digest else None

    async def _prepare_work(self, run: LiveRun) -> Work | None:
        git_plan = await self._revalidate_plan(run)
        if not (git_plan and await self._delivery_locks.can_start(run.request.job, git_plan.facts)):
            return None
        check_offline(run, self._sandbox, confined=git_plan.confined)
        captured = git_plan.facts.undoable
        traced = captured and not self._tracing.unavailable_reason
        return Work(partial(self._run_script, run, git_plan, traced), captured, self._timeout, traced=traced)

    async def _run_script(self, run: LiveRun, git_plan: GitPlan, traced: bool, byte_budget: int) -> pb.Result:
        script = git_plan.script
        if script.precomputed_output is not None:
            run.write(script.precomputed_output)
            return pb.Result(outcome=pb.OUTCOME_SUCCEEDED, exit_code=0)
        # Revalidate, because the first backup of a workspace can take minutes.
        if git_plan.facts.undoable and not await self._revalidate_plan(run):
            message = "The repository changed during the backup, and nothing was done. Propose it again."
            raise RequestError(Reason.FILE_CHANGED, message)
        tracer_options = await self._tracing.build_options(run, byte_budget) if traced else None
        with (
            _write_input_files(git_plan),
            _open_redacting_writer(run, script.remote.secrets if script.remote else ()) as write,
        ):
            for command in script.commands:
                result = await self._run_command(run, git_plan, command, write, tracer_options)
                if result.outcome != pb.OUTCOME_SUCCEEDED:
                    break
        if result.HasField("exit_code"):
            await run_in_thread(self._summarize_result, run.request.job, git_plan, result)
        return result

    async def _run_command(
        self,
        run: LiveRun,
        git_plan: GitPlan,
        command: Sequence[str],
        write: Callable[[bytes], None],
        tracer_options: TracerOptions | None,
    ) -> pb.Result:
        job, script = run.request.job, git_plan.script
        environment = self._push_environment if script.remote else self._environment
        if script.read_only:
            environment = to_read_only_environment(environment, Path(job.place.workspace.root))
        directory = git_plan.repository.worktree
        program = Program([self._git_path, *command], directory, environment | {"PWD": str(directory)})
        push_paths = [*script.remote.git_directories, *list_credential_sockets()] if script.remote else ()
        sandbox_context = self._sandbox.wrap_program(
            program,
            job,
            read_only=script.read_only,
            offline=run.request.offline,
            extra_writable=push_paths,
        )
        return await launch_program(
            run, program, sandbox_context if git_plan.confined else None, self._timeout, write, tracer_options
        )

    def _summarize_result(self, job: pb.Job, git_plan: GitPlan, result: pb.Result) -> None:
        """Sets the summary and reason of `result` from the exit code and repository state. Blocks."""
        script = git_plan.script
        result.summary = (
            f"{result.summary} See its output for the cause." if result.exit_code else script.success_summary
        )
        if not (script.conflict_guidance or script.expected_tree):
            return
        with self._planner.open_view(job) as after:
            if result.exit_code and script.conflict_guidance and after.temp_index.conflicts:
                conflicts = after.format_paths(after.temp_index.conflicts)
                result.reason = Reason.MERGE_CONFLICT
                result.summary = f"Conflicts in {conflicts}. {script.conflict_guidance}"
            elif result.exit_code and after.in_progress:
                result.summary += f" The {after.in_progress} is in progress: continue or abort it."
            elif not result.exit_code and script.expected_tree:
                result.summary += f" HEAD is now {after.head[:12]}."
                if after.head_tree != script.expected_tree:
                    result.summary += (
                        " A hook, filter or merge driver made its content differ from the preview."
                    )


@contextmanager
def _write_input_files(git_plan: GitPlan) -> Iterator[None]:
    """Creates the script's input files, and removes them on exit."""
    files = {git_plan.repository.worktree / name: data for name, data in git_plan.script.inputs.items()}
    try:
        for path, data in files.items():
            path.unlink(missing_ok=True)  # A command may have left a symlink here.
            with path.open("xb") as file:
                file.write(data)
        yield
    finally:
        for path in files:
            path.unlink(missing_ok=True)


@contextmanager
def _open_redacting_writer(run: LiveRun, secrets: Sequence[str]) -> Iterator[Callable[[bytes], None]]:
    """Yields a function that writes to the output of `run` with `secrets` redacted.

    Hooks receive the remote's URL and may print it. Output is line-buffered, so that no secret is split.
    """
    if not secrets:
        yield run.write
        return
    buffer = bytearray()

    def flush_buffer(end: int) -> None:
        run.write(os.fsencode(redact_secrets(os.fsdecode(bytes(buffer[:end])), secrets)))
        del buffer[:end]

    def write_output(data: bytes) -> None:
        buffer.extend(data)
        flush_buffer(len(buffer) if len(buffer) > _MAX_LINE_BYTES else buffer.rfind(b"\n") + 1)

    try:
        yield write_output
    finally:
        flush_buffer(len(buffer))
