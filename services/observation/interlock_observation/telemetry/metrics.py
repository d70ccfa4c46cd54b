"""Exports span durations as OTLP metrics, aggregated in memory and sent by the SDK's thread."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from opentelemetry.metrics import CallbackOptions, Observation
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource

from interlock_observation.telemetry.checkpoint import Change
from interlock_observation.telemetry.exporters import SCOPE, SignalExporter
from interlock_observation.telemetry.spans import Span, iter_ended_spans

MAX_LABEL_VALUES = 100  # Per label. Executors and workflows define their own names.
_BUCKET_BOUNDARIES_SECONDS = [
    0.005,
    0.01,
    0.025,
    0.05,
    0.1,
    0.25,
    1,
    2.5,
    10,
    30,
    60,
    300,
    900,
    3600,
    14400,
    86400,
]
_DURATIONS = {
    "action": ("gen_ai.execute_tool.duration", "From an action's proposal to its end."),
    "run": ("interlock.run.duration", "How long an executor or an agent took to perform an action."),
    "wait": ("interlock.wait.duration", "How long an action or a delivery waited for a person."),
    "step": ("interlock.step.duration", "How long one attempt at a delivery's step took."),
    "delivery": ("gen_ai.invoke_agent.duration", "From a delivery's creation to its closing."),
}
_LABELS = {
    "action": ("gen_ai.tool.name", "interlock.state", "error.type"),
    "run": ("gen_ai.tool.name", "error.type"),
    "wait": ("interlock.state",),
    "step": ("interlock.step.kind", "interlock.state"),
    "delivery": ("gen_ai.operation.name", "gen_ai.agent.name", "interlock.state", "error.type"),
    "refusal": ("gen_ai.tool.name", "error.type"),
}


class MetricExporter(SignalExporter):
    """Records duration histograms, a counter of refused proposals and a gauge of waiting records."""

    def __init__(self, exporter: Any, resource: Resource, interval: timedelta) -> None:
        super().__init__(exporter, resource)
        self.waiting_count: int | None = None  # Known only to the replica that exports.
        self._values = defaultdict[str, set[str]](set)
        reader = PeriodicExportingMetricReader(exporter, interval.total_seconds() * 1000)
        self._provider = MeterProvider([reader], resource, shutdown_on_exit=False)
        meter = self._provider.get_meter(SCOPE.name, SCOPE.version)
        self._durations = {
            kind: meter.create_histogram(
                name, "s", description, explicit_bucket_boundaries_advisory=_BUCKET_BOUNDARIES_SECONDS
            )
            for kind, (name, description) in _DURATIONS.items()
        }
        self._refusals = meter.create_counter(
            "interlock.refusals", "{proposal}", "Proposals that could not become actions."
        )
        meter.create_observable_gauge(
            "interlock.waiting",
            [self._observe_waiting],
            "{record}",
            "Actions and deliveries that wait for a person.",
        )

    def send(self, changes: Sequence[Change]) -> bool:
        for span in (span for change in changes for span in iter_ended_spans(change)):
            if span.kind == "refusal":
                self._refusals.add(1, self._get_labels(span))
            else:
                self._durations[span.kind].record(span.duration_ns / 1e9, self._get_labels(span))
        return True

    def close(self) -> None:
        self._provider.shutdown()

    def _observe_waiting(self, _options: CallbackOptions) -> list[Observation]:
        return [] if (waiting := self.waiting_count) is None else [Observation(waiting)]

    def _get_labels(self, span: Span) -> dict[str, str]:
        attributes = span.attributes
        return {
            key: self._limit_cardinality(key, str(attributes[key]))
            for key in _LABELS[span.kind]
            if key in attributes
        }

    def _limit_cardinality(self, key: str, value: str) -> str:
        known_values = self._values[key]
        if len(known_values) < MAX_LABEL_VALUES:
            known_values.add(value)
        return value if value in known_values else "_OTHER"
