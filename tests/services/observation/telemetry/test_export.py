"""The content of the export, and its behaviour when the collector fails."""

import json
import signal
import subprocess
import sys
from collections import Counter

import pytest

from interlock.v1.delivery_pb2 import Goal
from interlock_host.admin.config_loader import load_settings
from support.checks import assert_raises_reason, get_state, wait_until
from support.collector import Collector, get_attributes
from support.deliveries import ASK, make_command_step
from support.subprocess_server import SubprocessServer


def get_data_points(collector, name):
    if not (metric := collector.metrics.get(name)):
        return []
    return getattr(metric, metric.WhichOneof("data")).data_points


@pytest.mark.delivery
def test_export_and_log_omit_private_content(server, collector):
    agent = server.create_client("ada", "agent", session="planted/session words")
    agent.write("planted-folder/planted-file.txt", "planted-content", title="planted-title")
    agent.edit("planted-folder/planted-file.txt", "planted-content", "API_KEY=planted-secret")
    with assert_raises_reason("NO_MATCH"):
        agent.edit("planted-folder/planted-file.txt", "planted-absent", "planted-new")
    agent.write("locked-planted", "planted-content")
    server.reviewer.reject(agent.write("asked-planted", "planted-content").id, "planted-comment")
    agent.claim(["planted-folder"])
    agent.close_session()
    command_action = agent.run("env; echo planted-output; exit 1")
    assert b"planted-header" not in agent.output(command_action.id)
    goal = Goal(name="goal", description="planted-goal", verify_command="echo planted-check")
    person_step = ASK | {"question": "planted-question"}
    delivery = server.start_delivery(
        make_command_step("echo planted-step"),
        person_step,
        task="planted-task",
        title="planted",
        goals=[goal],
    )
    server.reviewer.finish_step(server.wait_for_state(delivery, "WAITING").id, "planted-answer")

    span = collector.wait_for_span(delivery)
    wait_until(
        lambda: any(
            r.span_id == span.span_id and r.body.string_value.endswith("SUCCEEDED") for r in collector.logs
        )
    )
    wait_until(lambda: get_data_points(collector, "gen_ai.invoke_agent.duration"))
    assert get_attributes(collector.wait_for_span(command_action))["gen_ai.conversation.id"].startswith(
        "sha256:"
    )
    for text in (collector.raw, server.log.read_bytes()):
        for planted in ("planted", str(server.directory), sys.prefix, "answer.txt"):
            assert planted.encode() not in text.lower()


def test_export_honors_otel_variables(server, collector):
    collector.wait_for_span(server.agent.write("variables", "x"))
    export = next(export for export in collector.exports if export.signal == "traces")
    assert (export.headers["x-team"], export.headers["content-encoding"]) == ("planted-header", "gzip")
    resource = get_attributes(export.request.resource_spans[0].resource)
    assert (resource["service.name"], resource["deployment.environment.name"]) == ("interlock", "trial")


def test_metrics_count_waiting_and_ended_actions(server, collector):
    def get_waiting_counts():
        return [point.as_int for point in get_data_points(collector, "interlock.waiting")]

    def get_ended_counts():
        labels = {"gen_ai.tool.name": "file.mkdir", "interlock.state": "CANCELLED"}
        return [
            p.count
            for p in get_data_points(collector, "gen_ai.execute_tool.duration")
            if get_attributes(p) == labels
        ]

    actions = [server.agent.mkdir(f"asked-{number}") for number in range(3)]
    wait_until(lambda: get_waiting_counts() == [3])
    for action in actions:
        server.agent.cancel(action.id)
    wait_until(lambda: (get_waiting_counts(), get_ended_counts()) == ([0], [3]))


def write_and_watch(server, name):
    actions = [server.agent.write(f"{name}-{number}", "x") for number in range(5)]
    assert {get_state(action) for action in actions} == {"EXECUTED"}
    assert any(event.action_id == actions[-1].id for event in server.monitor.watch())
    return actions


def test_stalled_collector_does_not_block_actions(server, collector):
    with collector.suspend_responses():
        before, first = collector.rejected_count, server.agent.write("stalling", "x")
        wait_until(lambda: collector.rejected_count > before)
        actions = write_and_watch(server, "stalled")
    assert all(map(collector.wait_for_span, [first, *actions]))


def test_collector_outage_backlog_is_exported_once_after_restart(server, collector):
    def list_export_warnings():
        return [line for line in server.read_log_lines()[line_count:] if line.get("reason") == "UNAVAILABLE"]

    collector.wait_for_span(server.agent.write("earlier", "x"))
    collector.wait_for_span(
        in_doubt := server.agent.write("in-doubt", "x")
    )  # The kill may precede its checkpoint.
    server.kill()
    collector.stop()
    original_env, server.env = (
        server.env,
        server.env | {"OTEL_EXPORTER_OTLP_TIMEOUT": "0.5"},
    )  # It retries for that long.
    try:
        line_count, span_count = len(server.read_log_lines()), len(collector.spans)
        server.start()
        actions = write_and_watch(server, "dead")
        assert {line["service"] for line in wait_until(list_export_warnings)} == {"observation"}
        assert server.kill(signal_number=signal.SIGTERM) == [0]
        assert [line["message"] for line in server.read_log_lines() if "library" not in line][
            -1
        ] == "Stopped."
    finally:
        collector.start()
        server.env = original_env
        server.restart()
    collector.wait_for_span(actions[-1])
    span_counts = Counter(span.trace_id.hex() for span in collector.spans[span_count:])
    del span_counts[in_doubt.id]
    assert span_counts == {action.id: 2 for action in actions}


def test_rejected_signal_does_not_block_others(server, collector):
    collector.rejects_requests.add("logs")
    try:
        spans = [collector.wait_for_span(server.agent.write(f"traced-{number}", "x")) for number in range(2)]
    finally:
        collector.rejects_requests.clear()
    wait_until(lambda: {span.span_id for span in spans} <= {record.span_id for record in collector.logs})


def test_endpoint_variable_applies_only_when_enabled(tmp_path):
    with Collector("grpc") as collector:
        server = SubprocessServer(
            tmp_path, "flow", command=(sys.executable, "-X", "importtime", "-m", "interlock_cli")
        )
        server.env |= {
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.endpoint,
            "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        }
        with server:
            action = server.agent.write("a", "x")
            server.kill(signal_number=signal.SIGTERM)
            imported = server.log.read_text()
            assert ("grpc" in imported, "opentelemetry" in imported, collector.exports) == (True, False, [])
            server.env |= {"INTERLOCK_TELEMETRY__ENABLED": "true", "INTERLOCK_TELEMETRY__INTERVAL": "0.1"}
            server.env["OTEL_EXPORTER_OTLP_TIMEOUT"] = "0.5"
            with collector.suspend_responses():
                server.start()
                wait_until(lambda: collector.rejected_count > 3)  # So one of the signals was tried again.
            wait_until(lambda: collector.logs and collector.metrics)
            assert collector.wait_for_span(action).name == "execute_tool file.write"


@pytest.mark.parametrize("endpoint", ["host:4318", "http://ada:planted@host", "http://host/v1/traces"])
def test_invalid_endpoint_is_rejected_without_echo(tmp_path, endpoint):
    (tmp_path / "settings.toml").write_text(f'[telemetry]\nendpoint = "{endpoint}"\n')
    with assert_raises_reason("INVALID_REQUEST") as caught:
        load_settings(tmp_path)
    assert ("telemetry.endpoint" in str(caught.value), "planted" in str(caught.value)) == (True, False)


def test_logging_omits_library_arguments_and_exception_text():
    program = """
import json, logging, threading, warnings
from interlock_common.config.settings import Log
from interlock_host.logging_config import start_logging
start_logging(Log(format="json"))
library, word = logging.getLogger("library"), "plan" + "ted"
for _ in range(3):
    library.warning("Status %d for %s", 401, word)
library.error(f"Pasted {word}", exc_info=ValueError(word))
library.error("Unfit %d", word)
warnings.warn(word)
(thread := threading.Thread(target=int, args=[word])).start()
thread.join()
logging.getLogger("interlock").warning("At /srv/%s\\nnext", word, extra={"action_id": "ab", "path": word})
raise KeyError(word)
"""
    written = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert "planted" not in written
    status, pasted, warned, in_thread, own, last = map(json.loads, written.splitlines())
    assert (status["message"], status["level"]) == ("Status 401 for …", "warning")
    assert (pasted["exception"], warned["library"], own["action_id"]) == ("ValueError", "py.warnings", "ab")
    assert (in_thread["reason"], last["reason"]) == ("INTERNAL", "INTERNAL")
