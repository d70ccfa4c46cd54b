"""Delegated commands that continue after their tool call has returned.

Each stores its report until it ends.
"""

from interlock.v1.action_pb2 import ACTION_STATE_EXECUTING, Action
from interlock.v1.delegation_pb2 import Report
from interlock_common.database import Transaction
from interlock_common.redaction import redact_text

_MAX_OUTPUT_CHARACTERS = 2**16


class BackgroundTask:
    """`thread` is the thread whose turn ends the capture, and `report` the report of the tool call."""

    def __init__(self, thread: str, report: Report) -> None:
        self.thread = thread
        self.report = report

    def has_ended(self, turn_report: Report) -> bool:
        """Returns whether `turn_report` shows that the task no longer runs."""
        is_listed = bool(self.report.task_id) and turn_report.HasField("running_tasks")
        return is_listed and self.report.task_id not in turn_report.running_tasks.ids


def load_background_tasks(tx: Transaction) -> dict[str, BackgroundTask]:
    """Returns the tasks by action id."""
    rows = tx.fetch_all("SELECT id, thread, report FROM background_tasks")
    return {
        action_id: BackgroundTask(thread, Report.FromString(report)) for action_id, thread, report in rows
    }


def store_background_task(tx: Transaction, action: Action, report: Report) -> None:
    """Stores `report` for `action`, with the tail of its output."""
    output = redact_text(report.output.decode(errors="replace"))[-_MAX_OUTPUT_CHARACTERS:]
    stored = Report(background=True, failed=report.failed, task_id=report.task_id, output=output.encode())
    if report.HasField("exit_code"):
        stored.exit_code = report.exit_code
    query = "INSERT INTO background_tasks VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    tx.execute(query, action.id, action.run.call.thread, stored.SerializeToString())
    delete_ended_tasks(tx)


def move_to_main_thread(tx: Transaction, action_id: str) -> None:
    """Leaves the task of `action_id` to the main thread's turn, because it outlives its subagent."""
    tx.execute("UPDATE background_tasks SET thread = '' WHERE id = ?", action_id)


def delete_ended_tasks(tx: Transaction) -> None:
    """Deletes the tasks whose actions are final, also by a cancellation or a timeout."""
    query = "DELETE FROM background_tasks WHERE id NOT IN (SELECT id FROM actions WHERE state = ?)"
    tx.execute(query, ACTION_STATE_EXECUTING)
