"""Connect and gRPC-Web on the HTTP port, tested with raw requests."""

import base64
import http.client
import json
import re
import shutil
import signal
import struct
import subprocess
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from urllib.parse import quote

import pytest
from google.rpc.error_details_pb2 import ErrorInfo
from google.rpc.status_pb2 import Status
from pydantic import ValidationError

from interlock.rpc.channel import find_method
from interlock.v1 import relay_pb2  # noqa: F401  Registers RelayService for `find_method`.
from interlock.v1.guarded_action_pb2 import GetStatusResponse
from interlock.v1.observation_pb2 import WatchResponse
from interlock_common.auth.acl import ALLOWED_CALLERS
from interlock_common.config.settings import Settings
from support.checks import get_state, require_available, wait_until
from support.manual import read_code_blocks
from support.subprocess_server import INTERLOCK, SubprocessServer
from support.tables import lock_writes

PROPOSE, STATUS, APPROVE = (
    f"/interlock.v1.GuardedActionService/{name}" for name in ("Propose", "GetStatus", "Approve")
)
WATCH = "/interlock.v1.ObservationService/Watch"
TRUSTED_ORIGIN = "https://console.example"
MAX_REQUEST_BYTES = 2**20


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("gateway")
    with SubprocessServer(
        directory, limits__request_bytes=MAX_REQUEST_BYTES, web_origins=json.dumps([TRUSTED_ORIGIN])
    ) as server:
        yield server


def send_request(
    server, path, body=b"{}", role="agent", content_type="application/json", method="POST", **headers
):
    headers = {name.replace("_", "-"): value for name, value in headers.items()} | {
        "content-type": content_type
    }
    if role:
        headers["authorization"] = f"Bearer {server.issue_token(role, role)}"
    connection = http.client.HTTPConnection(server.web.removeprefix("http://"), timeout=20)
    connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
    return connection


@contextmanager
def open_response(*arguments, **options):
    with closing(send_request(*arguments, **options)) as connection, connection.getresponse() as response:
        yield response


def fetch_response(*arguments, **options):
    with open_response(*arguments, **options) as response:
        response.body = response.read()
        return response


def parse_error_info(error):
    [detail] = error["details"]
    error_info = ErrorInfo.FromString(base64.b64decode(detail["value"] + "=="))
    assert (detail["debug"]["reason"], detail["debug"].get("metadata", {})) == (
        error_info.reason,
        error_info.metadata,
    )
    return error_info


def get_status_and_reason(response):
    return response.status, parse_error_info(json.loads(response.body)).reason


def encode_frame(data):
    return struct.pack(">BI", 0, len(data)) + data


def iter_frames(response):
    while prefix := response.read(5):
        flags, size = struct.unpack(">BI", prefix)
        yield flags, response.read(size)


def make_write_request(path, content=b"x"):
    step = {"write": {"path": path, "content": base64.b64encode(content).decode()}}
    return {"proposal": {"family": "file", "kind": "write", "files": {"operations": [step]}}}


def test_json_call_is_authorized_by_its_token(shared_server):
    response = fetch_response(shared_server, PROPOSE, make_write_request("é.txt"))
    assert int(response.headers["content-length"]) == len(response.body)
    action = json.loads(response.body)["action"]
    assert (action["requester"], action["state"]) == ("agent", "ACTION_STATE_PENDING")
    decision = {"id": action["id"], "digest": action["digest"]}
    assert get_status_and_reason(fetch_response(shared_server, APPROVE, decision)) == (
        403,
        "PERMISSION_DENIED",
    )
    assert get_status_and_reason(fetch_response(shared_server, APPROVE, decision, role=None)) == (
        401,
        "UNAUTHENTICATED",
    )
    assert "é.txt" not in shared_server.read_files()
    assert fetch_response(shared_server, APPROVE, decision, role="reviewer").status == 200
    assert shared_server.read_files()["é.txt"] == b"x"


def test_binary_call_and_read_only_get_succeed(shared_server):
    assert GetStatusResponse.FromString(
        fetch_response(shared_server, STATUS, b"", content_type="application/proto").body
    ).version
    query = f"?encoding=json&message={quote('{}')}"
    assert (
        json.loads(fetch_response(shared_server, STATUS + query, None, method="GET").body)["policy"]
        == "review"
    )
    assert fetch_response(shared_server, PROPOSE + query, None, method="GET").status == 405


def test_grpc_web_call_returns_message_and_trailers(shared_server):
    with open_response(
        shared_server, STATUS, encode_frame(b""), content_type="application/grpc-web+proto"
    ) as response:
        (_, message), (_, trailers) = iter_frames(response)
    assert GetStatusResponse.FromString(message).policy == "review"
    assert b"grpc-status: 0" in trailers

    with open_response(
        shared_server, STATUS, encode_frame(b""), role=None, content_type="application/grpc-web+proto"
    ) as response:
        [(_, trailers)] = iter_frames(response)
    status = Status.FromString(base64.b64decode(re.search(rb"details-bin: (\S+)", trailers)[1] + b"=="))
    assert (status.code, ErrorInfo.FromString(status.details[0].value).reason) == (16, "UNAUTHENTICATED")


@pytest.mark.parametrize("content_type", ["application/connect+proto", "application/grpc-web+proto"])
def test_stream_delivers_live_events(shared_server, content_type):
    with open_response(
        shared_server, WATCH, encode_frame(b"\x10\x01"), content_type=content_type
    ) as response:  # from_now
        batches = (WatchResponse.FromString(data) for _, data in iter_frames(response))
        assert next(batches).cursor
        action = shared_server.agent.write("streamed.txt", content_type)
        assert any(event.action_id == action.id for batch in batches for event in batch.events)


def test_routes_include_only_public_rpcs(shared_server):
    for path, callers in ALLOWED_CALLERS.items():
        content_type = (
            "application/connect+proto" if find_method(path).server_streaming else "application/proto"
        )
        public = bool({"agent", "reviewer", "monitor", "executor"} & set(callers))
        assert (
            fetch_response(shared_server, path, b"", role=None, content_type=content_type).status != 404
        ) == public, path
    for name in ("ExecutorService/Execute", "ObservationService/Publish", "RegistryService/Resolve"):
        assert get_status_and_reason(
            fetch_response(shared_server, f"/interlock.v1.{name}", role="service")
        ) == (404, "NOT_FOUND")


@pytest.mark.parametrize(
    ("body", "content_type", "status"),
    [
        (b'{"proposal": SECRET', "application/json", 400),
        (b"\xff", "application/json", 400),
        (b"[" * 100_000, "application/json", 400),
        ({**make_write_request("typo.txt"), "validateOnli": True}, "application/json", 400),
        (b"\xff", "application/proto", 400),
        (b"{}", "application/x-www-form-urlencoded", 415),
        (b"", "application/grpc", 415),
    ],
    ids=["cut", "not-utf-8", "deep", "unknown-field", "not-proto", "form", "grpc"],
)
def test_malformed_request_returns_invalid_request(shared_server, body, content_type, status):
    log = shared_server.log.read_text()
    assert get_status_and_reason(fetch_response(shared_server, PROPOSE, body, content_type=content_type)) == (
        status,
        "INVALID_REQUEST",
    )
    assert shared_server.log.read_text() == log


@pytest.mark.parametrize("body", [b"", b"\xef\xbb\xbf{\r\n}\r\n"])
def test_json_body_empty_or_with_bom_is_accepted(shared_server, body):
    assert (
        fetch_response(shared_server, STATUS, body, content_type="application/json; charset=utf-8").status
        == 200
    )


def test_size_limit_applies_to_decoded_bytes(shared_server):
    assert (
        fetch_response(
            shared_server, PROPOSE, make_write_request("fits.bin", bytes(MAX_REQUEST_BYTES - 1000))
        ).status
        == 200
    )
    for size in (MAX_REQUEST_BYTES + 1, 2 * MAX_REQUEST_BYTES):
        error_info = parse_error_info(
            json.loads(
                fetch_response(shared_server, PROPOSE, make_write_request("large.bin", bytes(size))).body
            )
        )
        assert (error_info.reason, error_info.metadata["limit"]) == ("LIMIT_EXCEEDED", "request_bytes")


def test_call_past_deadline_times_out(shared_server):
    waiting = {"id": shared_server.agent.write("waited.txt", "x").id}
    response = fetch_response(
        shared_server, "/interlock.v1.GuardedActionService/Wait", waiting, "reviewer", connect_timeout_ms="50"
    )
    assert get_status_and_reason(response) == (504, "TIMED_OUT")


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "rebound.example:7434"},
        {"host": "rebound.example:7434", "origin": "http://rebound.example:7434"},
        {"host": "localhost.rebound.example"},
        {"host": "[::1"},
        {"origin": "http://localhost:1"},
        {"origin": "null"},
        {"origin": "http://console.example"},
    ],
    ids=str,
)
@pytest.mark.parametrize("method", ["POST", "OPTIONS"])
def test_foreign_host_or_origin_is_denied_despite_token(shared_server, headers, method):
    response = fetch_response(shared_server, STATUS, method=method, **headers)
    assert get_status_and_reason(response) == (403, "PERMISSION_DENIED")
    assert "access-control-allow-origin" not in response.headers
    assert fetch_response(shared_server, "/healthz", None, method="GET", **headers).status == 200


def test_cors_headers_only_for_listed_origins(shared_server):
    for own_host in ("LOCALHOST:8000", "[::1]:7434"):
        response = fetch_response(shared_server, STATUS, host=own_host, origin=f"http://{own_host.lower()}")
        assert (response.status, response.headers["access-control-allow-origin"]) == (200, None)
    for options in ({}, {"method": "OPTIONS", "role": None}, {"host": "console.example"}):
        response = fetch_response(shared_server, STATUS, origin=TRUSTED_ORIGIN, **options)
        assert (response.status, response.headers["access-control-allow-origin"]) == (200, TRUSTED_ORIGIN)
        assert "authorization" in response.headers["access-control-allow-headers"]


def test_web_origins_are_normalized():
    origins = ["HTTPS://Console.Example:443/", "http://[::1]:5173"]
    assert Settings(web_origins=origins).web_origins == [TRUSTED_ORIGIN, "http://[::1]:5173"]
    for invalid in ("*", "null", "localhost:5173", "http://a.example/path"):
        with pytest.raises(ValidationError):
            Settings(web_origins=[invalid])


def test_mutation_completes_after_disconnect_and_shutdown(server):
    abandoned, awaited = server.agent.write("a.txt", "a"), server.agent.write("b.txt", "b")
    with (
        open_response(server, WATCH, encode_frame(b"{}"), content_type="application/connect+json") as watch,
        ExitStack() as journal,
    ):
        journal.enter_context(lock_writes(server.home, "file-mutation"))  # No file change can finish.
        disconnected, connected = (
            send_request(server, APPROVE, {"id": action.id, "digest": action.digest}, "reviewer")
            for action in (abandoned, awaited)
        )
        wait_until(
            lambda: all(get_state(server.monitor.get(a.id)) != "PENDING" for a in (abandoned, awaited))
        )
        disconnected.close()
        server.processes["all"].send_signal(signal.SIGTERM)
        wait_until(lambda: fetch_response(server, "/healthz", None, method="GET").status == 503)
        assert get_status_and_reason(fetch_response(server, STATUS)) == (503, "UNAVAILABLE")
        journal.close()
        with closing(connected):
            assert json.load(connected.getresponse())["action"]["state"] == "ACTION_STATE_EXECUTED"
        *_, (_, end) = iter_frames(watch)
    assert parse_error_info(json.loads(end)["error"]).reason == "UNAVAILABLE"
    assert server.processes.pop("all").wait(20) == 0
    assert server.read_files() == {"a.txt": b"a", "b.txt": b"b"}
    assert "Traceback" not in server.log.read_text()


def test_documented_curl_commands_succeed(shared_server):
    require_available(shutil.which("curl"), "curl")
    script = "".join(read_code_blocks("api", "With curl"))
    env = shared_server.env | {
        "INTERLOCK_URL": shared_server.web,
        "PATH": f"{Path(INTERLOCK).parent}:{shared_server.env['PATH']}",
    }
    process = subprocess.run(["sh", "-ec", script], env=env, capture_output=True, text=True, check=True)
    status, proposed, error = map(json.loads, process.stdout.splitlines())
    assert (status["policy"], proposed["action"]["state"]) == ("review", "ACTION_STATE_PENDING")
    assert parse_error_info(error).reason == "NOT_FOUND"
