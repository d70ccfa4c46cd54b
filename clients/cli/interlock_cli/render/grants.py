"""Formats grants and their terms."""

import shlex
import time
from datetime import timedelta

from interlock.units import format_duration
from interlock.v1.policy_pb2 import Grant, Likeness
from interlock_cli.render import labels
from interlock_cli.render.terminal import Screen


def print_grant(screen: Screen, verb: str, grant: Grant) -> None:
    """Prints one line that starts with `verb` and gives the holder, scope and term of `grant`."""
    id_suffix = f" {labels.shorten_id(grant.id)}" if grant.id else ""
    term_suffix = "" if grant.revoked else f" ({format_grant_term(grant)})"
    screen.write_line(
        f"{verb}{id_suffix}: {format_grantee(grant)} in {grant.workspace}, ",
        (format_grant_scope(grant.likeness), "bold"),
        term_suffix,
    )


def format_grantee(grant: Grant) -> str:
    """Returns the agent of `grant`, with its session if it has one."""
    return labels.format_agent_session(grant.agent, grant.session)


def format_grant_scope(scope: Likeness) -> str:
    """Returns the commands or kinds that `scope` allows, and the rules that it overrides."""
    parts = [f"`{shlex.join(command.words)}{'' if command.exact else ' ...'}`" for command in scope.commands]
    if scope.read_only:
        parts.append("any read-only command")
    if scope.kinds:
        location = f"under {scope.directory}/" if scope.directory else "anywhere"
        parts.append(f"{scope.family} {', '.join(scope.kinds)} {location}")
    rule_suffix = f", despite the rule {', '.join(scope.lifts)}" if scope.lifts else ""
    return f"{', '.join(parts)}{rule_suffix}"


def format_grant_term(grant: Grant) -> str:
    """Returns the remaining term of `grant`, such as "19 uses left"."""
    if grant.HasField("session"):
        return "for this session"
    if grant.HasField("expires_at"):
        minutes = max(1, round((grant.expires_at.seconds - time.time()) / 60))
        return f"{format_duration(timedelta(minutes=minutes))} left"
    return f"{labels.format_count(grant.max_uses - grant.uses, 'use')} left" if grant.max_uses else "always"
