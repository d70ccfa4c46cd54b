"""Two registries on one database give consistent responses."""

import asyncio
import shutil

from interlock.rpc.server import GrpcServer
from interlock.v1 import executor_pb2
from interlock.v1 import registry_pb2 as pb
from interlock.v1.identity_pb2 import ROLE_SERVICE, Identity
from interlock.v1.registry_pb2_grpc import RegistryServiceStub
from interlock_common.auth.tokens import TokenAuthority
from interlock_host.rpc.local_channel import InProcessChannel
from support.events import list_events, replay_messages
from support.service_harness import ServiceHarness, wait_until_async

READY, NOT_READY = pb.CAPABILITY_EXECUTOR_READY, pb.CAPABILITY_APPROVED_NOT_EXECUTING


class PassingExecutor:
    """An executor whose probe always passes."""

    async def Probe(self, request, caller):
        return executor_pb2.ProbeResponse()


def make_registry_stub(harness, name, role, **scope):
    return RegistryServiceStub(harness.get_channel("registry", name, role, **scope))


async def test_heartbeats_reach_both_replicas_and_changes_are_announced_once(postgres, tmp_path):
    (contract,) = executor_pb2.DESCRIPTOR.services_by_name.values()
    channel = InProcessChannel(
        {contract.full_name: PassingExecutor()}, lambda: Identity(name="registry", role=ROLE_SERVICE)
    )
    executor = GrpcServer([contract], lambda _token: channel, 2**20)
    route = pb.Route(address=await executor.start_listening("127.0.0.1:0"), secret="secret")
    settings = {"database": postgres.create_database(), "registry": {"heartbeat": "600ms"}}
    TokenAuthority(tmp_path / "one")
    shutil.copytree(tmp_path / "one", tmp_path / "two")  # It holds only the key so far.

    async def send_heartbeat(harness, version):
        request = pb.RegisterRequest(
            family="container", version=version, kinds=[{"name": "run"}], route=route
        )
        await make_registry_stub(harness, "box", "executor", families=["container"]).Register(request)

    async def list_versions(harness):
        page = await make_registry_stub(harness, "mo", "monitor").ListEntries(
            pb.ListEntriesRequest(family="container")
        )
        return [(entry.version, entry.capability) for entry in page.entries]

    async with (
        ServiceHarness(tmp_path / "one", "observation", "registry", **settings) as one,
        ServiceHarness(tmp_path / "two", "observation", "registry", **settings) as two,
    ):
        await asyncio.gather(send_heartbeat(one, "1"), send_heartbeat(two, "1"))
        for _ in range(10):  # For longer than three heartbeats, all at one of them.
            await send_heartbeat(one, "1")
            await asyncio.sleep(0.2)
        assert await list_versions(two) == [("1", READY)]
        await send_heartbeat(two, "2")
        resolve = pb.ResolveRequest(family="container", kind="run")
        assert (
            await make_registry_stub(one, "guarded-action", "service").Resolve(resolve)
        ).entry.version == "2"

        async def is_not_ready_on_both():
            return await list_versions(one) == await list_versions(two) == [("2", NOT_READY)]

        await wait_until_async(is_not_ready_on_both)
        await one.stop("registry")  # Stopping publishes what is left.
        await two.stop("registry")
        announced = [
            (event.entry.version, event.entry.capability) for event in list_events(await replay_messages(two))
        ]
        assert announced == [("1", READY), ("2", READY), ("2", NOT_READY)]
    await executor.drain_calls(0)


async def test_stopped_machine_is_listed_only_while_guarding_workspace(postgres, tmp_path):
    settings = {"database": postgres.create_database(), "registry": {"heartbeat": "100ms"}}
    async with ServiceHarness(tmp_path, "observation", "registry", **settings) as harness:
        files = make_registry_stub(harness, "file-mutation", "service")

        async def place_and_list_machines(guarded):
            placement = pb.Placement(workspace="shop", machine="m", root="/shop", guarded=guarded)
            await files.PlaceWorkspace(pb.PlaceWorkspaceRequest(placement=placement))
            page = await make_registry_stub(harness, "mo", "monitor").ListEntries(
                pb.ListEntriesRequest(family="file")
            )
            return [entry.machine for entry in page.entries]

        async def has_left():
            return not await place_and_list_machines(guarded=False)

        route = pb.Route(service="file-mutation", machine="m")
        kinds = [{"name": "write"}]
        await files.Register(
            pb.RegisterRequest(family="file", version="1", kinds=kinds, route=route, machine_name="old")
        )
        await wait_until_async(has_left)
        assert await place_and_list_machines(guarded=True) == ["old"]
