"""Both clients over real gRPC."""

import asyncio
import inspect
from datetime import timedelta

import pytest

from interlock import AsyncClient, Client
from interlock.errors import Reason, RequestError
from interlock.v1 import guarded_action_pb2
from interlock.v1.identity_pb2 import ROLE_REVIEWER, Identity
from support.checks import assert_raises_reason
from support.events import make_action_event, publish_events
from support.service_harness import ServiceHarness


class FakeActionService:
    """A guarded-action servicer whose GetAction raises `error`, or else never responds."""

    def __init__(self, error=None):
        self.error, self.called = error, asyncio.Event()

    async def GetAction(self, request, caller):
        self.called.set()
        if self.error:
            raise self.error
        await asyncio.Event().wait()


async def connect_client(client_type, harness, actions):
    harness.contexts["guarded-action"].register_servicer(guarded_action_pb2.DESCRIPTOR, actions)
    token = harness.tokens.issue_token(Identity(name="rex", role=ROLE_REVIEWER), timedelta(hours=1))
    return client_type(await harness.start_listening(), token, patience=60)


async def call_method(client, method, *arguments):
    if isinstance(client, Client):
        return await asyncio.to_thread(getattr(client, method), *arguments)
    return await getattr(client, method)(*arguments)


async def get_next_event(events):
    return await (asyncio.to_thread(next, events) if inspect.isgenerator(events) else anext(events))


def test_client_and_async_client_have_same_signatures():
    def get_signatures(client_type):
        return {
            name: list(inspect.signature(method).parameters.values())
            for name, method in inspect.getmembers(client_type, inspect.isfunction)
            if name == "__init__" or not name.startswith("_")
        }

    assert get_signatures(Client) == get_signatures(AsyncClient)


@pytest.mark.parametrize("client_type", [Client, AsyncClient])
async def test_close_cancels_calls_and_watches_and_is_idempotent(tmp_path, client_type):
    async with ServiceHarness(tmp_path, "observation") as harness:
        client = await connect_client(client_type, harness, actions := FakeActionService())
        await publish_events(harness, make_action_event("a"))
        events = client.watch()
        await get_next_event(events)
        tasks = [
            asyncio.create_task(get_next_event(events)),
            asyncio.create_task(call_method(client, "get", "1")),
        ]
        await actions.called.wait()
        await call_method(client, "close")
        await call_method(client, "close")
        for awaitable in [*tasks, call_method(client, "get", "1")]:
            with assert_raises_reason("CANCELLED"):
                await awaitable


@pytest.mark.parametrize("client_type", [Client, AsyncClient])
async def test_close_cancels_retry_of_unavailable_service(tmp_path, client_type):
    async with ServiceHarness(tmp_path, "observation") as harness:
        client = await connect_client(
            client_type, harness, actions := FakeActionService(RequestError(Reason.UNAVAILABLE, "Starting."))
        )
        task = asyncio.create_task(call_method(client, "get", "1"))
        await actions.called.wait()
        await call_method(client, "close")
        with assert_raises_reason("CANCELLED"):
            await task


async def test_task_cancel_propagates_original_cancelled_error(tmp_path):
    async with (
        ServiceHarness(tmp_path, "observation") as harness,
        await connect_client(AsyncClient, harness, actions := FakeActionService()) as client,
    ):
        tasks = [asyncio.create_task(get_next_event(client.watch())), asyncio.create_task(client.get("1"))]
        await actions.called.wait()
        for task in tasks:
            task.cancel("mine")
            with pytest.raises(asyncio.CancelledError, match="mine"):
                await task


@pytest.mark.parametrize("client_type", [Client, AsyncClient])
@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (RequestError(Reason.NO_MATCH, "日本語" * 5000, hint="語" * 5000, path="語" * 5000), "NO_MATCH"),
        (KeyError("private"), "INTERNAL"),
        (OSError(28, "private", "private"), "STORAGE_FAILED"),
    ],
    ids=["long", "fault", "disk"],
)
async def test_server_error_keeps_reason_and_omits_exception_text(
    tmp_path, caplog, client_type, error, reason
):
    async with ServiceHarness(tmp_path, "observation") as harness:
        client = await connect_client(client_type, harness, FakeActionService(error))
        with assert_raises_reason(reason) as caught:
            await call_method(client, "get", "1")
        await call_method(client, "close")
    assert "private" not in str(caught.value) + caplog.text


@pytest.mark.parametrize("token", [None, "two\nlines", "tökén"])
def test_invalid_token_raises_unauthenticated_before_sending(tmp_path, monkeypatch, token):
    monkeypatch.setenv("INTERLOCK_HOME", str(tmp_path))
    with Client(token=token) as client, assert_raises_reason("UNAUTHENTICATED"):
        client.get("1")


@pytest.mark.parametrize("content", [None, "", "{}", "[]", "null"])
def test_missing_or_invalid_server_file_raises_unavailable(tmp_path, monkeypatch, content):
    monkeypatch.setenv("INTERLOCK_HOME", str(tmp_path))
    if content is not None:
        (tmp_path / "server.json").write_text(content)
    with Client(token="token", patience=0) as client, assert_raises_reason("UNAVAILABLE"):
        client.get("1")
