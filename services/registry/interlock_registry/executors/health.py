"""One registered executor, and whether it is ready."""

import copy
import time
from datetime import timedelta

from google.protobuf.timestamp_pb2 import Timestamp

from interlock.errors import InterlockError, Reason
from interlock.rpc.channel import Channel
from interlock.units import format_duration
from interlock.v1 import registry_pb2 as pb
from interlock.v1.executor_pb2 import ProbeRequest, ProbeResponse
from interlock.v1.executor_pb2_grpc import ExecutorServiceStub
from interlock_common.redaction import redact_text
from interlock_registry.executors.validation import redact_kind

_MAX_LINES = 10
_MAX_LINE_BYTES = 300
_MISSED_HEARTBEATS_MESSAGE = "The executor has missed three heartbeats."


def format_executor_key(name: str, machine: str) -> str:
    """Returns the key of family `name` on `machine`.

    In a team, each machine has its own built-in executors.
    """
    return f"{name}@{machine}" if machine else name


def get_executor_key(registration: pb.RegisterRequest) -> str:
    """Returns the key under which `registration` is stored."""
    return format_executor_key(registration.family, registration.route.machine)


class RegisteredExecutor:
    """One family's executor.

    `responses` has Resolve's response for each kind, and is replaced, never mutated.
    """

    responses: dict[str, pb.ResolveResponse]
    status: pb.Entry  # The part of an entry that a probe decides.
    capability: pb.Capability.ValueType

    def __init__(self, registration: pb.RegisterRequest) -> None:
        self.name = registration.family
        self.key = get_executor_key(registration)
        self.registration = registration
        self.last_contact_time = time.monotonic()
        self._probed_at: Timestamp | None = None
        self._apply_probe_result(self._make_failed_result("The executor has not been probed yet."))
        self.has_status = False  # The placeholder status above is never saved or announced.

    @property
    def is_ready(self) -> bool:
        """Whether the latest probe passed and no heartbeat timeout followed."""
        return self.capability == pb.CAPABILITY_EXECUTOR_READY

    @property
    def has_missed_heartbeats(self) -> bool:
        """Whether the current status is a heartbeat timeout."""
        return _MISSED_HEARTBEATS_MESSAGE in self.status.unmet_requirements

    @property
    def entries(self) -> list[pb.Entry]:
        """Redacted copies of the entries, for lists and events."""
        entries = [copy.deepcopy(response.entry) for response in self.responses.values()]
        for entry in entries:
            entry.kind.CopyFrom(redact_kind(entry.kind))
        return entries

    async def probe(self, executor: Channel, timeout: timedelta) -> None:
        """Calls Probe on `executor` and updates the status. An error counts as an unmet requirement."""
        try:
            probe_result = await ExecutorServiceStub(executor.stub_channel).Probe(
                ProbeRequest(family=self.name), timeout=timeout.total_seconds()
            )
        except InterlockError as error:
            probe_result = self._make_failed_result(_describe_probe_error(error, timeout))
        self.last_contact_time = time.monotonic()
        self._probed_at = Timestamp()
        self._probed_at.GetCurrentTime()
        self._apply_probe_result(probe_result)

    def import_status(self, status: pb.Entry) -> None:
        """Sets the `status` that another replica stored."""
        self.last_contact_time, self._probed_at = time.monotonic(), status.probed_at
        self._set_status(status)

    def mark_missed_heartbeats(self) -> None:
        """Makes the executor not ready until a probe passes."""
        self._apply_probe_result(self._make_failed_result(_MISSED_HEARTBEATS_MESSAGE))

    def _make_failed_result(self, requirement: str) -> ProbeResponse:
        host = self.registration.route.service
        subject = f"the {host} service" if host else f"the {self.name} executor"
        if machine := self.registration.machine_name:
            subject += f" on the machine {machine}"
        guidance = f"Check that {subject} is running, and read its log. It is ready once a probe passes."
        return ProbeResponse(unmet_requirements=[requirement], guidance=guidance)

    def _apply_probe_result(self, probe_result: ProbeResponse) -> None:
        unmet = [redact_text(line, _MAX_LINE_BYTES) for line in probe_result.unmet_requirements[:_MAX_LINES]]
        notes = [redact_text(line, _MAX_LINE_BYTES) for line in probe_result.notes[:_MAX_LINES]]
        guidance = (
            redact_text(probe_result.guidance) or "Meet the requirements. It is ready once a probe passes."
        )
        self._set_status(
            pb.Entry(
                capability=pb.CAPABILITY_APPROVED_NOT_EXECUTING if unmet else pb.CAPABILITY_EXECUTOR_READY,
                unmet_requirements=unmet,
                guidance=guidance if unmet else "",
                notes=notes,
                confined=probe_result.confined,
                traced=probe_result.traced,
                probed_at=self._probed_at,
            )
        )

    def _set_status(self, status: pb.Entry) -> None:
        registration = self.registration
        self.has_status, self.status, self.capability = True, status, status.capability
        self.responses = {}
        for kind in registration.kinds:
            entry = pb.Entry(
                family=self.name, kind=kind, version=registration.version, machine=registration.machine_name
            )
            entry.MergeFrom(status)
            self.responses[kind.name] = pb.ResolveResponse(entry=entry, route=registration.route)


def _describe_probe_error(error: InterlockError, timeout: timedelta) -> str:
    if error.has_reason(Reason.TIMED_OUT):
        return f"The executor did not answer its probe within {format_duration(timeout)}."
    if error.has_reason(Reason.UNAVAILABLE):
        return "The executor can't be reached."
    return f"The executor's probe failed with {error}"
