"""The supervisor tier: checks a delivery's recorded changes against its scope and the current worktree."""

import os
from pathlib import Path

from interlock.v1.delivery_pb2 import TIER_SUPERVISOR
from interlock_common.workflows.schema import Workflow
from interlock_common.workspace.paths import collect_ancestors
from interlock_delivery.engine.state_machine import StepFailure
from interlock_delivery.scope.rules import Effects, ScopeRules, ScopeViolation, find_violations
from interlock_delivery.scope.worktree import find_ignored_paths, read_content
from interlock_delivery.store.model import DeliveryRecord

_MAX_LISTED_VIOLATIONS = 30


def check_scope(record: DeliveryRecord, workflow: Workflow, effects: Effects) -> StepFailure | None:
    """Returns a failure that lists the scope violations in `effects` that are not yet reverted, if any.

    Blocks.
    """
    worktree = Path(record.manifest.worktree)
    violations = find_violations(_build_rules(record, workflow, effects, worktree), effects)
    if not (violations := [violation for violation in violations if not _is_reverted(worktree, violation)]):
        return None
    lines = [
        f"- {violation.path} (action {violation.action_id[:8]}): {violation.explanation}"
        for violation in violations[:_MAX_LISTED_VIOLATIONS]
    ]
    lines += [f"- and {len(violations) - _MAX_LISTED_VIOLATIONS:,} more"] * (
        len(violations) > _MAX_LISTED_VIOLATIONS
    )
    noun = "path" if len(violations) == 1 else "paths"
    summary = f"{len(violations):,} {noun} changed outside the allowed scope."
    advice = "Restore these paths. The undo tool does that exactly; undoing a command may need a reviewer."
    details = "\n".join([advice, *lines])
    return StepFailure(summary, details, TIER_SUPERVISOR)


def _build_rules(record: DeliveryRecord, workflow: Workflow, effects: Effects, worktree: Path) -> ScopeRules:
    changed_paths, person_paths = set(), set()
    for action, change_set in effects:
        paths = {change.path for change in change_set.changes}
        changed_paths |= paths
        if record.progress.own_actions.get(action.id) == "person":
            person_paths |= paths
    ignore_sources = find_ignored_paths(worktree, collect_ancestors(changed_paths), person_paths)
    person_paths |= collect_ancestors(person_paths)
    # An agent must not widen its scope by making git ignore a directory, and git's excludes aren't captured.
    directories = {
        path
        for path, source in ignore_sources.items()
        if source.name == ".gitignore"
        and (worktree / path).is_relative_to(source.parent)
        and os.path.relpath(source, worktree) not in changed_paths
    }
    return ScopeRules(record, workflow, person_paths & ignore_sources.keys(), directories)


def _is_reverted(worktree: Path, violation: ScopeViolation) -> bool:
    """Checks the worktree, since a person may have reverted `violation` without an action."""
    if "\\" in violation.path or violation.path.startswith(".git/"):  # Neither is a literal file name.
        return False
    return read_content(worktree / violation.path) == violation.expected_content
