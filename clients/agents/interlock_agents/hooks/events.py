"""Which hook events each agent must send to `interlock-hook`, for which tools, and with what timeouts."""

from collections import namedtuple

BEFORE, AFTER, TURN_END, SESSION_END = "before", "after", "turn-end", "session-end"

DEFAULT_WAIT_SECONDS = 540  # How long to wait for a reviewer. `--wait` overrides it.
MAX_WAIT_SECONDS = 86400
# Excludes the wait for a reviewer. An agent runs the tool if its hook times out, so respond before that.
PROCESSING_TIMEOUT_SECONDS = 50
_TIMEOUT_MARGIN_SECONDS = 10

BLOCK_EXIT_CODE = 2  # Every agent blocks the tool on this exit code, and runs it on any other failure.

Event = namedtuple("Event", ["name", "stage", "matcher"], defaults=[""])
"""`matcher` is a regular expression for tool names, or empty for an event that is about no tool."""

_CLAUDE_MUTATING_TOOLS = "Write|Edit|MultiEdit|NotebookEdit|Bash|Monitor"
_CODEX_MUTATING_TOOLS = "apply_patch|Bash"
_GEMINI_MUTATING_TOOLS = "write_file|replace|run_shell_command"
_GEMINI_READ_TOOLS = "read_file|read_many_files|grep_search|search_file_content"
_TURN_END_EVENTS = [Event(name, TURN_END) for name in ("UserPromptSubmit", "Stop", "SubagentStop")]

EVENTS = {
    "claude": [
        Event("PreToolUse", BEFORE, f"^({_CLAUDE_MUTATING_TOOLS}|Read|Grep)$"),
        Event("PostToolUse", AFTER, f"^({_CLAUDE_MUTATING_TOOLS})$"),
        Event("PostToolUseFailure", AFTER, f"^({_CLAUDE_MUTATING_TOOLS})$"),
        *_TURN_END_EVENTS,
        Event("SessionEnd", SESSION_END),
    ],
    "codex": [
        Event("PreToolUse", BEFORE, f"^({_CODEX_MUTATING_TOOLS}|view_image)$"),
        Event("PostToolUse", AFTER, f"^({_CODEX_MUTATING_TOOLS})$"),
        *_TURN_END_EVENTS,
        Event("SessionEnd", SESSION_END),
    ],
    "gemini": [
        Event("BeforeTool", BEFORE, f"^({_GEMINI_MUTATING_TOOLS}|{_GEMINI_READ_TOOLS})$"),
        Event("AfterTool", AFTER, f"^({_GEMINI_MUTATING_TOOLS})$"),
        Event("BeforeAgent", TURN_END),
        Event("AfterAgent", TURN_END),
        Event("SessionEnd", SESSION_END),
    ],
}


def build_hook_config(
    agent: str, command: str, wait_seconds: float = DEFAULT_WAIT_SECONDS, before_command: str = ""
) -> dict[str, list[dict[str, object]]]:
    """Returns the value of "hooks" in the settings of `agent`.

    `command` is a shell line whose `--wait` equals `wait_seconds`. `before_command` replaces it for BEFORE
    events.
    """
    config: dict[str, list[dict[str, object]]] = {}
    for event in EVENTS[agent]:
        timeout_seconds = (
            PROCESSING_TIMEOUT_SECONDS
            + _TIMEOUT_MARGIN_SECONDS
            + (int(wait_seconds) if event.stage == BEFORE else 0)
        )
        if (agent, event.stage) == ("codex", SESSION_END):
            timeout_seconds = 3  # Codex's maximum for this event.
        hook = {
            "type": "command",
            "command": before_command if before_command and event.stage == BEFORE else command,
            "timeout": timeout_seconds * (1000 if agent == "gemini" else 1),
        }
        if (agent, event.stage) == ("claude", BEFORE):
            hook["onFailure"] = "block"
        config[event.name] = [{**({"matcher": event.matcher} if event.matcher else {}), "hooks": [hook]}]
    return config
