"""Exports changes as OTLP traces and logs. All methods block.

OpenTelemetry's exporters read the OTEL_EXPORTER_OTLP_* variables for options that the settings omit.
"""

import importlib
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from opentelemetry.context import Context
from opentelemetry.logs import LogRecord, SeverityNumber
from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.sdk.logs.export import LogRecordExportResult
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import (
    NonRecordingSpan,
    SpanContext,
    Status,
    StatusCode,
    TraceFlags,
    set_span_in_context,
)

from interlock.errors import Reason, RequestError
from interlock.v1.observation_pb2 import Event
from interlock.version import VERSION
from interlock_common.config.settings import Telemetry
from interlock_common.tracing import SpanId
from interlock_observation.telemetry import attributes
from interlock_observation.telemetry.checkpoint import Change
from interlock_observation.telemetry.spans import Span, get_event_span_id, iter_ended_spans

SCOPE = InstrumentationScope("interlock", VERSION)

_PACKAGES = {"http/protobuf": "http", "grpc": "grpc"}
_EXPORTERS = {
    "traces": ("trace_exporter", "OTLPSpanExporter"),
    "logs": ("log_exporter", "OTLPLogExporter"),
    "metrics": ("metric_exporter", "OTLPMetricExporter"),
}


def describe_process(replica: str) -> Resource:
    """Returns the resource for `replica`. Avoids `Resource.create`, whose detectors can add paths."""
    defaults = {"service.name": "interlock", "service.version": VERSION, "service.instance.id": replica}
    return Resource(defaults).merge(OTELResourceDetector().detect())


def open_exporter(signal: str, settings: Telemetry) -> Any:
    """Returns the OTLP exporter for `signal`. Raises INVALID_REQUEST for an unusable variable."""
    package, endpoint = _PACKAGES[_resolve_protocol(signal, settings)], settings.endpoint
    if endpoint and package == "http":
        endpoint += f"/v1/{signal}"
    module, name = _EXPORTERS[signal]
    exporter = getattr(importlib.import_module(f"opentelemetry.exporter.otlp.proto.{package}.{module}"), name)
    try:
        return exporter(endpoint=endpoint)
    except Exception as error:  # Its text may quote a header.
        message = f"An OTEL_EXPORTER_OTLP_* variable can't be used for {signal} ({type(error).__name__})."
        raise RequestError(Reason.INVALID_REQUEST, message) from None


def _resolve_protocol(signal: str, settings: Telemetry) -> str:
    if settings.protocol:
        return settings.protocol
    for variable in (f"OTEL_EXPORTER_OTLP_{signal.upper()}_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"):
        if protocol := os.environ.get(variable, "").strip().lower():
            if protocol not in _PACKAGES:
                raise RequestError(Reason.INVALID_REQUEST, f"Set {variable} to http/protobuf or grpc.")
            return protocol
    return "http/protobuf"


class SignalExporter(ABC):
    """Converts changes to one kind of telemetry, and sends it through an OTLP exporter."""

    def __init__(self, exporter: Any, resource: Resource) -> None:
        self._exporter = exporter
        self._resource = resource

    @abstractmethod
    def send(self, changes: Sequence[Change]) -> bool:
        """Returns whether the collector accepted `changes`. If not, the caller retries."""

    def close(self) -> None:
        """Flushes and shuts down the exporter."""
        self._exporter.shutdown()


class TraceExporter(SignalExporter):
    """Builds spans directly, since a tracer would generate random ids."""

    def send(self, changes: Sequence[Change]) -> bool:
        spans = [self._to_readable_span(span) for change in changes for span in iter_ended_spans(change)]
        return not spans or self._exporter.export(spans) is SpanExportResult.SUCCESS

    def _to_readable_span(self, span: Span) -> ReadableSpan:
        error, start = span.attributes.get("error.type"), span.start.ToNanoseconds()
        return ReadableSpan(
            span.name,
            _make_span_context(span.id),
            _make_span_context(span.parent) if span.parent else None,
            self._resource,
            span.attributes,
            status=Status(StatusCode.ERROR, str(error)) if error else Status(),
            start_time=start,
            end_time=start + span.duration_ns,
            instrumentation_scope=SCOPE,
        )


class LogExporter(SignalExporter):
    """Exports one log record for each event."""

    def send(self, changes: Sequence[Change]) -> bool:
        records = [ReadableLogRecord(_make_log_record(event), self._resource, SCOPE) for event, _ in changes]
        return not records or self._exporter.export(records) is LogRecordExportResult.SUCCESS


def _make_log_record(event: Event) -> LogRecord:
    kind, event_attributes, span = (
        event.WhichOneof("type") or "event",
        attributes.get_event_attributes(event),
        get_event_span_id(event),
    )
    severity = SeverityNumber.WARN if "error.type" in event_attributes else SeverityNumber.INFO
    return LogRecord(
        timestamp=event.time.ToNanoseconds(),
        context=set_span_in_context(NonRecordingSpan(_make_span_context(span)), Context()) if span else None,
        severity_text=severity.name,
        severity_number=severity,
        event_name=f"interlock.{kind}",
        body=f"{kind} {event_attributes.get('interlock.state', '')}".strip(),
        attributes=event_attributes,
    )


def _make_span_context(span_id: SpanId) -> SpanContext:
    return SpanContext(int(span_id.trace, 16), int(span_id.span, 16), False, TraceFlags(TraceFlags.SAMPLED))
