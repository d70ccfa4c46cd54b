"""Rules on commands restrict the git family through its equivalent command lines, and never allow it."""

import pytest

from interlock.v1.action_pb2 import DECISION_ALLOW, DECISION_ASK, DECISION_DENY, EFFECT_MODIFY
from interlock.v1.executor_pb2 import Facts, Job
from interlock_guarded_action.authorization.grant_scope import derive_grant_scope, is_in_scope
from interlock_guarded_action.policy.evaluator import combine_results
from interlock_guarded_action.policy.loader import load_policy

JOB = Job(proposal={"family": "git", "kind": "commit"})
FACTS = Facts(
    kinds=["commit"],
    paths=[{"path": "src/a", "effect": EFFECT_MODIFY}],
    commands=[{"words": ["git", "commit", "-m", "message"]}],
    undoable=True,
)


def evaluate_commit(tmp_path, preset, rule):
    content = f'extends = "{preset}"\nrule = [{{name = "own", {rule}}}]'
    return load_policy(tmp_path / "policy.toml", content.encode()).evaluate_parts(JOB, FACTS)


@pytest.mark.parametrize(
    ("preset", "rule", "decision", "offline"),
    [
        ("record", 'decision = "ask", commands = "git commit"', DECISION_ASK, False),
        ("record", 'decision = "deny", commands = "git commit", family = "terminal"', DECISION_DENY, False),
        ("record", 'decision = "deny", commands = "git commit", paths = "src/"', DECISION_DENY, False),
        ("record", 'decision = "deny", commands = "git commit", paths = "docs/"', DECISION_ALLOW, False),
        ("record", 'decision = "deny", commands = "git push"', DECISION_ALLOW, False),
        ("record", 'decision = "deny", family = "terminal"', DECISION_ALLOW, False),
        ("review", 'decision = "allow", commands = "git commit", network = false', DECISION_ASK, True),
        ("review", 'decision = "allow", family = "git", paths = "src/"', DECISION_ALLOW, False),
    ],
)
def test_rule_decides_git_operation(tmp_path, preset, rule, decision, offline):
    result = combine_results(evaluate_commit(tmp_path, preset, rule))
    assert (result.decision, result.offline) == (decision, offline)


def test_grant_for_git_kind_lifts_only_command_rule_that_asked(tmp_path):
    unrelated = evaluate_commit(tmp_path, "review", 'decision = "ask", commands = "git push"')
    asking = evaluate_commit(tmp_path, "review", 'decision = "ask", commands = "git commit"')
    assert not is_in_scope(derive_grant_scope("git", FACTS, unrelated), "git", FACTS, asking[0])
    assert is_in_scope(derive_grant_scope("git", FACTS, asking), "git", FACTS, asking[0])
