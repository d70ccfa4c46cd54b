"""The entry point: a destructive program is a loss unless all that it can reach is shown to be covered."""

import os

from interlock.v1.action_pb2 import EFFECT_DELETE, FLAG_IRREVERSIBLE, FLAG_OUTSIDE_WORKSPACE
from interlock.v1.executor_pb2 import Facts, Job
from interlock_common.shell.parser import TooComplexError
from interlock_common.workspace import paths
from interlock_executors.terminal.analysis.path_access import PathAccessAnalyzer
from interlock_executors.terminal.losses.collector import LossCollector, Losses
from interlock_executors.terminal.losses.coverage import Boundary, Coverage, is_within
from interlock_executors.terminal.losses.interpreter import UNPARSED_LINE, Interpreter
from interlock_executors.terminal.losses.shell_state import ShellState
from interlock_executors.terminal.losses.traced_coverage import TracedCoverage, TraceLimits


def find_losses(job: Job, boundary: Boundary, trace_limits: TraceLimits | None = None) -> Losses:
    """Returns what the command of `job` could destroy that undo can't restore. Modifies nothing. Blocks.

    `trace_limits` is None unless the command will be traced.
    """
    analyzer = PathAccessAnalyzer(job, max_paths=0)
    coverage = (
        TracedCoverage(boundary, analyzer.deadline, trace_limits)
        if trace_limits
        else Coverage(boundary, analyzer.deadline)
    )
    collector = LossCollector(analyzer, coverage)
    losses = collector.losses
    variables = {"HOME": os.path.expanduser("~")}
    if temporary_directory := os.environ.get("TMPDIR") if boundary.writable_paths is None else "/tmp":
        variables["TMPDIR"] = temporary_directory
    state = ShellState(str(paths.get_working_directory(job.place)), variables)
    try:
        Interpreter(collector).run_shell(job.proposal.command.line, state)
    except (TooComplexError, RecursionError):
        # The analysis may have stopped before a command that destroys more than files.
        losses.unresolved_programs.add("a line that is too complex to analyse")
        return losses
    if trace_limits:
        writable_paths = boundary.writable_paths
        if writable_paths is None or not all(is_within(path, boundary.root) for path in writable_paths):
            losses.traced_unresolved_programs = losses.unresolved_programs - {UNPARSED_LINE}
        losses.unresolved_programs &= {UNPARSED_LINE}
    return losses


def flag_losses(facts: Facts, losses: Losses) -> None:
    """Sets the flags of `losses` in `facts`, and adds the losses in the workspace as paths."""
    if losses.traced_outside_paths or losses.traced_unresolved_programs:
        facts.flags[:] = sorted({*facts.flags, FLAG_OUTSIDE_WORKSPACE})
    if not losses.is_irreversible:
        return
    facts.flags[:] = sorted({*facts.flags, FLAG_IRREVERSIBLE})
    for command in facts.commands:
        command.irreversible = True
    for path in sorted(losses.workspace_paths):
        facts.paths.add(path=path, effect=EFFECT_DELETE, flags=[FLAG_IRREVERSIBLE])
