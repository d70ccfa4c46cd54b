"""The active policy: the operator's policy, reloaded on change, with each workspace's policy on top."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from interlock.v1 import action_pb2 as pb
from interlock.v1.executor_pb2 import Facts, Job, WatchedPaths
from interlock.v1.identity_pb2 import ROLE_REVIEWER, Identity
from interlock.v1.observation_pb2 import Event
from interlock.v1.policy_pb2 import PolicyUpdate, WorkspacePolicy
from interlock.v1.workspace_pb2 import Workspace
from interlock.v1.write_rule_pb2 import WriteRule
from interlock_common.auth.acl import can_access_workspace
from interlock_common.database import Database
from interlock_common.database.outbox import Outbox
from interlock_common.workspace.paths import WORKSPACE_POLICY
from interlock_guarded_action.policy import loader
from interlock_guarded_action.policy.evaluator import Policy, PolicyResult, combine_results
from interlock_guarded_action.policy.operator_file import OperatorPolicyFile
from interlock_guarded_action.policy.outside_undo import evaluate_outside_undo
from interlock_guarded_action.policy.schema import PolicyText, RuleText
from interlock_guarded_action.policy.tamper_protection import evaluate_tampering
from interlock_guarded_action.policy.write_rules import iter_policy_rules

_ASK_ALL_RULE = RuleText(
    name="broken-workspace-policy",
    decision="ask",
    reason=f"The workspace's {WORKSPACE_POLICY} is broken. See `interlock status`.",
)
_BROKEN_FALLBACK_POLICY = Policy(WORKSPACE_POLICY, [PolicyText(rule=[_ASK_ALL_RULE])], only_tightens=True)


@dataclass
class WorkspacePolicyState:
    """The policy layers that one workspace adds."""

    root: str
    operator_file_layers: list[Policy]  # Flags the operator's file, if it is in this workspace.
    files: list[WorkspacePolicy] = field(default_factory=list)
    policies: list[Policy] = field(default_factory=list)
    problem: str = ""
    last_good: list[Policy] = field(default_factory=list)  # The policies that were active before `problem`.


class ActivePolicy:
    """Evaluates all policy layers of a workspace. This class is for a single process."""

    def __init__(self, setting: str | None, home: Path) -> None:
        self._operator_file = OperatorPolicyFile(setting, home)
        self._policy = self._operator_file.policy
        self._workspace_states: dict[str, WorkspacePolicyState] = {}
        self._pending_events: list[Event] = []

    @property
    def name(self) -> str:
        """The name of the operator's preset or policy file."""
        return self._policy.name

    def list_problems(self, caller: Identity) -> list[str]:
        """Describes each policy file that isn't applied. Details quote files, so only reviewers get them."""
        problems = self._list_operator_problems() + [
            (f"Everything in {name} is asked about, since its own policy is broken.", problem)
            for name, problem in self._get_workspace_problems().items()
            if can_access_workspace(caller, name)
        ]
        return [
            f"{summary} {detail}" if caller.role == ROLE_REVIEWER else summary
            for summary, detail in problems
            if detail
        ]

    async def poll_changes(self, database: Database, outbox: Outbox) -> None:
        """Reloads the operator's file once, and publishes the pending policy events."""
        if self._operator_file.reload_policy(
            in_workspace=any(state.operator_file_layers for state in self._workspace_states.values())
        ):
            self._policy = self._operator_file.policy
            self._pending_events.append(
                make_policy_event(self._operator_file.path.name, self._operator_file.problem)
            )
        if events := self._pending_events[:]:
            await database.write(lambda tx: outbox.add(tx, *events))
            del self._pending_events[: len(events)]

    def update_workspace_policy(self, workspace: Workspace, files: Sequence[WorkspacePolicy]) -> None:
        """Loads `files`. While they are invalid, the last valid rules stay and nothing is allowed."""
        if workspace.name not in self._workspace_states:
            self._workspace_states[workspace.name] = WorkspacePolicyState(
                workspace.root, self._build_operator_file_layers(workspace.root)
            )
        state = self._workspace_states[workspace.name]
        if state.files == list(files):
            return
        previous_policies = state.policies + state.last_good
        state.policies, state.problem = loader.load_workspace_policies(files)
        state.files = list(files)  # Set last, so that an exception causes a reload.
        state.last_good = previous_policies if state.problem else []
        self._pending_events.append(make_policy_event(WORKSPACE_POLICY, state.problem, workspace.name))

    async def publish_workspace_policy(self, workspace: str) -> None:
        """Passes the loaded policy of `workspace` to the other replicas, if there are any."""

    def get_watched_paths(self, workspace: str) -> WatchedPaths:
        """Returns the path patterns of all layers of `workspace`, for an executor to report on."""
        watched = WatchedPaths()
        watched.CopyFrom(self._policy.watched)
        for policy in self._get_layers(workspace)[1:]:
            for name in (
                "sensitive",
                "configuration",
                "ruled",
            ):  # A `!` would negate another layer's pattern.
                getattr(watched, name).extend(
                    line for line in getattr(policy.watched, name) if line[0] != "!"
                )
        return watched

    def list_write_rules(self, job: Job) -> list[WriteRule]:
        """Returns the deny rules of all layers that a tracer enforces on the processes of `job`."""
        return list(iter_policy_rules(self._get_layers(job.place.workspace.name), job))

    def add_flags(self, workspace: str, facts: Facts) -> None:
        """Adds to `facts`, in place, the flags of every layer of `workspace`."""
        for policy in self._get_layers(workspace):
            policy.add_flags(facts)

    def with_flags(self, workspace: str, facts: Facts) -> Facts:
        """Returns a copy of `facts` with the flags that the policy of `workspace` adds."""
        flagged_facts = Facts()
        flagged_facts.CopyFrom(facts)
        self.add_flags(workspace, flagged_facts)
        return flagged_facts

    def evaluate_parts(self, job: Job, facts: Facts) -> list[PolicyResult]:
        """Returns each layer's result for each part of `facts`, which need not be flagged."""
        return self.evaluate_flagged(job, self.with_flags(job.place.workspace.name, facts))

    def evaluate_flagged(self, job: Job, facts: Facts) -> list[PolicyResult]:
        """Returns each layer's result for each part of `facts`, which must already be flagged."""
        workspace = job.place.workspace.name
        results = [
            result for policy in self._get_layers(workspace) for result in policy.evaluate_parts(job, facts)
        ]
        return evaluate_tampering(job, facts) + evaluate_outside_undo(job, facts) + results

    def evaluate_action(self, job: Job, facts: Facts) -> PolicyResult:
        """Returns the strictest result of `evaluate_parts`. Grants and the freeze are not applied."""
        return combine_results(self.evaluate_parts(job, facts))

    def may_read(self, job: Job, path: str) -> bool:
        """Returns whether the requester of `job` may read `path` without approval."""
        return self._evaluate_read(job, path) == pb.DECISION_ALLOW

    def list_restricted(self, job: Job, paths: Iterable[pb.TouchedPath]) -> list[pb.TouchedPath]:
        """Returns those of `paths` that the requester of `job` may not read freely, in order."""
        reads = [
            pb.TouchedPath(path=touched.path, via=touched.via, effect=pb.EFFECT_READ) for touched in paths
        ]
        read_job = Job(requester=job.requester, place=job.place)
        read_job.proposal.family = "file"
        results = self.evaluate_parts(read_job, Facts(kinds=["read"], paths=reads)) if reads else []
        restricted = {
            result.part.path for result in results if result.part and result.decision != pb.DECISION_ALLOW
        }
        return [touched for touched in reads if touched.path in restricted]

    def find_denied_reads(self, job: Job, paths: Iterable[str]) -> set[str]:
        """Returns those of `paths` that a rule denies the requester of `job` to read."""
        rules = (rule for policy in self._get_layers(job.place.workspace.name) for rule in policy.rules)
        read_facts = Facts(kinds=["read"])
        if not any(
            rule.decision == pb.DECISION_DENY
            and rule.matches_action(job, read_facts, "file", read_facts.kinds)
            for rule in rules
        ):
            return set()
        return {path for path in paths if self._evaluate_read(job, path) == pb.DECISION_DENY}

    def _evaluate_read(self, job: Job, path: str) -> pb.Decision.ValueType:
        read_job = Job(requester=job.requester, place=job.place)
        read_job.proposal.family = "file"
        facts = Facts(kinds=["read"], paths=[pb.TouchedPath(path=path, effect=pb.EFFECT_READ)])
        return self.evaluate_action(read_job, facts).decision

    def _get_layers(self, workspace: str) -> list[Policy]:
        state = self._workspace_states.get(workspace)
        if state is None:
            return [self._policy]
        fallback_layers = (
            [*self._get_last_good_policies(workspace), _BROKEN_FALLBACK_POLICY] if state.problem else []
        )
        return [self._policy, *state.policies, *fallback_layers, *state.operator_file_layers]

    def _build_operator_file_layers(self, root: str) -> list[Policy]:
        relative_paths = [
            os.path.relpath(name, root)
            for name in self._list_operator_file_paths()
            if name.is_relative_to(root)
        ]
        escaped_patterns = [
            "/" + "".join(f"\\{c}" if c in "*?[]\\" else c for c in path) for path in relative_paths
        ]
        return (
            [Policy(self.name, [PolicyText(configuration=escaped_patterns)], only_tightens=True)]
            if relative_paths
            else []
        )

    def _list_operator_file_paths(self) -> list[Path]:
        return self._operator_file.list_paths()

    def _get_last_good_policies(self, workspace: str) -> list[Policy]:
        return self._workspace_states[workspace].last_good

    def _list_operator_problems(self) -> list[tuple[str, str]]:
        return [(format_not_applied(self._operator_file.path.name), self._operator_file.problem)]

    def _get_workspace_problems(self) -> dict[str, str]:
        return {name: state.problem for name, state in self._workspace_states.items()}


def format_not_applied(name: str) -> str:
    """Returns the summary for an operator's policy file `name` that failed to load."""
    return f"{name} is not applied, and the last good policy stays."


def make_policy_event(name: str, problem: str, workspace: str = "") -> Event:
    """Returns the event for a change to the policy file `name`. It omits the text of `problem`."""
    return Event(workspace=workspace, policy=PolicyUpdate(name=name, broken=bool(problem)))
