"""Derives trace and span ids from records, so that every process computes the same ids."""

import hashlib
from typing import NamedTuple

from interlock.traceparent import normalize_traceparent
from interlock.v1.action_pb2 import Action
from interlock.v1.delivery_pb2 import Delivery, StepProgress


class SpanId(NamedTuple):
    """A W3C trace id and span id, in hexadecimal."""

    trace: str
    span: str

    @classmethod
    def from_traceparent(cls, traceparent: str) -> "SpanId | None":
        """Parses `traceparent`, or returns None if it is invalid."""
        parts = normalize_traceparent(traceparent).split("-")
        return cls(parts[1], parts[2]) if parts[0] else None

    @classmethod
    def from_record(cls, kind: str, id: str, traceparent: str) -> "SpanId":
        """Returns the span of record `id`, in the trace of `traceparent` or else in one derived from `id`."""
        is_trace_id = len(id) == 32 and not id.strip("0123456789abcdef")
        start = cls.from_traceparent(traceparent) or cls(id if is_trace_id else _hash_text(id)[:32], "")
        return cls(start.trace, _hash_text(f"{kind} {id}")[:16])

    def derive_child(self, name: str) -> "SpanId":
        """Returns the span of the child `name`, in the same trace."""
        return SpanId(self.trace, _hash_text(f"{self.span} {name}")[:16])

    @property
    def traceparent(self) -> str:
        """The value of the `traceparent` header for this span."""
        return f"00-{self.trace}-{self.span}-01"


def get_action_span(action: Action) -> SpanId:
    """Returns the span that covers the whole of `action`."""
    return SpanId.from_record("action", action.id, action.traceparent)


def get_delivery_span(delivery: Delivery) -> SpanId:
    """Returns the span that covers the whole of `delivery`."""
    return SpanId.from_record("delivery", delivery.id, delivery.traceparent)


def get_step_span(delivery: Delivery, step: StepProgress) -> SpanId:
    """Returns the span of the latest attempt of `step`."""
    return get_delivery_span(delivery).derive_child(f"step {step.id} {step.attempt}")


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
