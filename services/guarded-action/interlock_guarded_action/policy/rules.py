"""One rule, and whether it matches.

An action is evaluated in parts: each command, each path, or the action itself if it has neither.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from interlock.v1 import action_pb2 as pb
from interlock.v1.action_pb2 import EFFECT_READ, Decision, Effect, Flag
from interlock.v1.command_pb2 import ParsedCommand
from interlock.v1.executor_pb2 import Facts, Job
from interlock.worktrees import matches_workspace
from interlock_common.shell.flags import get_command_flags
from interlock_common.shell.matching import CommandPattern
from interlock_common.shell.parser import TooComplexError
from interlock_common.shell.wrappers import find_commands
from interlock_common.workspace.patterns import PathMatcher
from interlock_guarded_action.policy.schema import RuleText


@dataclass(slots=True)
class Part:
    """One command or path of an action, with the flags that apply to it."""

    flags: frozenset[pb.Flag.ValueType]
    path: str = ""
    via: str = ""
    effect: int = 0
    commands: Sequence[ParsedCommand] = ()  # One command. For a path in a shell line, all of the line's.


def iter_parts(job: Job, facts: Facts) -> Iterator[Part]:
    """Yields the commands and then the paths in `facts`, or one part if there are none."""
    flags = frozenset(facts.flags)
    commands: list[ParsedCommand] = []
    if (facts.commands and job.proposal.family != "git") or job.proposal.HasField("command"):
        commands = list(facts.commands) or [ParsedCommand()]  # A line such as `> file` has none.
        flags_by_command = [get_command_flags(list(command.words)) for command in commands]
        flags = flags.difference(*flags_by_command)  # The `ls` in `ls && git push` is not irreversible.
        for command, command_flags in zip(commands, flags_by_command, strict=True):
            irreversible_flags = [pb.FLAG_IRREVERSIBLE] if command.irreversible else []
            yield Part(flags.union(command_flags, irreversible_flags), commands=[command])
    elif not facts.paths:
        yield Part(flags)
    for touched in facts.paths:
        yield Part(flags.union(touched.flags), touched.path, touched.via, touched.effect, commands)


_EXAMPLE_TIMEOUT_SECONDS = 5
_FILE_KINDS_BY_EFFECT = {
    pb.EFFECT_CREATE: ["write"],
    pb.EFFECT_MODIFY: ["write", "edit"],
    pb.EFFECT_DELETE: ["delete"],
}


class Rule:
    """An allow rule matches only if it covers all of a part. An ask or deny rule matches on any overlap."""

    def __init__(self, text: RuleText) -> None:
        self.name, self.reason = text.name, text.reason or f"The rule {text.name} matches."
        self.decision = Decision.Value(f"DECISION_{text.decision.upper()}")
        self._text = text
        self._allows = text.decision == "allow"
        self._kinds = set(text.kinds)
        self.path_matcher = PathMatcher(text.paths, match_aliases=not self._allows) if text.paths else None
        self._effects = {Effect.Value(f"EFFECT_{name.upper()}") for name in text.effects}
        self.flags = {Flag.Value(f"FLAG_{name.upper()}") for name in text.flags}
        self._commands = [CommandPattern(pattern) for pattern in text.commands]
        self._has_command_condition = bool(text.commands) or text.read_only is not None
        self.restricts_commands = not self._allows and self._has_command_condition
        self.restricts_reads = (  # For some agent, in some workspace.
            not self._allows
            and text.family in ("", "file")
            and (not self._kinds or "read" in self._kinds)
            and not (self._has_command_condition or text.undoable)
        )
        self.restricts_files = not self._allows and bool(text.paths or text.flags)
        self.offline: Rule | None = None  # Matches what must run without the network.
        if not text.network:
            # A network ban must also apply where a flag or a redirection prevents the rule from allowing.
            self.offline = (
                Rule(text.model_copy(update={"decision": "ask", "flags": []})) if self._allows else self
            )

    def matches_action(self, job: Job, facts: Facts, family: str, kinds: Sequence[str]) -> bool:
        """Returns whether the action-level conditions hold for an action of `family` and `kinds`."""
        text = self._text
        if text.family and text.family != family:
            return False
        has_kinds = self._kinds.issuperset if self._allows else self._kinds.intersection
        if self._kinds and not has_kinds(kinds):
            return False
        return (
            (not text.who or any(fnmatchcase(job.requester.name, name) for name in text.who))
            and (not text.workspaces or matches_workspace(text.workspaces, job.place.workspace.name))
            and text.undoable in (None, facts.undoable)
            and (text.min_size is None or facts.size >= text.min_size)
            and (text.max_size is None or facts.size <= text.max_size)
        )

    def matches_part(self, part: Part) -> bool:
        """Returns whether the command, effect, flag and path conditions hold for `part`."""
        if self._has_command_condition and not self._matches_commands(part.commands):
            return False
        # A command may do anything with a path that it names.
        any_effect = part.commands and part.path and part.effect != EFFECT_READ and not self._allows
        if self._effects and part.effect not in self._effects and not any_effect:
            return False
        if self._allows:
            return part.flags <= self.flags and self._matches_path(part.path)
        if self.flags and self.flags.isdisjoint(part.flags):
            return False
        return self._matches_path(part.path) or self._matches_path(part.via)

    def list_blocked_effects(self, job: Job) -> list[Effect.ValueType]:
        """Returns the effects that this rule denies a traced process of `job` on the paths that it selects.

        A rule with a condition that is unknown at the system call, such as a size or a command, denies none.
        """
        text = self._text
        has_size_condition = text.min_size is not None or text.max_size is not None
        if self.decision != pb.DECISION_DENY or self._has_command_condition or has_size_condition:
            return []
        facts = Facts(undoable=True)
        matches_job = self.matches_action(job, facts, job.proposal.family, [job.proposal.kind])
        return [
            effect
            for effect, kinds in _FILE_KINDS_BY_EFFECT.items()
            if (not self._effects or effect in self._effects)
            and (matches_job or self.matches_action(job, facts, "file", kinds))
        ]

    def matches_example(self, example: str) -> bool:
        """Returns whether `example` matches the rule's `commands` as a shell line, or else its `paths`."""
        if not self._commands:
            return self._matches_path(example.removeprefix("./"))
        try:
            commands = find_commands(example, time.monotonic() + _EXAMPLE_TIMEOUT_SECONDS)
        except TooComplexError:
            return False
        read_only = bool(self._text.read_only)  # It depends on the files, so an example can't show it.
        return self._matches_commands(
            [
                ParsedCommand(
                    words=[word.text for word in command.words], plain=command.plain, read_only=read_only
                )
                for command in commands
            ]
        )

    def _matches_path(self, path: str) -> bool:
        return self.path_matcher is None or (bool(path) and self.path_matcher.matches_path(path))

    def _matches_commands(self, commands: Sequence[ParsedCommand]) -> bool:
        return bool(commands) and (all if self._allows else any)(map(self._matches_command, commands))

    def _matches_command(self, command: ParsedCommand) -> bool:
        if self._text.read_only not in (None, command.read_only) or (self._allows and not command.plain):
            return False
        match_pattern = CommandPattern.matches_prefix if self._allows else CommandPattern.matches_loosely
        words = list(command.words)
        return not self._commands or any(match_pattern(pattern, words) for pattern in self._commands)
