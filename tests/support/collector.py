"""An OTLP receiver over HTTP or gRPC, built on OpenTelemetry's protos.

`stop()` closes its port and `start()` reopens the same port. Inside `suspend_responses()` it accepts requests
and answers none.
"""

import gzip
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import grpc
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.checks import wait_until

_REQUESTS = {
    "traces": ExportTraceServiceRequest,
    "logs": ExportLogsServiceRequest,
    "metrics": ExportMetricsServiceRequest,
}


class Export(NamedTuple):
    """One export request that the collector accepted."""

    signal: str
    headers: dict
    body: bytes
    request: object


def get_attributes(item):
    """Returns the attributes of a span, log record, data point or resource as a dictionary."""
    return {pair.key: _decode_value(pair.value) for pair in item.attributes}


def _decode_value(value):
    if value.HasField("array_value"):
        return [_decode_value(element) for element in value.array_value.values]
    return getattr(value, value.WhichOneof("value"))


class Collector:
    """Records the traces, logs and metrics that a server exports."""

    def __init__(self, protocol="http/protobuf"):
        self.protocol, self.port = protocol, 0
        self.exports = []
        self.rejects_requests = set()  # Signals that it rejects, as a trace viewer rejects logs.
        self.rejected_count = 0  # Requests that were suspended or rejected.
        self._responding = threading.Event()
        self._responding.set()
        self._stop = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_error):
        self.stop()

    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def settings(self):
        """The keyword arguments that make a SubprocessServer export to this collector."""
        values = {"endpoint": self.endpoint, "protocol": self.protocol, "interval": "0.1"}
        return {f"telemetry__{name}": value for name, value in values.items()}

    def start(self):
        self._stop = self._serve_grpc() if self.protocol == "grpc" else self._serve_http()

    def stop(self):
        if self._stop:
            self._stop()
        self._stop = None

    @contextmanager
    def suspend_responses(self):
        self._responding.clear()
        try:
            yield
        finally:
            self._responding.set()

    @property
    def raw(self):
        """Every accepted request body, uncompressed and concatenated."""
        return b"\n".join(export.body for export in self.exports)

    @property
    def spans(self):
        resources = [
            resource for request in self._list_requests("traces") for resource in request.resource_spans
        ]
        return [span for resource in resources for scope in resource.scope_spans for span in scope.spans]

    @property
    def logs(self):
        resources = [
            resource for request in self._list_requests("logs") for resource in request.resource_logs
        ]
        return [
            record for resource in resources for scope in resource.scope_logs for record in scope.log_records
        ]

    @property
    def metrics(self):
        """The latest metric of each name."""
        resources = [
            resource for request in self._list_requests("metrics") for resource in request.resource_metrics
        ]
        return {
            m.name: m for resource in resources for scope in resource.scope_metrics for m in scope.metrics
        }

    def wait_for_span(self, record):
        """Waits for the span of an action or a delivery."""
        key = f"interlock.{record.DESCRIPTOR.name.lower()}"

        def is_matching_span(span):
            return span.name.startswith(("execute_tool", "invoke_workflow")) and (
                get_attributes(span).get(f"{key}.id") == record.id
            )

        return wait_until(lambda: next(filter(is_matching_span, self.spans), None))

    def list_children(self, parent):
        """Returns the child spans of `parent` by start time, without duplicates."""
        parent_key = parent.trace_id, parent.span_id
        children = {
            span.span_id: span for span in self.spans if (span.trace_id, span.parent_span_id) == parent_key
        }
        return sorted(children.values(), key=lambda span: span.start_time_unix_nano)

    def _list_requests(self, signal):
        return [export.request for export in self.exports if export.signal == signal]

    def _accept_export(self, signal, headers, body):
        if signal in self.rejects_requests or not self._responding.is_set():
            self.rejected_count += 1
        self._responding.wait()
        if signal in self.rejects_requests or signal not in _REQUESTS:
            return False
        headers = {name.lower(): value for name, value in headers}
        self.exports.append(Export(signal, headers, body, _REQUESTS[signal].FromString(body)))
        return True

    def _serve_http(self):
        accept_export = self._accept_export

        class Handler(BaseHTTPRequestHandler):
            """Answers OTLP/HTTP requests."""

            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                body = gzip.decompress(body) if self.headers["content-encoding"] == "gzip" else body
                is_accepted = accept_export(self.path.removeprefix("/v1/"), self.headers.items(), body)
                with suppress(ConnectionError):
                    self.send_response_only(200 if is_accepted else 404)
                    self.send_header("content-type", "application/x-protobuf")
                    self.end_headers()

        server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        self.port = server.server_port
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return lambda: (server.shutdown(), server.server_close())

    def _serve_grpc(self):
        def handle_export(signal, body, context):
            if not self._accept_export(signal, context.invocation_metadata(), body):
                context.abort(grpc.StatusCode.UNIMPLEMENTED, "")
            return b""

        server = grpc.server(ThreadPoolExecutor(8))
        for signal, request in _REQUESTS.items():
            (service,) = request.DESCRIPTOR.file.services_by_name.values()
            methods = {"Export": grpc.unary_unary_rpc_method_handler(partial(handle_export, signal))}
            server.add_generic_rpc_handlers(
                [grpc.method_handlers_generic_handler(service.full_name, methods)]
            )
        self.port = server.add_insecure_port(f"127.0.0.1:{self.port}")
        server.start()
        return lambda: server.stop(None).wait()
