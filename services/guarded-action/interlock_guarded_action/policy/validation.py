"""Finds rules that can't have their apparent effect, so that a deny rule never fails silently."""

from collections.abc import Iterator, Sequence

from interlock_common.known_kinds import KNOWN_KINDS
from interlock_guarded_action.policy.evaluator import FLAGGED, NO_RULE
from interlock_guarded_action.policy.rules import Rule
from interlock_guarded_action.policy.schema import PolicyText, RuleText


def iter_problems(text: PolicyText, extended: Sequence[PolicyText], *, only_tightens: bool) -> Iterator[str]:
    """Yields a message for each error in `text`. `extended` holds the presets that it extends."""
    kinds = {family: set(names.split()) for family, names in KNOWN_KINDS.items()}
    for family, _, kind in (entry.partition(".") for entry in text.outside_kinds):
        kinds.setdefault(family, set()).add(kind)
    used_names = {NO_RULE, FLAGGED, *(rule.name.lower() for base in extended for rule in base.rule)}
    if only_tightens and "extends" in text.model_fields_set:
        yield "extends: a workspace's policy can only tighten the one in force"
    for rule in text.rule:
        rule_problems = [
            *_iter_unknown_names(rule, kinds),
            *_iter_ineffective_conditions(rule),
            *_iter_failed_examples(rule),
        ]
        if rule.name.lower() in used_names:
            rule_problems.append("another rule, here or in a preset, has this name")
        if only_tightens and rule.decision == "allow":
            rule_problems.append("a workspace's policy can only ask or deny")
        used_names.add(rule.name.lower())
        yield from (f"rule {rule.name}: {problem}" for problem in rule_problems)


def _iter_unknown_names(rule: RuleText, kinds: dict[str, set[str]]) -> Iterator[str]:
    hint = "An outside executor's must be listed in outside_kinds"
    if rule.family and rule.family not in kinds:
        yield f"the family {rule.family!r} is not one of {', '.join(kinds)}. {hint}"
        return
    known = kinds[rule.family] if rule.family else set().union(*kinds.values())
    for kind in sorted(set(rule.kinds) - known):
        yield f"the kind {kind!r} is not one of {', '.join(sorted(known))}. {hint}"


def _iter_ineffective_conditions(rule: RuleText) -> Iterator[str]:
    has_command_condition = bool(rule.commands) or rule.read_only is not None
    if has_command_condition and (rule.family not in ("", "terminal") or set(rule.kinds) - {"run"}):
        yield "commands and read_only apply only to terminal.run"
    allows_line = rule.decision == "allow" and (has_command_condition or rule.family == "terminal")
    if allows_line and (rule.paths or rule.effects) and not rule.flags:
        yield "paths and effects can't allow a command, since it may touch others. Put the path in commands"


def _iter_failed_examples(text: RuleText) -> Iterator[str]:
    if (text.examples or text.counterexamples) and not (text.commands or text.paths):
        yield "examples need commands or paths to be tried on"
        return
    rule = Rule(text)
    yield from (
        f"it doesn't match its example {example!r}"
        for example in text.examples
        if not rule.matches_example(example)
    )
    yield from (
        f"it matches its counterexample {example!r}"
        for example in text.counterexamples
        if rule.matches_example(example)
    )
