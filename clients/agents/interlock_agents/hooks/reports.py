"""Builds the message Report from the event that follows a tool call or a turn."""

from __future__ import annotations

import re

from interlock_agents.hooks.proposals import encode_base64

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MAX_OUTPUT_CHARACTERS = 2**20
_FINAL_TASK_STATUSES = ("completed", "failed", "killed", "stopped")
_BACKGROUND_RESPONSE_FIELDS = ("backgroundTaskId", "timedOutAfterMs", "backgroundedByUser")
_TASK_NOTIFICATION = "<task-notification>"
_TASK_HEADER = (
    rf"(?m)^{_TASK_NOTIFICATION}\n<task-id>([\w-]+)</task-id>\n<tool-use-id>([\w-]+)</tool-use-id>\n"
    r"(?:<output-file>.*\n)?<status>(\w+)</status>$"
)
_GEMINI_BACKGROUND_NOTICE = r"(?m)^(Command (is running in|moved to) background\b|Background PIDs: \d)"


def build_tool_report(agent: str, event: dict[str, Any]) -> dict[str, object]:
    """Returns the message Report for `event`. Omits a file tool's response, which quotes the file."""
    response = event.get("tool_response")
    details = response if isinstance(response, dict) else {}
    failed = "error" in event or any(details.get(key) for key in ("error", "interrupted"))
    if event["tool_name"] == "apply_patch":
        return {"failed": bool(re.match(r"Exit code: [1-9]", str(response)))}
    if event["tool_name"] not in ("Bash", "Monitor", "run_shell_command"):
        return {"failed": failed}
    exit_code_match = None
    if agent == "codex":  # Codex does not report the exit code.
        output = str(response or "")
    elif agent == "gemini":
        output = str(details.get("llmContent") or "")
        exit_code_match = re.search(
            r"\nExit Code: (\d{1,3})(\n[A-Z][\w ]+: .*)*(\n</\w+>)?\s*\Z", output[-1000:]
        )
    elif "error" in event:
        output = str(event["error"])
        exit_code_match = re.match(r"Exit code (\d{1,3})\b", output)
    else:
        output = "\n".join(str(details[stream]) for stream in ("stdout", "stderr") if details.get(stream))
    report: dict[str, object] = {"failed": failed, "output": encode_base64(output[-_MAX_OUTPUT_CHARACTERS:])}
    if exit_code_match:
        report["exitCode"] = int(exit_code_match[1])
    return report | _describe_background_task(event, details, has_exited=failed or bool(exit_code_match))


def build_turn_report(event: dict[str, Any]) -> dict[str, object]:
    """Returns the message Report for the end of a turn, with the running tasks if `event` lists them."""
    tasks = event.get("background_tasks")
    if not isinstance(tasks, list) or not all(isinstance(task, dict) and "id" in task for task in tasks):
        return {}
    running_ids = [str(task["id"]) for task in tasks if task.get("status") not in _FINAL_TASK_STATUSES]
    return {"runningTasks": {"ids": running_ids}}


def is_task_notification(event: dict[str, Any]) -> bool:
    """Returns whether `event` is a prompt that Claude Code submitted about a background task."""
    return str(event.get("prompt")).startswith(_TASK_NOTIFICATION)


def list_ended_tasks(event: dict[str, Any]) -> list[tuple[str, str]]:
    """Returns the task id and the tool call id of each task that the notification `event` reports ended."""
    headers = re.findall(_TASK_HEADER, event["prompt"])
    return [(task_id, call_id) for task_id, call_id, status in headers if status in _FINAL_TASK_STATUSES]


def _describe_background_task(
    event: dict[str, Any], response: dict[str, Any], has_exited: bool
) -> dict[str, object]:
    """Returns the fields of Report for a command that outlives its tool call, and else none."""
    arguments = event.get("tool_input") or {}
    line = str(arguments.get("command") or "")
    if re.search(r"(?<![&>])&(?![&>])|coproc|setsid", line):
        from interlock_agents.hooks.shell_lines import starts_background_job

        if starts_background_job(line):  # The job outlives the agent's task too, so it has no task id.
            return {"background": True}
    is_requested = (
        event["tool_name"] == "Monitor"
        or arguments.get("run_in_background")
        or arguments.get("is_background")
    )
    if (
        (is_requested and not has_exited)
        or any(response.get(field) for field in _BACKGROUND_RESPONSE_FIELDS)
        or ("llmContent" in response and re.search(_GEMINI_BACKGROUND_NOTICE, str(response["llmContent"])))
    ):
        task_id = response.get("backgroundTaskId") or response.get("taskId") or ""
        return {"background": True, "taskId": str(task_id)}
    return {}
