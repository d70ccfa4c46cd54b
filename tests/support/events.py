"""Publishes events to a ServiceHarness's log, and reads them back."""

import os

from interlock.rpc.channel import open_stream
from interlock.v1.action_pb2 import Action
from interlock.v1.observation_pb2 import Event, PublishRequest, WatchRequest
from interlock.v1.observation_pb2_grpc import ObservationServiceStub


def make_action_event(name, state="PENDING", *, title="", **fields):
    """Returns an action event with the id `name`. The action has the same id, unless `action_id` is given."""
    fields.setdefault("action_id", name)
    action = Action(id=fields["action_id"], state=f"ACTION_STATE_{state}", title=title)
    return Event(id=name, action=action, **({"source": os.urandom(4).hex()} | fields))


async def publish_events(harness, *events):
    observation = ObservationServiceStub(harness.get_channel("observation", "guarded-action", "service"))
    await observation.Publish(PublishRequest(events=events))


def open_watch(harness, scope=(), **request):
    """Returns an async context manager that yields the messages of Watch."""
    observation = ObservationServiceStub(
        harness.get_channel("observation", "mo", "monitor", workspaces=scope)
    )
    return open_stream(observation.Watch(WatchRequest(**request)))


async def get_head_cursor(harness):
    async with open_watch(harness, from_now=True) as messages:
        return (await anext(messages)).cursor


async def replay_messages(harness, scope=(), **request):
    """Returns the messages of a watch, up to the current end of the log."""
    head_cursor, received = await get_head_cursor(harness), []
    async with open_watch(harness, scope, **request) as messages:
        # If more was published meanwhile, a batch may continue past that cursor.
        while not received or head_cursor not in (
            received[-1].cursor,
            *(event.cursor for event in received[-1].events),
        ):
            received.append(await anext(messages))
    return received


def list_events(messages):
    return [event for message in messages for event in message.events]


def list_event_ids(messages):
    return [event.id for event in list_events(messages)]
