"""Reads the scan report of a journal entry, including entries that versions up to 0.2.0 stored."""

import re

from interlock.v1.change_set_pb2 import ScanReport
from interlock.v1.executor_pb2 import OUTCOME_SUCCEEDED
from interlock_common.database import Transaction
from interlock_file_mutation.git.state import is_git_state
from interlock_file_mutation.journal import history
from interlock_file_mutation.journal.history import JournalEntry

# Those versions recorded uncovered paths only in this sentence of the summary, and at most three of them.
_STORED_UNCOVERED = re.compile(
    r"Undo doesn't cover what happened to (.*?)\.(?= It removed or moved | That is more | It changed |\Z)",
    re.DOTALL,
)


def get_scan_report(entry: JournalEntry) -> ScanReport | None:
    """Returns the report of the scan that found the changes of `entry`, or None if Interlock wrote them."""
    if entry.change_set.HasField("scan"):
        return entry.change_set.scan
    result = entry.result
    if not (result and result.outcome == OUTCOME_SUCCEEDED and result.HasField("facts")):
        return None  # Only a capture stores facts with a success.
    match = _STORED_UNCOVERED.search(result.summary)
    uncovered = match[1].split(", ") if match else []
    return ScanReport(
        whole_tree=True,
        uncovered_paths=uncovered,
        removed_uncovered=any(not is_git_state(path) or " and " in path for path in uncovered),
    )


def is_from_tree_scan(tx: Transaction, entry: JournalEntry) -> bool:
    """Returns whether `entry` comes from a whole-tree scan, directly or through a chain of undos."""
    queue, seen_ids = [entry], {entry.action_id}
    for current in queue:
        if (report := get_scan_report(current)) and report.whole_tree:
            return True
        for action_id in {reversal.action_id for reversal in current.change_set.reversals} - seen_ids:
            seen_ids.add(action_id)
            if not (reversed_entry := history.find_action_entry(tx, action_id)):
                return True
            queue.append(reversed_entry)
    return False
