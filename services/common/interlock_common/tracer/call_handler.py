"""Decides on each intercepted call: checks the write rules, keeps before-images and responds."""

import errno
import os
import stat
import time
from collections.abc import Callable

from interlock_common.tracer import intents, write_rules
from interlock_common.tracer.caller import UntraceableCallError
from interlock_common.tracer.config import TracerConfig
from interlock_common.tracer.hard_links import HardLinkIndex
from interlock_common.tracer.intents import Intent, IntentDecoder
from interlock_common.tracer.path_record import PathRecord
from interlock_common.tracer.recorder import Recorder
from interlock_common.tracer.running_calls import RunningCalls
from interlock_common.tracer.seccomp import Listener, Notification
from interlock_common.tracer.syscalls import ARCHITECTURES
from interlock_common.tracer.trace import BlockedWrite, ImageFailure
from interlock_common.tracer.write_rules import WriteRules

_TIMESTAMP_TICK_NS = 10_000_000  # File timestamps lag the clock by up to one kernel tick.


class CallHandler:
    """Handles the notifications of one process tree.

    `select_recorder(thread_id, path)` returns the recorder of a write, one of `recorders`.
    """

    def __init__(
        self,
        config: TracerConfig,
        recorders: dict[str, Recorder],
        select_recorder: Callable[[int, bytes], Recorder],
        on_refusal: Callable[[BlockedWrite | ImageFailure], None] | None,
    ) -> None:
        self.rules = WriteRules(config.write_rules or {})
        self.running_calls = RunningCalls()
        self.top_level_pid = 0
        self._recorders = recorders
        self._select_recorder = select_recorder
        self._on_refusal = on_refusal
        self._decoder = IntentDecoder(HardLinkIndex(config.workspace_roots), self._wait_for_calls_under)
        self._thread_id = 0  # Of the notification that is being handled.
        self._renaming_thread_id = 0  # Its last call renames a directory.
        self._start_time_ns = time.time_ns() - _TIMESTAMP_TICK_NS
        self._architecture = ARCHITECTURES.get(os.uname().machine)

    def handle_call(self, listener: Listener, call: Notification) -> None:
        """Responds to `call`, once the before states of its paths would survive a kill of the tracer."""
        self._thread_id = call.thread_id
        self._wait_for_directory_rename()
        try:
            call_intents = self._select_covered(self._decode_call(call))
        except UntraceableCallError:
            call_intents = []
            if listener.is_waiting(call):
                self._select_recorder(call.thread_id, b"").mark_untraced()
        if call_intents and not listener.is_waiting(call):
            return
        if not self._continues_previous_call(call_intents):
            self.running_calls.end_call(call.thread_id)
        records: list[PathRecord] = []
        error_number = self._check_rules(call_intents) or self._begin_call(call_intents, records)
        listener.send_response(call, error_number)
        self.running_calls.add_call(call, records)
        if error_number:
            self.running_calls.end_call(call.thread_id)
        elif any(intent.source and intent.creates_directory for intent in call_intents):
            self._renaming_thread_id = call.thread_id

    def _decode_call(self, call: Notification) -> list[Intent]:
        architecture = self._architecture
        if not architecture or call.audit_arch != architecture.audit_arch:
            raise UntraceableCallError
        if not (syscall := architecture.syscalls.get(call.number)):  # The x32 ABI.
            raise UntraceableCallError
        return self._decoder.decode_call(syscall, call)

    def _wait_for_directory_rename(self) -> None:
        """Keeps another thread's path from being resolved just before its directory moves."""
        if self._renaming_thread_id not in (0, self._thread_id):
            self.running_calls.wait_for_call(self._renaming_thread_id)
        self._renaming_thread_id = 0

    def _wait_for_calls_under(self, directory: bytes) -> None:
        self.running_calls.end_call(self._thread_id)
        self.running_calls.wait_for_calls(directory)

    def _continues_previous_call(self, call_intents: list[Intent]) -> bool:
        """Returns whether the call only sets metadata on the previous call's path, which need not settle."""
        if len(call_intents) != 1 or call_intents[0].action not in (intents.SET_METADATA, intents.SET_TIMES):
            return False
        records = self.running_calls.get_records(self._thread_id)
        return len(self._recorders) == len(records) == 1 and records[0].path == call_intents[0].path

    def _check_rules(self, call_intents: list[Intent]) -> int:
        """Returns EACCES if a write rule blocks one of `call_intents`, or else 0."""
        for intent in call_intents:
            if intent.action == intents.SET_TIMES or not self.rules.has_rules_below(intent.path):
                continue
            is_top_level = os.path.exists(f"/proc/{self.top_level_pid}/task/{self._thread_id}")
            for effect, is_directory in _list_effects(intent):
                if rule := self.rules.find_blocking_rule(intent.path, effect, is_directory, is_top_level):
                    self._report_refusal(BlockedWrite(intent.path, *rule))
                    return errno.EACCES
        return 0

    def _begin_call(self, call_intents: list[Intent], records: list[PathRecord]) -> int:
        """Appends the records of `call_intents` to `records`. Returns the error of a failed image, or 0."""
        if not call_intents:
            return 0
        path = call_intents[0].path
        try:
            if len(self._recorders) > 1:
                self.running_calls.end_returned_calls(path)  # The previous write may belong to another spool.
            # The target decides, so that both sides of a rename are in one spool.
            recorder = self._select_recorder(
                self._thread_id, next((i.path for i in call_intents if i.source), path)
            )
            for intent in call_intents:
                path = intent.path
                for open_recorder in self._recorders.values():
                    if existing_record := open_recorder.records.get(path):
                        existing_record.detach_before_image()
                if record := recorder.begin_call(intent):
                    records.append(record)
            _transfer_renamed_records(call_intents, recorder)
            recorder.flush()
        except OSError as error:
            error_number = error.errno or errno.EIO
            self._report_refusal(ImageFailure(path, error_number))
            return error_number
        return 0

    def _select_covered(self, call_intents: list[Intent]) -> list[Intent]:
        """Returns the intents on covered paths, and records the removal of each older, skipped file.

        Such a file has no before-image, so a copy of it in a covered path may be the only one.
        """
        covered_intents = []
        for intent in call_intents:
            if self.rules.is_covered(intent.path):
                covered_intents.append(intent)
            elif (
                intent.action in (intents.UNLINK, intents.MOVE)
                and (status := intent.status)
                and stat.S_ISREG(status.st_mode)
                and status.st_mtime_ns < self._start_time_ns
            ):
                self._select_recorder(self._thread_id, intent.path).record_skipped_removal(status)
        return covered_intents

    def _report_refusal(self, refusal: BlockedWrite | ImageFailure) -> None:
        is_new = self._select_recorder(self._thread_id, refusal.path).record_refusal(refusal)
        if is_new and self._on_refusal:
            self._on_refusal(refusal)


def _list_effects(intent: Intent) -> list[tuple[int, bool]]:
    """Returns each effect of `intent` in the terms of the write rules, and whether it is on a directory."""
    if not intent.status:
        return [(write_rules.CREATE, intent.creates_directory)]
    is_directory = stat.S_ISDIR(intent.status.st_mode)
    if intent.source:
        return [(write_rules.MODIFY, is_directory), (write_rules.MODIFY, intent.creates_directory)]
    is_removed = intent.action in (intents.UNLINK, intents.MOVE)
    return [(write_rules.DELETE if is_removed else write_rules.MODIFY, is_directory)]


def _transfer_renamed_records(call_intents: list[Intent], recorder: Recorder) -> None:
    records = recorder.records
    arrivals = [  # Read every source first: in an exchange, each is also a target.
        (records[intent.path], intent.source_status.st_ino, records[intent.source].describe_departure())
        for intent in call_intents
        if intent.source in records and intent.source_status
    ]
    for record, inode, departure in arrivals:
        record.note_arrival(inode, departure)
