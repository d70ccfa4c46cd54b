"""`interlock-hook`: handles one hook event from stdin. It also runs by path, under `python -I -S`."""

from __future__ import annotations

import json
import os
import sys

if __name__ == "__main__":
    sys.path.append(os.path.abspath(f"{os.path.dirname(__file__)}/../.."))

from interlock_agents.hooks import events
from interlock_agents.hooks.errors import ToolBlockedError
from interlock_agents.hooks.handler import HookHandler
from interlock_agents.hooks.home import Home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_USAGE = """\
usage: interlock-hook claude|codex|gemini [--home DIR] [--wait SECONDS]

Answers one of the agent's hook events, given as JSON on stdin. `interlock connect` sets it up.
"""
_DOCTOR_HINT = "Nothing was done. Ask the operator to run `interlock doctor`."


def main() -> int:
    """Handles the event and returns the exit code. Any error in a BEFORE event blocks the tool."""
    if {"-h", "--help"}.intersection(sys.argv):
        sys.stdout.write(_USAGE)
        return 0
    event = {} if sys.stdin.isatty() else _read_event()
    stages = {
        definition.name: definition.stage
        for definitions in events.EVENTS.values()
        for definition in definitions
    }
    name = event.get("hook_event_name")
    stage = stages.get(name, "") if isinstance(name, str) else events.BEFORE
    try:
        agent, home, wait_seconds = _parse_arguments(sys.argv[1:])
    except ValueError:
        sys.stderr.write(_USAGE)
        return (
            events.BLOCK_EXIT_CODE if stage == events.BEFORE else 1
        )  # Blocking a turn's end starts another.
    if home.is_bypassed() or not stage:
        return 0
    if stage != events.BEFORE:
        _report_event(stage, agent, home, event)
        return 0
    try:
        if HookHandler(agent, home, event, wait_seconds).handle_before_tool():
            _print_decision(
                agent, "allow", "A reviewer, a grant or a rule of the user allows it in Interlock."
            )
        return 0
    except ToolBlockedError as error:
        message = str(error)
    except Exception as error:
        cause = f"The hook's event is malformed, or the hook is broken: {type(error).__name__} {error}."
        message = str(ToolBlockedError("INVALID_REQUEST", f"{cause} {_DOCTOR_HINT}"))
    _print_decision(agent, "deny", message)
    return 0


def _read_event() -> dict[str, Any]:
    try:
        event = json.loads(sys.stdin.buffer.read())
    except (ValueError, RecursionError, MemoryError, OSError):
        return {}
    return event if isinstance(event, dict) else {}


def _parse_arguments(arguments: list[str]) -> tuple[str, Home, float]:
    words = [part for word in arguments for part in (word.split("=", 1) if word[:2] == "--" else [word])]
    agent, *rest = words
    options = dict(zip(rest[::2], rest[1::2], strict=True))
    home, wait_seconds = options.pop("--home", ""), float(options.pop("--wait", events.DEFAULT_WAIT_SECONDS))
    if options or agent not in events.EVENTS or not 0 <= wait_seconds <= events.MAX_WAIT_SECONDS:
        raise ValueError
    return agent, Home(home), wait_seconds


def _report_event(stage: str, agent: str, home: Home, event: dict[str, Any]) -> None:
    """Reports an event that cannot block a tool. Ignores errors: the server reconciles missed events."""
    try:
        handler = HookHandler(agent, home, event, wait_seconds=0)
        methods = {events.AFTER: handler.handle_after_tool, events.TURN_END: handler.handle_turn_end}
        methods.get(stage, handler.handle_session_end)()
    except Exception:
        return


def _print_decision(agent: str, decision: str, reason: str) -> None:
    if agent == "gemini":
        print(json.dumps({"decision": decision, "reason": reason}))
    elif agent == "claude" or decision == "deny":  # Codex allows a call only on empty output.
        output = {"permissionDecision": decision, "permissionDecisionReason": reason}
        print(json.dumps({"hookSpecificOutput": {"hookEventName": "PreToolUse", **output}}))


if __name__ == "__main__":
    sys.exit(main())
