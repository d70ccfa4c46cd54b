"""The executor of the `terminal` family."""

import hashlib
import os
import shutil
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from pathlib import Path

from interlock.errors import InterlockError, Reason, RequestError
from interlock.executor import Executor, LiveRun
from interlock.units import format_duration, to_nanoseconds
from interlock.v1 import executor_pb2 as pb
from interlock.v1.action_pb2 import FLAG_IRREVERSIBLE, FLAG_SET_UP, FLAG_UNCONFINED
from interlock.v1.identity_pb2 import ROLE_REVIEWER
from interlock.v1.registry_pb2 import Kind
from interlock.version import VERSION
from interlock_common.concurrency import run_in_thread
from interlock_common.config.settings import Settings
from interlock_common.process.runner import Program
from interlock_common.service.delegated_runs import CaptureScope, DelegatedRuns, mark_delegated, plan_burst
from interlock_common.workspace import paths
from interlock_executors.runtime.capture_client import describe_capture_exclusions
from interlock_executors.runtime.delivery_locks import DeliveryLockClient
from interlock_executors.runtime.environment import build_command_environment, to_read_only_environment
from interlock_executors.runtime.launcher import check_offline, launch_program
from interlock_executors.runtime.nested_workspaces import NestedWorkspaces
from interlock_executors.runtime.run_once import BACKUP_TIMEOUT_MARGIN, AtMostOnceRunner, Work
from interlock_executors.runtime.sandbox import Sandbox
from interlock_executors.runtime.write_tracing import WriteTracing, describe_capture_method
from interlock_executors.terminal.analysis.analyzer import analyze_command_line
from interlock_executors.terminal.analysis.tamper_detection import is_tampering
from interlock_executors.terminal.analysis.untraced_programs import needs_privileges, uses_daemon
from interlock_executors.terminal.bytecode import drop_bytecode
from interlock_executors.terminal.losses.analysis import find_losses, flag_losses
from interlock_executors.terminal.losses.collector import Losses
from interlock_executors.terminal.losses.coverage import Boundary
from interlock_executors.terminal.losses.traced_coverage import TraceLimits

_MAX_LINE_BYTES = 128 * 1024 - 1  # Linux's limit on the length of one argument.
_MAX_TIMEOUT = timedelta(days=365)


@dataclass(frozen=True)
class _CommandPlan:
    """A validated and analyzed command, with the conditions under which it will run."""

    job: pb.Job
    facts: pb.Facts
    timeout: timedelta | None  # None for a background run.
    confined: bool
    read_only: bool
    untraced_reason: str  # Why a capture would scan. Empty if it would trace.
    losses: Losses = field(default_factory=Losses)

    @property
    def captured(self) -> bool:
        return not self.read_only

    @property
    def traced(self) -> bool:
        return self.captured and not self.untraced_reason

    @property
    def also_scan(self) -> bool:
        proposal = self.job.proposal
        return (
            self.traced and not proposal.delegated and (proposal.command.also_scan or uses_daemon(self.facts))
        )

    @property
    def drops_bytecode(self) -> bool:
        return self.job.proposal.command.drop_bytecode and not (self.read_only or self.job.proposal.delegated)

    @property
    def digest(self) -> str:
        """The hash of the plan. It omits file content, so that ordinary edits don't invalidate a review."""
        location, facts = self.job.place, self.facts
        reads = sorted((touched.path, *touched.flags) for touched in facts.paths) if self.read_only else None
        conditions = (self.timeout, self.confined, sorted(facts.flags), reads)
        command = (location.workspace.root, location.folder, self.job.proposal.command.line)
        return hashlib.sha256(repr((command, conditions)).encode()).hexdigest()


class TerminalExecutor(Executor):
    """Runs a bash line, in the sandbox if available, and captures its changes unless it is read-only."""

    family = "terminal"
    version = VERSION

    def __init__(
        self,
        runner: AtMostOnceRunner,
        delegated_runs: DelegatedRuns,
        delivery_locks: DeliveryLockClient,
        sandbox: Sandbox,
        tracing: WriteTracing,
        home: Path,
        settings: Settings,
        nested_workspaces: NestedWorkspaces,
    ) -> None:
        self._runner = runner
        self._delegated_runs = delegated_runs
        self._delivery_locks = delivery_locks
        self._nested_workspaces = nested_workspaces
        self._home = home
        self._sandbox = sandbox
        self._tracing = tracing
        self._settings = settings
        self._environment = build_command_environment(os.environ, settings.terminal.pass_environment)
        self._bash_path = ""
        self.kinds = [
            Kind(
                name="run",
                description="Runs a line in bash.",
                input_schema="interlock.v1.Command",
                cleanup="Every process that it started is ended.",
                rollback="Undo, from the captured changes to the workspace.",
            )
        ]
        self.kinds[0].timeout.FromTimedelta(settings.terminal.timeout)

    async def probe(self) -> pb.ProbeResponse:
        self._bash_path = self._bash_path or shutil.which("bash") or ""
        if not self._bash_path:
            return pb.ProbeResponse(
                unmet_requirements=["bash is not on the server's PATH."], guidance="Install bash."
            )
        response = await self._sandbox.probe()
        response.notes.append(describe_capture_method(self._tracing.unavailable_reason))
        response.traced = not self._tracing.unavailable_reason
        return response

    async def plan(self, job: pb.Job) -> pb.Plan:
        if job.proposal.HasField("burst"):
            return plan_burst(job)
        command_plan = await self._add_losses(await run_in_thread(self._build_plan, job))
        await self._delivery_locks.require_unlocked(job, command_plan.facts)
        plan = pb.Plan(
            digest=command_plan.digest,
            facts=command_plan.facts,
            preview=pb.Preview(text=job.proposal.command.line, notes=self._build_preview_notes(command_plan)),
            background=job.proposal.command.background,
        )
        plan.timeout.FromTimedelta(
            command_plan.timeout + BACKUP_TIMEOUT_MARGIN if command_plan.timeout else timedelta()
        )
        return mark_delegated(plan) if job.proposal.delegated else plan

    async def execute(self, run: LiveRun) -> pb.Result:
        if run.request.job.proposal.HasField("burst"):
            return await self._delegated_runs.record_burst(run)
        if run.request.job.proposal.delegated:
            return await self._delegated_runs.execute(
                run, partial(self._prepare_capture_scope, run), previews_changes=False
            )
        return await self._runner.execute_once(run, partial(self._prepare_work, run))

    def _build_plan(self, job: pb.Job) -> _CommandPlan:
        command = job.proposal.command
        _validate_command(job)
        facts = analyze_command_line(job, self._settings)
        timeout = command.timeout.ToTimedelta() or self._settings.terminal.timeout
        confined = not (command.unconfined or job.proposal.delegated or self._sandbox.unavailable_reason)
        command_plan = _CommandPlan(
            job,
            facts,
            timeout=None if command.background else timeout,
            confined=confined,
            read_only=bool(facts.commands) and all(parsed.read_only for parsed in facts.commands),
            untraced_reason=self._get_untraced_reason(job, facts, confined=confined),
        )
        facts.kinds[:], facts.read_only = ["run"], command_plan.read_only
        if command.unconfined:
            facts.flags.append(FLAG_UNCONFINED)
        directory = str(paths.get_working_directory(job.place))
        if job.requester.role != ROLE_REVIEWER and is_tampering(command.line, directory, self._home):
            facts.flags.append(FLAG_SET_UP)
        return command_plan

    def _get_untraced_reason(self, job: pb.Job, facts: pb.Facts, *, confined: bool) -> str:
        if job.proposal.delegated:
            return "" if job.proposal.traced else "the agent runs the command outside `interlock exec`"
        if needs_privileges(facts) and not (confined or self._tracing.unavailable_reason):
            return "the command needs a setuid program, which can't run under the tracer"
        return self._tracing.unavailable_reason

    async def _add_losses(self, command_plan: _CommandPlan) -> _CommandPlan:
        if command_plan.read_only:
            return command_plan
        workspace = command_plan.job.place.workspace
        nested_roots = () if command_plan.traced else await self._nested_workspaces.list_roots(workspace)
        boundary = Boundary(workspace.root, self._settings.capture, nested_roots)
        losses = await run_in_thread(self._find_losses, command_plan, boundary)
        flag_losses(command_plan.facts, losses)
        command_plan.facts.undoable = FLAG_IRREVERSIBLE not in command_plan.facts.flags
        return replace(command_plan, losses=losses)

    def _find_losses(self, command_plan: _CommandPlan, boundary: Boundary) -> Losses:
        if command_plan.confined:
            boundary = replace(boundary, writable_paths=self._sandbox.list_writable_paths(boundary.root))
        if not command_plan.traced:
            return find_losses(command_plan.job, boundary)
        limits = TraceLimits(self._tracing.make_skip_predicate(boundary.root), self._settings.backups.quota)
        return find_losses(command_plan.job, boundary, limits)

    def _build_preview_notes(self, command_plan: _CommandPlan) -> list[str]:
        directory = command_plan.job.place.folder
        duration_text = (
            f"for at most {format_duration(command_plan.timeout)}"
            if command_plan.timeout
            else "until cancelled"
        )
        location_text = f"Runs in {directory + '/' if directory else 'the root of the workspace'}"
        notes = [f"{location_text}, {duration_text}."]
        if command_plan.job.proposal.delegated:
            notes = [f"{location_text}.", "Not confined by Interlock. It can change whatever the agent can."]
        elif command_plan.job.proposal.command.unconfined:
            notes.append("Not confined, by request. It can change whatever the server can.")
        else:
            notes.append(self._sandbox.describe_confinement(read_only=command_plan.read_only))
        if command_plan.drops_bytecode:
            notes.append("The workspace's compiled Python in __pycache__ is removed first.")
        if command_plan.read_only:
            notes.append("It only reads, so there will be nothing to undo.")
        else:
            notes.append(describe_capture_method(command_plan.untraced_reason))
            if not command_plan.traced:
                notes.append(describe_capture_exclusions(self._settings.capture))
            elif command_plan.also_scan:
                notes.append("The workspace is scanned as well, for the writes of untraced processes.")
        return [*notes, *command_plan.losses.format_notes()]

    async def _prepare_work(self, run: LiveRun) -> Work | None:
        try:
            command_plan = await run_in_thread(self._build_plan, run.request.job)
        except InterlockError:
            return None  # Replanning the stale action reports the error to the caller.
        command_plan = await self._add_losses(command_plan)
        if command_plan.digest != run.request.digest or not await self._delivery_locks.can_start(
            command_plan.job, command_plan.facts
        ):
            return None
        check_offline(run, self._sandbox, confined=command_plan.confined)
        return Work(
            partial(self._run_command, run, command_plan),
            command_plan.captured,
            command_plan.timeout or _MAX_TIMEOUT,
            traced=command_plan.traced,
            also_scan=command_plan.also_scan,
        )

    async def _prepare_capture_scope(self, run: LiveRun) -> CaptureScope | None:
        work = await self._prepare_work(run)
        return CaptureScope(whole_workspace=work.captured) if work else None

    async def _run_command(self, run: LiveRun, command_plan: _CommandPlan, byte_budget: int) -> pb.Result:
        job, offline = command_plan.job, run.request.offline
        root, directory = Path(job.place.workspace.root), paths.get_working_directory(job.place)
        if command_plan.drops_bytecode:
            await run_in_thread(drop_bytecode, root)
        environment = (
            to_read_only_environment(self._environment, root) if command_plan.read_only else self._environment
        )
        arguments = [self._bash_path, "--noprofile", "--norc", "-c", "--", job.proposal.command.line, "bash"]
        program = Program(arguments, directory, environment | {"PWD": str(directory)})
        sandbox_context = self._sandbox.wrap_program(
            program, job, read_only=command_plan.read_only, offline=offline
        )
        tracer_options = await self._tracing.build_options(run, byte_budget) if command_plan.traced else None
        return await launch_program(
            run,
            program,
            sandbox_context if command_plan.confined else None,
            command_plan.timeout,
            run.write,
            tracer_options,
        )


def _validate_command(job: pb.Job) -> None:
    command = job.proposal.command
    if not command.line.strip():
        raise RequestError(Reason.INVALID_REQUEST, "The command's line is empty.")
    if "\0" in command.line:
        raise RequestError(
            Reason.INVALID_REQUEST, "The command's line contains a NUL, which bash does not accept."
        )
    if len(command.line.encode()) > _MAX_LINE_BYTES:
        message = "The command's line is 128 KiB or more. Write the text to a file, and run that."
        raise RequestError(Reason.LIMIT_EXCEEDED, message, limit="line")
    if command.HasField("timeout"):
        if command.background:
            raise RequestError(Reason.INVALID_REQUEST, "A background run has no timeout. Cancel stops it.")
        if not 1e6 <= command.timeout.ToNanoseconds() <= to_nanoseconds(_MAX_TIMEOUT):
            raise RequestError(Reason.INVALID_REQUEST, "The timeout must be from 1ms to 365d.")
    directory = paths.get_working_directory(job.place)
    if not os.path.isdir(directory) or directory.resolve() != directory:
        raise RequestError(
            Reason.NOT_FOUND, "The working directory no longer exists, or has become a symlink."
        )
