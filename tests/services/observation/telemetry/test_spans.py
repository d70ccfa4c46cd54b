"""Spans and metrics for event sequences that are too slow to produce with a server."""

import re
import time
from datetime import timedelta
from pathlib import Path

from opentelemetry.sdk.resources import Resource

from interlock.v1.action_pb2 import Action
from interlock.v1.observation_pb2 import Event
from interlock_common.config.settings import Telemetry
from interlock_common.tracing import get_step_span
from interlock_observation.telemetry import attributes as allow_list
from interlock_observation.telemetry.checkpoint import Change
from interlock_observation.telemetry.exporters import open_exporter
from interlock_observation.telemetry.metrics import MAX_LABEL_VALUES, MetricExporter
from interlock_observation.telemetry.spans import iter_ended_spans
from support.collector import Collector, get_attributes
from support.events import make_action_event, publish_events
from support.manual import read_section
from support.service_harness import ServiceHarness, wait_until_async
from support.tables import run_sql


def make_event(state, second=1, **fields):
    action = Action(id="a" * 32, state=f"ACTION_STATE_{state}", revision=second, **fields)
    return Event(id=f"event-{second}", time={"seconds": second}, action=action)


def make_run(attempt):
    return {"attempt": attempt, "completed_at": {"seconds": attempt}}


def test_replanned_action_has_span_per_wait_and_run():
    history = [
        Event(),
        make_event("PENDING", 1),
        make_event("EXECUTING", 2),
        make_event("PENDING", 3, run=make_run(1)),
        make_event("EXECUTING", 7),
        make_event("EXECUTED", 8, run=make_run(2)),
    ]
    spans = [span for change in map(Change, history[1:], history) for span in iter_ended_spans(change)]
    assert [span.kind for span in spans] == ["wait", "run", "wait", "run", "action"]
    assert (len({span.id for span in spans}), spans[2].duration_ns) == (5, 4 * 10**9)


def test_step_retried_in_one_update_has_failed_span():
    def make_attempt_event(number):
        step = {
            "id": "work",
            "state": "STEP_STATE_RUNNING",
            "attempt": number,
            "started_at": {"seconds": number},
        }
        return Event(
            id=str(number), delivery={"id": "d" * 32, "state": "DELIVERY_STATE_RUNNING", "steps": [step]}
        )

    (span,) = iter_ended_spans(Change(make_attempt_event(2), make_attempt_event(1)))
    first = make_attempt_event(1).delivery
    assert span.id == get_step_span(first, first.steps[0])
    assert (span.attributes["error.type"], span.duration_ns) == ("STEP_FAILED", 10**9)


def test_backup_expiry_ends_no_span():
    assert not list(
        iter_ended_spans(Change(make_event("EXECUTED", run=make_run(1), backup_expired=True), Event()))
    )


def test_metric_label_cardinality_is_limited():
    with Collector() as collector:
        exporter = open_exporter("metrics", Telemetry(endpoint=collector.endpoint, protocol="http/protobuf"))
        metrics = MetricExporter(exporter, Resource({}), timedelta(hours=1))
        metrics.send(
            [Change(make_event("DENIED", kind=f"k{n}"), Event()) for n in range(MAX_LABEL_VALUES + 50)]
        )
        metrics.close()
    points = collector.metrics["gen_ai.execute_tool.duration"].histogram.data_points
    counts = {get_attributes(point)["gen_ai.tool.name"]: point.count for point in points}
    assert (len(counts), counts["_OTHER"]) == (MAX_LABEL_VALUES + 1, 50)


def test_docs_list_every_allowed_attribute():
    table = read_section("monitoring", "Attributes")
    name = r"(?:gen_ai|interlock|error|process)\.[a-z_.]+"
    in_code = re.findall(rf'"({name})":', Path(allow_list.__file__).read_text())
    assert set(re.findall(f"`({name})`", table)) == set(in_code)


async def test_export_with_foreign_cursor_resets_and_skips_expired_events(tmp_path):
    def make_aged_event(name, age):
        return make_action_event(name, "DENIED", time={"seconds": int(time.time()) - age})

    async def list_exported_ids():
        return [get_attributes(span)["interlock.action.id"] for span in collector.spans]

    with Collector() as collector:
        telemetry = {"endpoint": collector.endpoint, "signals": ["traces"], "max_age": "1h"}
        async with ServiceHarness(tmp_path, "observation", telemetry=telemetry) as harness:
            await harness.stop("observation")
            run_sql(
                tmp_path, "observation", "INSERT INTO telemetry_cursors VALUES ('traces', ?)", f"{'0' * 12}-9"
            )
            await harness.start("observation")
            await publish_events(harness, make_aged_event("old", 7200), make_aged_event("recent", 60))
            assert await wait_until_async(list_exported_ids) == ["recent"]
