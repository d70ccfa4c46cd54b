"""Truthful: only a passing probe makes an entry ready, and an entry that is not ready gives the fix."""

import asyncio
import json

import pytest

from interlock.errors import Reason, RequestError
from interlock.rpc.server import GrpcServer
from interlock.v1 import executor_pb2, guarded_action_pb2
from interlock.v1 import registry_pb2 as pb
from interlock.v1.action_pb2 import ACTION_STATE_FAILED, Action
from interlock.v1.executor_pb2 import ProbeResponse
from interlock.v1.identity_pb2 import ROLE_SERVICE, Identity
from interlock.v1.registry_pb2_grpc import RegistryServiceStub
from interlock_host.rpc.local_channel import InProcessChannel
from support.checks import assert_raises_reason
from support.events import list_events, replay_messages
from support.postgres import sqlite_only
from support.service_harness import ServiceHarness, wait_until_async
from support.tables import lock_writes

READY, NOT_READY = pb.CAPABILITY_EXECUTOR_READY, pb.CAPABILITY_APPROVED_NOT_EXECUTING
SECRET = "route-s3cr3t"
PRIVATE = "password=hunter2 in /home/ada/notes"


async def pass_probe():
    return ProbeResponse()


async def block_forever():
    await asyncio.Event().wait()


async def raise_exception():
    raise RuntimeError(PRIVATE)


async def raise_request_error():
    raise RequestError(Reason.EXECUTOR_FAILED, PRIVATE)


async def report_unmet_requirement():
    return ProbeResponse(unmet_requirements=["The engine is not installed."])


class RegistryHarness(ServiceHarness):
    """The registry, observation, and an external executor on a real port whose Probe calls `answer`."""

    def __init__(self, home, **settings):
        super().__init__(home, "observation", "registry", registry=settings)
        self.answer, self.probes, self.bearers = pass_probe, 0, set()
        self.reviewer = self.make_stub("rex", "reviewer")

    async def __aenter__(self):
        (contract,) = executor_pb2.DESCRIPTOR.services_by_name.values()

        def get_channel(token):
            self.bearers.add(token)
            return InProcessChannel(
                {contract.full_name: self}, lambda: Identity(name="registry", role=ROLE_SERVICE)
            )

        self.executor = GrpcServer([contract], get_channel, 2**20)
        self.route = pb.Route(address=await self.executor.start_listening("127.0.0.1:0"), secret=SECRET)
        self.contexts["observation"].exit_stack.push_async_callback(self.executor.drain_calls, 0)
        return await super().__aenter__()

    async def Probe(self, request, caller):
        self.probes += 1
        return await self.answer()

    def make_stub(self, name, role, **scope):
        return RegistryServiceStub(self.get_channel("registry", name, role, **scope))

    async def register(self, caller=None, **fields):
        request = {"family": "container", "version": "1", "kinds": [{"name": "run"}], "route": self.route}
        caller = caller or self.make_stub("box", "executor", families=["container"])
        return await caller.Register(pb.RegisterRequest(**request | fields))

    async def resolve(self, family="container", kind="run"):
        request = pb.ResolveRequest(family=family, kind=kind)
        return await self.make_stub("guarded-action", "service").Resolve(request)

    async def get_container_entry(self):
        (entry,) = (await self.reviewer.ListEntries(pb.ListEntriesRequest(family="container"))).entries
        return entry

    async def list_announced_entries(self):
        await self.restart("registry")  # Stopping publishes what is left.
        return [event.entry for event in list_events(await replay_messages(self))]


async def test_unregistered_families_have_default_entries(tmp_path):
    expected = {
        **dict.fromkeys(["container.run", "remote.run", "worker.run", "hosted.run"], "UNAVAILABLE"),
        **dict.fromkeys(["mission.start", "handoff.transfer", "subagent.spawn"], "PROPOSAL_ONLY"),
        "channel.send": "UNAVAILABLE",
        "provider.call": "OBSERVE_ONLY",
    }
    async with RegistryHarness(tmp_path) as harness:
        request, listed = pb.ListEntriesRequest(page_size=2), []
        while not listed or request.page_token:
            page = await harness.reviewer.ListEntries(request)
            listed += page.entries
            request.page_token = page.next_page_token
        assert [f"{entry.family}.{entry.kind.name}" for entry in listed] == sorted(expected)
        for entry in listed:
            capability = expected[f"{entry.family}.{entry.kind.name}"]
            assert pb.Capability.Name(entry.capability) == f"CAPABILITY_{capability}"
            assert entry.unmet_requirements
            assert entry.family in entry.guidance
            assert await harness.resolve(entry.family, entry.kind.name) == pb.ResolveResponse(entry=entry)


@sqlite_only
async def test_unknown_family_or_kind_error_lists_known_ones(tmp_path):
    async with RegistryHarness(tmp_path) as harness:
        with assert_raises_reason("UNKNOWN_KIND") as caught:
            await harness.resolve("contianer")
        assert "subagent" in caught.value.message
        with assert_raises_reason("UNKNOWN_KIND") as caught:
            await harness.resolve("handoff", "give")
        assert "transfer" in caught.value.message
        with assert_raises_reason("UNKNOWN_KIND"):
            await harness.reviewer.ProbeFamily(pb.ProbeFamilyRequest())
        with assert_raises_reason("UNAVAILABLE"):
            await harness.resolve("file", "edit")


async def test_external_executor_is_probed_on_register_and_resolve(tmp_path):
    async with RegistryHarness(tmp_path, heartbeat="7s") as harness:
        assert (await harness.register()).heartbeat.seconds == 7
        answer = await harness.resolve()
        assert (answer.entry.capability, answer.entry.version, answer.route) == (READY, "1", harness.route)
        assert (harness.probes, harness.bearers) == (2, {SECRET})


@pytest.mark.parametrize(
    "answer", [block_forever, raise_exception, raise_request_error, report_unmet_requirement]
)
async def test_failed_probe_clears_readiness_until_one_passes(tmp_path, answer):
    async with RegistryHarness(
        tmp_path, probe_timeout="500ms" if answer is block_forever else "5s"
    ) as harness:
        await harness.register()
        harness.answer = answer
        (entry,) = (await harness.reviewer.ProbeFamily(pb.ProbeFamilyRequest(family="container"))).entries
        assert entry.capability == NOT_READY
        assert entry.unmet_requirements
        assert entry.guidance
        assert not any(private in str(entry) for private in ["hunter2", "/home"])
        harness.answer = pass_probe
        assert (await harness.get_container_entry()).capability == NOT_READY
        assert (await harness.resolve()).entry.capability == READY
        assert [entry.capability for entry in await harness.list_announced_entries()] == [
            READY,
            NOT_READY,
            READY,
        ]


async def test_shared_probe_survives_caller_cancellation(tmp_path):
    async def wait_for_release():
        started.set()
        await released.wait()
        return ProbeResponse()

    started, released = asyncio.Event(), asyncio.Event()
    async with RegistryHarness(tmp_path) as harness:
        harness.answer = report_unmet_requirement
        await harness.register()
        harness.answer = wait_for_release
        first, *others = [asyncio.create_task(harness.resolve()) for _ in range(10)]
        await started.wait()
        first.cancel()
        released.set()
        assert {answer.entry.capability for answer in await asyncio.gather(*others)} == {READY}
        assert harness.probes == 2


async def test_late_probe_does_not_apply_to_newer_registration(tmp_path):
    async def register_during_probe():
        harness.answer = report_unmet_requirement
        await harness.register(version="2")
        return ProbeResponse()

    async with RegistryHarness(tmp_path) as harness:
        harness.answer = register_during_probe
        await harness.register(version="1")
        assert [(entry.version, entry.capability) for entry in await harness.list_announced_entries()] == [
            ("2", NOT_READY)
        ]
        assert (await harness.get_container_entry()).version == "2"


async def test_missed_heartbeats_clear_readiness_until_next(tmp_path):
    async def is_silent():
        return (await harness.get_container_entry()).capability == NOT_READY

    async with RegistryHarness(tmp_path, heartbeat="100ms") as harness:
        await harness.register()
        await wait_until_async(is_silent)
        assert (await harness.get_container_entry()).guidance
        assert (await harness.register()).entries[0].capability == READY
        assert [entry.capability for entry in await harness.list_announced_entries()][:3] == [
            READY,
            NOT_READY,
            READY,
        ]


@sqlite_only
async def test_restart_clears_readiness_until_probed(tmp_path):
    async with RegistryHarness(tmp_path) as harness:
        await harness.register()
        await harness.restart("registry")
        assert (await harness.get_container_entry()).capability == NOT_READY
        assert (await harness.resolve()).entry.capability == READY
        await harness.executor.drain_calls(0)
        await harness.restart("registry")
        answer = await harness.resolve()
        assert (answer.entry.capability, answer.route) == (NOT_READY, harness.route)


@sqlite_only
async def test_unchanged_heartbeat_and_restart_write_nothing(tmp_path):
    async with RegistryHarness(tmp_path) as harness:
        await harness.register()
        await harness.restart("registry")
        with lock_writes(tmp_path, "registry"):  # A write would wait for this lock, and fail.
            for _ in range(3):
                assert (await harness.register()).entries[0].capability == READY
        assert len(await harness.list_announced_entries()) == 1


async def test_register_replaces_previous_registration(tmp_path):
    async with RegistryHarness(tmp_path) as harness:
        await harness.register()
        await harness.register(kinds=[{"name": "run"}, {"name": "build"}])
        await harness.register(version="2", kinds=[{"name": "build"}])
        assert [
            (entry.kind.name, entry.version, entry.capability)
            for entry in await harness.list_announced_entries()
        ] == [
            ("run", "1", READY),
            ("build", "1", READY),
            ("build", "2", READY),
            ("run", "", pb.CAPABILITY_UNAVAILABLE),
        ]
        with assert_raises_reason("UNKNOWN_KIND"):
            await harness.resolve(kind="run")


async def test_register_outside_token_scope_is_denied(tmp_path):
    async with RegistryHarness(tmp_path) as harness:
        named = harness.make_stub("box", "executor", families=["container", "file", "terminal", "git"])
        for fields in [
            *({"family": family} for family in ["remote", "file", "terminal", "git"]),
            {"route": {"service": "file-mutation"}},
        ]:
            with assert_raises_reason("PERMISSION_DENIED"):
                await harness.register(named, **fields)
        for caller in [
            harness.make_stub("box", "executor"),
            harness.make_stub("box", "executor", families=["container"], workspaces=["shop"]),
            harness.make_stub("ada", "agent", families=["container"]),
        ]:
            with assert_raises_reason("PERMISSION_DENIED"):
                await harness.register(caller)
        assert harness.probes == 0


@sqlite_only
async def test_service_registers_built_in_family(tmp_path):
    async with RegistryHarness(tmp_path) as harness:
        harness.contexts["file-mutation"].register_servicer(executor_pb2.DESCRIPTOR, harness)
        service = harness.make_stub("file-mutation", "service")
        await harness.register(service, family="file", route={"service": "file-mutation"})
        assert (await harness.resolve("file")).entry.capability == READY
        assert (harness.probes, harness.bearers) == (1, set())


async def test_malformed_registration_keeps_previous_one(tmp_path):
    async with RegistryHarness(tmp_path) as harness:
        await harness.register()
        for fields in [
            {"family": "Container"},
            {"version": ""},
            {"version": "/opt/box"},
            {"kinds": []},
            {"kinds": [{"name": "run\n"}]},
            {"kinds": [{"name": "run"}] * 2},
            {"kinds": [{"name": f"k{number}"} for number in range(101)]},
            {"kinds": [{"name": "run", "timeout": {"seconds": -1}}]},
            {"kinds": [{"name": "run", "timeout": {"seconds": 2**60}}]},
            {"kinds": [{"name": "run", "input_schema": "{oops"}]},
            {"kinds": [{"name": "run", "input_schema": "[" * 8000 + "]" * 8000}]},
            {"kinds": [{"name": "run", "input_schema": json.dumps({"title": "x" * 20_000})}]},
            {"kinds": [{"name": "run", "input_schema": '{"const": ' + "[" * 700 + "]" * 700 + "}"}]},
            {"kinds": [{"name": "run", "input_schema": '{"type": "text"}'}]},
            {"route": {}},
            {"route": {"address": "127.0.0.1"}},
            {"route": {"address": harness.route.address, "secret": "two\nlines"}},
        ]:
            with assert_raises_reason("INVALID_REQUEST"):
                await harness.register(**fields)
        assert harness.probes == 1
        assert (await harness.resolve()).route == harness.route


async def test_executor_text_is_truncated_and_redacted(tmp_path):
    long = f"{PRIVATE} " * 100

    async def return_long_text():
        return ProbeResponse(unmet_requirements=[long] * 50, guidance=long, notes=[long] * 50)

    schema = {"properties": {"token": {"$ref": "#/$defs/text", "description": PRIVATE}}}
    schema["$defs"] = {"text": {"const": PRIVATE}}
    kind = pb.Kind(name="run", description=long, cleanup=long, rollback=long, input_schema=json.dumps(schema))
    async with RegistryHarness(tmp_path) as harness:
        harness.answer = return_long_text
        shown = [
            await harness.register(kinds=[kind]),
            await harness.get_container_entry(),
            *await harness.list_announced_entries(),
        ]
    for message in shown:
        assert not any(private in str(message) for private in ["hunter2", "/home", SECRET])
        assert message.ByteSize() < 12_000
    assert json.loads(shown[1].kind.input_schema)["properties"]["token"]["$ref"] == "#/$defs/text"


async def test_recent_runs_are_limited_to_caller_workspaces(tmp_path):
    class FakeGuardedAction:
        async def ListActions(self, request, caller):
            filters.append(request.filter)
            return guarded_action_pb2.ListActionsResponse(actions=[run])

    filters, run = [], Action(id="1", state=ACTION_STATE_FAILED)
    async with RegistryHarness(tmp_path) as harness:
        harness.contexts["guarded-action"].register_servicer(
            guarded_action_pb2.DESCRIPTOR, FakeGuardedAction()
        )
        await harness.register()
        harness.reviewer = harness.make_stub("rex", "reviewer", workspaces=["shop"])
        assert (await harness.get_container_entry()).latest_run_state == ACTION_STATE_FAILED
        assert list((await harness.reviewer.GetDiagnostics(pb.GetDiagnosticsRequest())).recent_runs) == [run]
        assert not (await harness.resolve()).entry.latest_run_state
    assert [
        (action_filter.family, action_filter.kind, action_filter.with_run, action_filter.workspaces)
        for action_filter in filters
    ] == [
        ("container", "run", True, ["shop"]),
        ("", "", True, ["shop"]),
    ]


@pytest.mark.parametrize("hung", [False, True], ids=["unavailable", "hung"])
async def test_list_entries_works_without_guarded_action(tmp_path, hung):
    class HungGuardedAction:
        async def ListActions(self, request, caller):
            await block_forever()

    async with RegistryHarness(tmp_path) as harness:
        if hung:
            harness.contexts["guarded-action"].register_servicer(
                guarded_action_pb2.DESCRIPTOR, HungGuardedAction()
            )
        await harness.register()
        entry, diagnostics = await asyncio.gather(
            harness.get_container_entry(), harness.reviewer.GetDiagnostics(pb.GetDiagnosticsRequest())
        )
    assert entry.capability == READY
    assert diagnostics == pb.GetDiagnosticsResponse(ready=1, not_ready=8)
