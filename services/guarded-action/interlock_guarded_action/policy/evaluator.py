"""Evaluates one policy: flags paths, and computes a result for each part of an action."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from interlock.v1 import action_pb2 as pb
from interlock.v1.executor_pb2 import Facts, Job, WatchedPaths
from interlock_common.workspace.patterns import PathMatcher
from interlock_guarded_action.policy.rules import Part, Rule, iter_parts
from interlock_guarded_action.policy.schema import FLAG_NAMES, PolicyText

NO_RULE, FLAGGED = "default", "flagged"


@dataclass(slots=True)
class PolicyResult:
    """The decision for one `part` of an action, or for the entire action if `part` is None."""

    decision: pb.Decision.ValueType
    rule: str
    reason: str
    offline: bool = False
    part: Part | None = None
    ask_rule_names: Sequence[str] = ()  # Every rule that asks about the part.
    ignores_grants: bool = False  # No grant may override the decision.
    grants: Sequence[str] = ()  # The ids of the grants that allowed the action.
    explicit: bool = False  # Allowed by grants or the user's own rules, with no need of a preset's rule.


def combine_results(results: Sequence[PolicyResult]) -> PolicyResult:
    """Returns the strictest of `results`. Among equal decisions, prefers one that comes from a rule."""
    if len(results) == 1:
        return results[0]
    strictest_result = max(results, key=lambda result: (result.decision, result.rule != NO_RULE))
    offline, explicit = any(result.offline for result in results), all(result.explicit for result in results)
    return PolicyResult(
        strictest_result.decision, strictest_result.rule, strictest_result.reason, offline, explicit=explicit
    )


def _select_git_command_rules(rules: Sequence[Rule], job: Job, facts: Facts) -> list[Rule]:
    """Returns the ask and deny rules on commands that apply to a git operation's command lines."""
    if job.proposal.family != "git":
        return []
    return [
        rule
        for rule in rules
        if rule.restricts_commands
        and (
            rule.matches_action(job, facts, "terminal", ["run"])
            or rule.matches_action(job, facts, "git", facts.kinds)
        )
    ]


class Policy:
    """One policy file, merged with the presets that it extends."""

    def __init__(
        self, name: str, texts: Sequence[PolicyText], *, only_tightens: bool = False, is_preset: bool = False
    ) -> None:
        """`texts` is ordered from the base preset to the file that extends it."""
        self.name = name
        self.rules = [Rule(rule) for text in reversed(texts) for rule in text.rule]
        self._user_rules = set() if is_preset else set(self.rules[: len(texts[-1].rule)])
        self._read_restrictions = [rule for rule in self.rules if rule.restricts_reads]
        self._only_tightens = only_tightens
        restricting = (rule for text in texts for rule in text.rule if rule.decision != "allow")
        self.watched = WatchedPaths(
            sensitive=[line for text in texts for line in text.sensitive],
            configuration=[line for text in texts for line in text.configuration],
            ruled=[line for rule in restricting for line in rule.paths if not line.startswith("!")],
        )
        self.flag_matchers = {
            pb.FLAG_SENSITIVE: PathMatcher(self.watched.sensitive, match_aliases=True),
            pb.FLAG_CONFIGURATION: PathMatcher(self.watched.configuration, match_aliases=True),
        }

    def add_flags(self, facts: Facts) -> None:
        """Adds the flags that follow from the paths' names, and sets `read_restricted`."""
        for touched in facts.paths:
            for flag, patterns in self.flag_matchers.items():
                if flag == pb.FLAG_CONFIGURATION and touched.effect == pb.EFFECT_READ:
                    continue
                is_match = patterns.matches_path(touched.path) or (
                    touched.via and patterns.matches_path(touched.via)
                )
                if is_match and flag not in touched.flags:
                    touched.flags.append(flag)
        if not facts.read_restricted:
            facts.read_restricted = any(map(self._is_read_restricted, facts.paths))

    def _is_read_restricted(self, touched: pb.TouchedPath) -> bool:
        if pb.FLAG_SENSITIVE in touched.flags:
            return True
        return any(
            rule.matches_part(Part(frozenset(), touched.path, touched.via, pb.EFFECT_READ))
            for rule in self._read_restrictions
        )

    def evaluate_parts(self, job: Job, facts: Facts) -> list[PolicyResult]:
        """Returns a result for each part of `facts`, which must already be flagged."""
        family = job.proposal.family
        rules = [rule for rule in self.rules if rule.matches_action(job, facts, family, facts.kinds)]
        # A rule that restricts a path for the file family also restricts commands such as `cat` and `cp`.
        file_rules = [] if family == "file" else [rule for rule in self.rules if rule.restricts_files]
        bans = [rule.offline for rule in self.rules if rule.offline]
        network_bans = [ban for ban in bans if ban.matches_action(job, facts, family, facts.kinds)]
        git_rules, git_bans = (
            _select_git_command_rules(candidates, job, facts) for candidates in (self.rules, bans)
        )
        results = []
        for part in iter_parts(job, facts):
            matching = [rule for rule in rules if rule.matches_part(part)]
            if file_rules and part.path:
                kinds = ["read"] if part.effect == pb.EFFECT_READ else ["read", "write", "edit", "delete"]
                matching += [
                    rule
                    for rule in file_rules
                    if rule.matches_action(job, facts, "file", kinds) and rule.matches_part(part)
                ]
            banned = any(ban.matches_part(part) for ban in network_bans)
            if git_rules or git_bans:
                as_command = replace(part, commands=facts.commands)
                matching += [rule for rule in git_rules if rule.matches_part(as_command)]
                banned = banned or any(ban.matches_part(as_command) for ban in git_bans)
            if result := self._evaluate_part(part, matching):
                result.offline = banned or any(rule.offline for rule in matching)
                results.append(result)
        return results

    def _evaluate_part(self, part: Part, matching: list[Rule]) -> PolicyResult | None:
        is_in_command_line = bool(part.path and part.commands)
        ignores_grants = self._only_tightens or bool(part.flags) or is_in_command_line
        if matching:
            strictest_rule = max(matching, key=lambda rule: rule.decision)
            ask_rule_names = [rule.name for rule in matching if rule.decision == pb.DECISION_ASK]
            # An unflagged path in a shell line needs no rule of its own: the line's commands decide.
            by_user = (is_in_command_line and not part.flags) or not self._user_rules.isdisjoint(matching)
            explicit = strictest_rule.decision == pb.DECISION_ALLOW and by_user
            return PolicyResult(
                strictest_rule.decision,
                strictest_rule.name,
                strictest_rule.reason,
                part=part,
                ask_rule_names=ask_rule_names,
                ignores_grants=ignores_grants,
                explicit=explicit,
            )
        if self._only_tightens or (is_in_command_line and not part.flags):  # The line's commands decide.
            return None
        if part.flags:
            names = sorted(FLAG_NAMES.get(flag, "unknown").replace("_", " ") for flag in part.flags)
            return PolicyResult(
                pb.DECISION_ASK,
                FLAGGED,
                f"It is flagged: {', '.join(names)}.",
                part=part,
                ignores_grants=True,
            )
        return PolicyResult(pb.DECISION_ASK, NO_RULE, "No rule allows it.", part=part)
