"""Reports the writes that a tracer blocked, without any path outside the workspace."""

import os
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from interlock.errors import format_truncated_list
from interlock.v1 import write_rule_pb2 as pb
from interlock.v1.executor_pb2 import Job
from interlock.v1.observation_pb2 import Event
from interlock_common.tracer.trace import BlockedWrite
from interlock_common.workspace import paths

_MAX_SUMMARY_RULES = 5
_MAX_SUMMARY_PATHS = 3


class BlockedWriteReport(NamedTuple):
    """One event for each rule that blocked a write, and the sentences for the run's summary."""

    events: list[Event]
    summary: str


def build_blocked_write_report(job: Job, blocked_writes: Iterable[BlockedWrite]) -> BlockedWriteReport:
    """Returns the report on the `blocked_writes` of the processes of `job`."""
    paths_by_rule = defaultdict[tuple[str, str], set[bytes]](set)
    for write in blocked_writes:
        paths_by_rule[write.rule, write.reason].add(write.path)
    root_prefix = os.fsencode(job.place.workspace.root).rstrip(b"/") + b"/"
    events, sentences = [], []
    for (rule, reason), blocked_paths in paths_by_rule.items():
        relative_paths = sorted(
            paths.from_bytes(path.removeprefix(root_prefix))
            for path in blocked_paths
            if path.startswith(root_prefix)
        )
        payload = pb.BlockedWrite(
            rule=rule,
            path=next(iter(relative_paths), ""),
            path_count=len(blocked_paths),
            session=job.proposal.session,
        )
        events.append(
            Event(
                workspace=job.place.workspace.name,
                action_id=job.action_id,
                actor=job.requester.name,
                blocked_write=payload,
            )
        )
        subjects = [format_truncated_list(relative_paths, _MAX_SUMMARY_PATHS)] if relative_paths else []
        if outside_count := len(blocked_paths) - len(relative_paths):
            subjects.append(
                f"{outside_count:,} path{'' if outside_count == 1 else 's'} outside the workspace"
            )
        sentences.append(f"The rule {rule} blocked writing {' and '.join(subjects)}: {reason.rstrip('.')}.")
    return BlockedWriteReport(events, " ".join(sentences[:_MAX_SUMMARY_RULES]))
