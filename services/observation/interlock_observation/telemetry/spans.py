"""Derives spans from events: delivery > step > action > run, and the waits for a person."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Literal

from google.protobuf.timestamp_pb2 import Timestamp

from interlock.v1.action_pb2 import ACTION_STATE_EXECUTING, ACTION_STATE_UNSPECIFIED
from interlock.v1.delivery_pb2 import STEP_STATE_FAILED, Delivery, StepProgress
from interlock.v1.observation_pb2 import Event
from interlock_common.tracing import SpanId, get_action_span, get_delivery_span, get_step_span
from interlock_observation.telemetry import attributes
from interlock_observation.telemetry.attributes import Attributes
from interlock_observation.telemetry.checkpoint import Change, has_ended, is_waiting

Kind = Literal["delivery", "step", "action", "run", "wait", "refusal"]


@dataclass(frozen=True)
class Span:
    """A finished span, independent of the OpenTelemetry SDK."""

    kind: Kind
    id: SpanId
    parent: SpanId | None
    start: Timestamp
    end: Timestamp
    attributes: Attributes

    @property
    def name(self) -> str:
        """Built only from attributes, so that it reveals nothing beyond the allow-list."""
        get = self.attributes.get
        if self.kind == "wait":
            return "wait for a person"
        verb = get("gen_ai.operation.name", self.kind)
        if verb == "step":  # A step without an agent.
            subject = "interlock.step.id"
        elif self.kind in ("step", "delivery"):
            subject = "gen_ai.agent.name"
        else:
            subject = "gen_ai.tool.name"
        return f"{verb} {get(subject, '')}".strip()

    @property
    def duration_ns(self) -> int:
        """Never negative, although `start` and `end` may come from different machines' clocks."""
        return max(self.end.ToNanoseconds() - self.start.ToNanoseconds(), 0)


def get_event_span_id(event: Event) -> SpanId | None:
    """Returns the span id of the action, delivery or refusal in `event`, or None for other types."""
    match event.WhichOneof("type"):
        case "action":
            return get_action_span(event.action)
        case "delivery":
            return get_delivery_span(event.delivery)
        case "refusal":
            return SpanId.from_record("refusal", event.id, event.refusal.traceparent)
    return None


def iter_ended_spans(change: Change) -> Iterator[Span]:
    """Yields the spans that end with `change`."""
    event = change.event
    if not (span_id := get_event_span_id(event)):
        return
    if event.HasField("refusal"):
        parent = SpanId.from_traceparent(event.refusal.traceparent)
        yield Span(
            "refusal", span_id, parent, event.time, event.time, attributes.get_refusal_attributes(event)
        )
    elif _is_after_final_state(change):
        return
    elif event.HasField("delivery"):
        yield from _iter_delivery_spans(change, span_id)
    elif change.is_state_change:
        yield from _iter_action_spans(change, span_id)


def _is_after_final_state(change: Change) -> bool:
    """A final record gets another event when its backup expires or it is undone."""
    event, before = change
    if before.id:
        return has_ended(before)
    return has_ended(event) and (event.action.backup_expired or bool(event.delivery.undone_by))


def _iter_action_spans(change: Change, span_id: SpanId) -> Iterator[Span]:
    event, before = change
    action, run = event.action, event.action.run
    has_run = (
        before.action.state in (ACTION_STATE_EXECUTING, ACTION_STATE_UNSPECIFIED) and run.completed_at.seconds
    )
    if not (is_waiting(before) or has_run or has_ended(event)):
        return
    span_attributes = attributes.get_action_attributes(action)
    if is_waiting(before):
        outcome = _select_attributes(
            span_attributes, "interlock.action.id", "interlock.state", "interlock.rule", "interlock.reviewer"
        )
        yield Span(
            "wait", span_id.derive_child(f"wait {action.revision}"), span_id, before.time, event.time, outcome
        )
    if has_run:
        outcome = _select_attributes(
            span_attributes, "interlock.action.id", "interlock.run.attempt", "gen_ai.tool.name"
        )
        outcome |= _select_attributes(span_attributes, "process.exit.code", "error.type")
        start = run.started_at if run.HasField("started_at") else run.queued_at
        yield Span(
            "run", span_id.derive_child(f"run {run.attempt}"), span_id, start, run.completed_at, outcome
        )
    if has_ended(event):
        yield Span(
            "action",
            span_id,
            SpanId.from_traceparent(action.traceparent),
            action.created_at,
            event.time,
            span_attributes,
        )


def _iter_delivery_spans(change: Change, span_id: SpanId) -> Iterator[Span]:
    event, before = change
    delivery, previous = event.delivery, before.delivery
    if is_waiting(before) and change.is_state_change:
        step = next((step for step in previous.steps if step.id == previous.step), None)
        parent = get_step_span(previous, step) if step else span_id
        cause = _select_attributes(
            attributes.get_delivery_attributes(previous),
            "interlock.delivery.id",
            "interlock.step.id",
            "error.type",
        )
        yield Span(
            "wait", span_id.derive_child(f"wait {delivery.revision}"), parent, before.time, event.time, cause
        )
    for step in _iter_ended_steps(previous, delivery):
        span_attributes = attributes.get_step_attributes(delivery, step)
        yield Span(
            "step", get_step_span(delivery, step), span_id, step.started_at, step.ended_at, span_attributes
        )
    if has_ended(event):
        caller, span_attributes = (
            SpanId.from_traceparent(delivery.traceparent),
            attributes.get_delivery_attributes(delivery),
        )
        yield Span("delivery", span_id, caller, delivery.created_at, delivery.closed_at, span_attributes)


def _iter_ended_steps(previous: Delivery, delivery: Delivery) -> Iterator[StepProgress]:
    for old, new in zip_longest(previous.steps, delivery.steps, fillvalue=StepProgress()):
        if old.attempt and old.attempt < new.attempt and not old.HasField("ended_at"):
            # The step failed and restarted in one update, so no event shows its end.
            failed = StepProgress(state=STEP_STATE_FAILED, ended_at=new.started_at, started_at=old.started_at)
            failed.id, failed.kind, failed.role, failed.attempt = old.id, old.kind, old.role, old.attempt
            yield failed
        if new.HasField("ended_at") and new.ended_at != old.ended_at:
            yield new


def _select_attributes(span_attributes: Attributes, *keys: str) -> Attributes:
    return {key: span_attributes[key] for key in keys if key in span_attributes}
