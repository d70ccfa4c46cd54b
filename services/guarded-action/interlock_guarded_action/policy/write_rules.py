"""Converts the policy's deny rules on paths to the rules that a tracer enforces."""

import os
from collections.abc import Iterator, Sequence

from interlock.v1.executor_pb2 import Job
from interlock.v1.write_rule_pb2 import PathExpression, PathExpressionList, WriteRule
from interlock_common.workspace.patterns import PathMatcher
from interlock_guarded_action.policy.evaluator import Policy
from interlock_guarded_action.policy.rules import Rule


def iter_policy_rules(layers: Sequence[Policy], job: Job) -> Iterator[WriteRule]:
    """Yields the write rules of `job` for the deny rules in `layers` that select paths by name or flag."""
    root = os.fsencode(job.place.workspace.root)
    for rule in (rule for layer in layers for rule in layer.rules if rule.restricts_files):
        if not (effects := rule.list_blocked_effects(job)):
            continue
        for matchers in _list_matcher_combinations(rule, layers):
            pattern_lists = [_to_expression_list(matcher) for matcher in matchers]
            # A pattern such as `*.lock` or `config` is not meant for git's own files.
            names_git = any(
                r"\.git/" in expression.regex or r"\.git(" in expression.regex
                for patterns in pattern_lists
                for expression in patterns.expressions
                if not expression.negated
            )
            yield WriteRule(
                name=rule.name,
                reason=rule.reason,
                root=root,
                paths=[root],
                exempt_names=[b"__pycache__"] if names_git else [b"__pycache__", b".git"],
                pattern_lists=pattern_lists,
                effects=effects,
            )


def _list_matcher_combinations(rule: Rule, layers: Sequence[Policy]) -> list[list[PathMatcher]]:
    """Returns lists of matchers. `rule` selects a path if all matchers of any one list do."""
    path_matchers = [rule.path_matcher] if rule.path_matcher else []
    if not rule.flags:
        return [path_matchers]
    return [
        [*path_matchers, matcher]
        for layer in layers
        for flag, matcher in layer.flag_matchers.items()
        if flag in rule.flags
    ]


def _to_expression_list(matcher: PathMatcher) -> PathExpressionList:
    return PathExpressionList(
        expressions=[
            PathExpression(regex=regex, negated=is_negated)
            for regex, is_negated in matcher.list_expressions()
        ]
    )
