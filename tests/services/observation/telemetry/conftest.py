import json

import pytest

from support.collector import Collector
from support.deliveries import DeliveryServer

_POLICY = """
extends = "record"

[[rule]]
name = "asked"
decision = "ask"
reason = "planted-grounds"
paths = ["asked*"]

[[rule]]
name = "locked"
decision = "deny"
reason = "planted-grounds"
paths = ["locked*"]
"""


@pytest.fixture(scope="package")
def collector():
    with Collector() as running:
        yield running


@pytest.fixture(scope="package")
def server(tmp_path_factory, collector):
    """A shared server that allows everything except paths that start with `asked` or `locked`."""
    directory = tmp_path_factory.mktemp("telemetry")
    (directory / "policy.toml").write_text(_POLICY)
    server = DeliveryServer(directory, directory / "policy.toml", log__format="json", **collector.settings)
    server.env["OTEL_EXPORTER_OTLP_HEADERS"] = "x-team=planted-header,planted-malformed"
    server.env["OTEL_EXPORTER_OTLP_COMPRESSION"] = "gzip"
    server.env["OTEL_EXPORTER_OTLP_TIMEOUT"] = "60"  # A batch that is resent after a timeout arrives twice.
    server.env["OTEL_RESOURCE_ATTRIBUTES"] = "deployment.environment.name=trial"
    server.read_log_lines = lambda: [json.loads(line) for line in server.log.read_text().splitlines()]
    with server:
        yield server
