"""The client against a scripted channel: the requests that it sends, and its handling of each response."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import grpc_testing
import pytest

from interlock import Client
from interlock.errors import Reason, RequestError, to_status
from interlock.rpc.connection import BlockingConnection
from interlock.v1 import guarded_action_pb2 as actions_pb
from interlock.v1 import observation_pb2 as events_pb
from support.checks import assert_raises_reason

ACTIONS = actions_pb.DESCRIPTOR.services_by_name["GuardedActionService"]
EVENTS = events_pb.DESCRIPTOR.services_by_name["ObservationService"]
OK, UNAVAILABLE = grpc.StatusCode.OK, grpc.StatusCode.UNAVAILABLE


class ScriptedChannel:
    """Runs a client call in a thread, while the test responds as the server."""

    def __init__(self, threads):
        self.start = threads.submit
        self._channel = grpc_testing.channel([ACTIONS, EVENTS], grpc_testing.strict_real_time())
        self._received = threading.Semaphore(0)
        self.unary_unary, self.close = self._channel.unary_unary, self._channel.close

    def unary_stream(self, path, *codecs):
        start = self._channel.unary_stream(path, *codecs)
        return lambda request, **options: AcknowledgingCall(start(request, **options), self._received)

    def respond_unary(self, method, response=None, code=OK, message="", trailers=()):
        self.headers, request, call = self._channel.take_unary_unary(ACTIONS.methods_by_name[method])
        sent = type(request).FromString(request.SerializeToString())
        call.terminate(response, trailers, code, message)
        return sent

    def respond_stream(self, method, responses, code, message="", trailers=()):
        service = EVENTS if method == "Watch" else ACTIONS
        _, request, call = self._channel.take_unary_stream(service.methods_by_name[method])
        sent = type(request).FromString(request.SerializeToString())
        for response in responses:
            call.send_response(response)
            self._received.acquire()
        call.terminate(trailers, code, message)
        return sent


class AcknowledgingCall:
    """Signals each received response, because grpc_testing drops unread responses when a stream fails."""

    def __init__(self, call, received):
        self._call, self._received, self.cancel = call, received, call.cancel

    def __iter__(self):
        for response in self._call:
            self._received.release()
            yield response


@pytest.fixture
def script(monkeypatch):
    threads = ThreadPoolExecutor(1)
    channel = ScriptedChannel(threads)
    monkeypatch.setattr(BlockingConnection, "_open", lambda _self, _address: channel)
    yield channel
    threads.shutdown(wait=False)


@pytest.fixture
def client(script):
    return Client("scripted", "the-token", patience=60)


def make_batch(ids, cursor, **fields):
    return events_pb.WatchResponse(events=[{"id": name} for name in ids], cursor=cursor, **fields)


def collect_event_ids(client, **start):
    """Returns the ids of the events that `client.watch` yields before it raises HISTORY_GONE."""
    ids = []
    with assert_raises_reason("HISTORY_GONE"):
        ids.extend(event.id for event in client.watch(**start))
    return ids


HISTORY_GONE_STATUS = to_status(RequestError(Reason.HISTORY_GONE, "Start again."))


def test_retry_reuses_request_id(script, client):
    future = script.start(client.write, "a.txt", "text")
    sent = [
        script.respond_unary("Propose", code=UNAVAILABLE),
        script.respond_unary("Propose", code=grpc.StatusCode.CANCELLED),
    ]
    sent.append(script.respond_unary("Propose", actions_pb.ProposeResponse(action={"id": "1"})))
    assert future.result().id == "1"
    assert sent[0] == sent[1] == sent[2]
    assert ("authorization", "Bearer the-token") in script.headers

    script.start(client.write, "a.txt", "text")
    assert script.respond_unary("Propose", actions_pb.ProposeResponse()).request_id not in (
        "",
        sent[0].request_id,
    )


def test_zero_retry_timeout_raises_unavailable(script):
    future = script.start(Client("scripted", "the-token", patience=0).get, "1")
    script.respond_unary("GetAction", code=UNAVAILABLE)
    with assert_raises_reason("UNAVAILABLE"):
        future.result()


@pytest.mark.parametrize("reason", sorted(set(Reason.keys()) - {"REASON_UNSPECIFIED", "UNAVAILABLE"}))
def test_error_round_trips_without_retry(script, client, reason):
    future = script.start(client.get, "1")
    script.respond_unary(
        "GetAction", None, *to_status(RequestError(Reason.Value(reason), "Prüfe das.", path="ä.txt"))
    )
    with assert_raises_reason(reason) as caught:
        future.result()
    assert (caught.value.message, caught.value.metadata) == ("Prüfe das.", {"path": "ä.txt"})


@pytest.mark.parametrize("trailers", [(), (("grpc-status-details-bin", b"\xff"),)], ids=["bare", "garbled"])
@pytest.mark.parametrize(
    ("code", "reason"),
    [("DEADLINE_EXCEEDED", "TIMED_OUT"), ("RESOURCE_EXHAUSTED", "LIMIT_EXCEEDED"), ("UNKNOWN", "INTERNAL")],
)
def test_status_without_details_maps_code_to_reason(script, client, code, reason, trailers):
    future = script.start(client.get, "1")
    script.respond_unary("GetAction", None, grpc.StatusCode[code], "", trailers)
    with assert_raises_reason(reason):
        future.result()


def test_watch_reconnect_resumes_from_last_cursor_with_filter(script, client):
    future = script.start(collect_event_ids, client, from_now=True, actor="ada")
    assert script.respond_stream("Watch", [make_batch("ab", "2"), make_batch("", "7")], UNAVAILABLE).from_now
    assert script.respond_stream("Watch", [], UNAVAILABLE).after == "7"
    resumed = script.respond_stream("Watch", [make_batch("c", "8")], *HISTORY_GONE_STATUS)
    assert resumed == events_pb.WatchRequest(after="7", filter={"actor": "ada"})
    assert future.result() == list("abc")


def test_watch_interrupted_snapshot_yields_no_duplicates(script, client):
    future = script.start(collect_event_ids, client, snapshot=True)
    script.respond_stream("Watch", [make_batch("a", "", snapshot=True)], UNAVAILABLE)
    full_snapshot = [make_batch("a", "", snapshot=True), make_batch("b", "5", snapshot=True)]
    assert script.respond_stream("Watch", full_snapshot, UNAVAILABLE).snapshot
    assert script.respond_stream("Watch", [], *HISTORY_GONE_STATUS).after == "5"
    assert future.result() == list("ab")


def test_output_reconnect_resumes_at_offset(script, client):
    future = script.start(client.output, "1")
    script.respond_stream(
        "ReadOutput", [actions_pb.ReadOutputResponse(output={"data": b"one "})], UNAVAILABLE
    )
    rest = actions_pb.ReadOutputResponse(output={"offset": 4, "data": b"two"})
    assert script.respond_stream("ReadOutput", [rest], OK).offset == 4
    assert future.result() == b"one two"


def test_actions_with_limit_fetches_only_needed_pages(script, client):
    future = script.start(lambda: [action.id for action in client.actions(limit=3)])
    for ids, token in [("ab", ""), ("cd", "after-b")]:
        page = actions_pb.ListActionsResponse(
            actions=[{"id": name} for name in ids], next_page_token=f"after-{ids[-1]}"
        )
        assert script.respond_unary("ListActions", page).page_token == token
    assert future.result() == list("abc")
