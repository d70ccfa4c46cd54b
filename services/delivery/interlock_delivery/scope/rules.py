"""Decides which of a delivery's changes violate its scope. Does no I/O."""

import bisect
import time
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from interlock.v1.action_pb2 import Action
from interlock.v1.change_set_pb2 import PATH_KIND_FILE, PATH_KIND_SYMLINK, ChangeSet, PathState
from interlock_common.workflows.schema import ActionStep, AgentStep, Checkpoint, Step, Workflow
from interlock_common.workspace.paths import iter_ancestors
from interlock_common.workspace.patterns import PathMatcher, fold_case
from interlock_delivery.store.model import DeliveryRecord

# Tests and linters write these caches, and no test reads code or results from them.
TOOL_CACHES = PathMatcher(
    [
        ".pytest_cache/",
        ".mypy_cache/",
        ".ruff_cache/",
        ".hypothesis/",
        ".coverage",
        ".coverage.*",
        ".eslintcache",
    ],
    match_aliases=False,
)
# Tests and builds overwrite these. Any other ignored directory may contain test input.
_BUILD_OUTPUT = PathMatcher(
    [
        *("coverage/", "htmlcov/", ".nyc_output/", "test-results/", "playwright-report/"),
        *("build/", "dist/", "out/", "target/", "obj/", ".next/", ".gradle/", ".turbo/", ".cache/"),
    ],
    match_aliases=False,
)
_CONFIGURATION = PathMatcher([".interlock/"], match_aliases=True)

Effects = Sequence[tuple[Action, ChangeSet]]
"""Actions with their change sets, in execution order."""
Content = tuple[str, bytes, bool] | None
"""A file's hash or a link's target, and whether it is executable. None for nothing, or a directory."""


def get_recorded_content(state: PathState) -> Content:
    """Returns the parts of `state` that the scope check compares."""
    if state.kind not in (PATH_KIND_FILE, PATH_KIND_SYMLINK):
        return None
    return state.sha256, state.target, state.kind == PATH_KIND_FILE and bool(state.mode & 0o100)


@dataclass(frozen=True)
class ScopeViolation:
    """A change to `path` that the action `action_id` was not allowed to make."""

    path: str
    explanation: str
    action_id: str
    expected_content: Content  # Restoring this content resolves the violation.


class _StepScope:
    """The compiled `paths` and `keeps` of an agent step."""

    def __init__(self, step: AgentStep) -> None:
        self._step = step
        self._paths = PathMatcher(step.paths, match_aliases=False)
        self._keeps = PathMatcher(step.keeps, match_aliases=True)

    def must_keep(self, path: str) -> bool:
        return self._keeps.matches_path(path)

    def describe_violation(self, path: str, is_new: bool) -> str:
        if not is_new and self.must_keep(path):
            return f"step {self._step.id} must keep it as it was"
        if not self._paths.matches_path(path):
            return f"it is outside the paths of step {self._step.id}"
        return ""


class ScopeRules:
    """A delivery's path rules.

    Anyone may change `build_paths`. Commands may write output in `ignored_directories`.
    """

    def __init__(
        self,
        record: DeliveryRecord,
        workflow: Workflow,
        build_paths: Container[str],
        ignored_directories: Container[str] = (),
    ) -> None:
        self._attempt_starts, self._runner_actions = record.progress.begun, record.progress.own_actions
        self._build_paths, self._ignored_directories = build_paths, ignored_directories
        self._steps = {step.id: step for step in workflow.steps}
        self._step_scopes = {
            step.id: _StepScope(step) for step in workflow.steps if isinstance(step, AgentStep)
        }
        self._scope = (
            PathMatcher(record.manifest.scope, match_aliases=False) if record.manifest.scope else None
        )
        self._goals = [
            (
                status,
                PathMatcher(status.goal.protects, match_aliases=True),
                {*map(fold_case, status.named_files)},
            )
            for status in record.goals
        ]

    def describe_violation(self, action: Action | None, path: str, *, is_new: bool) -> str:
        """Returns why `action` may not change `path`, or "" if it may.

        If `action` is None, the change is attributed to the current step's agent at the current time.
        """
        time_ns = action.created_at.ToNanoseconds() if action else time.time_ns()
        step, is_runner_action = (
            self._get_step_at(time_ns),
            action is not None and action.id in self._runner_actions,
        )
        if path.startswith(".git/"):
            return (
                "a verifier may change nothing"
                if _is_verifier_action(step, is_runner_action) and path != ".git/index"
                else ""
            )
        if TOOL_CACHES.matches_path(path):
            return ""
        if _CONFIGURATION.matches_path(path):
            return "it configures Interlock"
        if goal := next(self._iter_dependent_goals(path, time_ns), None):
            return f"goal {goal} depends on it"
        if any(candidate in self._build_paths for candidate in (path, *iter_ancestors(path))):
            return ""
        if action and action.family == "terminal" and self._is_output(path, is_new):
            return ""
        if self._scope and not self._scope.matches_path(path):
            return "it is outside the delivery's scope"
        if _is_verifier_action(step, is_runner_action):
            return "a verifier may change nothing"
        if isinstance(step, ActionStep):
            return ""
        # A goal's command runs the agent's code, so it gets the agent's scope.
        step_scope = self._step_scopes.get(step.id if isinstance(step, AgentStep) else step.retry or "")
        return (
            step_scope.describe_violation(path, is_new)
            if step_scope
            else f"step {step.id} may change nothing"
        )

    def _is_output(self, path: str, is_new: bool) -> bool:
        directories = [
            directory for directory in iter_ancestors(path) if directory in self._ignored_directories
        ]
        if is_new or not directories:
            return bool(directories)
        is_kept = any(step_scope.must_keep(path) for step_scope in self._step_scopes.values())
        return not is_kept and any(_BUILD_OUTPUT.matches_path(f"{directory}/") for directory in directories)

    def _iter_dependent_goals(self, path: str, time_ns: int) -> Iterator[str]:
        for status, protected, named in self._goals:
            is_active = status.set_at.ToNanoseconds() <= time_ns
            if (is_active or not status.set_by) and (
                protected.matches_path(path) or fold_case(path) in named
            ):
                yield status.goal.name

    def _get_step_at(self, time_ns: int) -> Step:
        """Finds the step by time rather than by session, which an agent can choose freely."""
        next_index = bisect.bisect(self._attempt_starts, time_ns, key=lambda attempt_start: attempt_start[0])
        return self._steps[self._attempt_starts[max(next_index - 1, 0)][1]]


def find_violations(rules: ScopeRules, effects: Effects) -> list[ScopeViolation]:
    """Returns the violations of `rules` in `effects` that no later change reverted."""
    originals: dict[str, Content] = {}
    violations: dict[str, ScopeViolation] = {}
    for action, change_set in effects:
        for change in change_set.changes:
            path, before, after = (
                change.path,
                get_recorded_content(change.before),
                get_recorded_content(change.after),
            )
            original = originals.setdefault(path, before)
            if path in violations:
                if violations[path].expected_content == after:
                    del violations[path]
            elif before != after and (
                explanation := rules.describe_violation(action, path, is_new=original is None)
            ):
                violations[path] = ScopeViolation(path, explanation, action.id, before)
    return list(violations.values())


def _is_verifier_action(step: Step, is_runner_action: bool) -> bool:
    return isinstance(step, Checkpoint) and not is_runner_action
