"""A whole Interlock in the test's own event loop, with async clients and a scripted outside executor."""

import asyncio
import hashlib
from contextlib import AsyncExitStack
from datetime import timedelta

from interlock import AsyncClient, proposals
from interlock.errors import Reason, RequestError
from interlock.executor import Executor
from interlock.executor.servicer import ExecutorServicer
from interlock.rpc.server import GrpcServer
from interlock.v1 import executor_pb2 as pb
from interlock.v1.identity_pb2 import ROLE_SERVICE, Identity
from interlock.v1.registry_pb2 import Kind, RegisterRequest, Route
from interlock.v1.registry_pb2_grpc import RegistryServiceStub
from interlock_common.auth.tokens import parse_role
from interlock_host.rpc.local_channel import InProcessChannel
from support.checks import get_state
from support.events import list_events, replay_messages
from support.project_files import ProjectFiles
from support.service_harness import ServiceHarness, wait_until_async

JOB = proposals.other("container", "run", {"image": "plum-otter"})
SUCCEEDED = pb.Result(outcome=pb.OUTCOME_SUCCEEDED)


class InProcessServer(ServiceHarness, ProjectFiles):
    """A server in the test's event loop. `settings` are those of `Settings`, as in `limits={"paths": 5}`."""

    def __init__(self, directory, policy="review", **settings):
        self.root, self.home = directory / "project", directory / "home"
        self.root.mkdir(exist_ok=True)
        self.home.mkdir(exist_ok=True)
        services = "observation", "registry", "file-mutation", "guarded-action"
        super().__init__(self.home, *services, policy=self._resolve_policy(policy), **settings)
        self._exit_stack = AsyncExitStack()

    async def __aenter__(self):
        await super().__aenter__()
        self.address = await self.start_listening()
        self.agent = self.create_client("ada", "agent")
        self.reviewer = self.create_client("rex", "reviewer")
        await self.reviewer.add_workspace(self.root)
        return self

    async def __aexit__(self, *error):
        await self._exit_stack.aclose()
        await super().__aexit__(*error)

    def create_client(self, name, role, *, session="", workspace=None, **scope):
        token = self.tokens.issue_token(
            Identity(name=name, role=parse_role(role), **scope), timedelta(hours=1)
        )
        client = AsyncClient(self.address, token, workspace or self.root, session=session)
        self._exit_stack.push_async_callback(client.close)
        return client

    async def start_executor(self, script=None, **fields):
        """Registers and returns an executor of the `container` family that runs the coroutine function
        `script`.
        """
        executor = ScriptedExecutor(
            RegistryServiceStub(self.get_channel("registry", "box", "service")), script, **fields
        )
        self._exit_stack.push_async_callback(executor.stop_serving)
        await executor.start_serving()
        return executor

    async def use_policy(self, policy):
        context = self.contexts["guarded-action"]
        context.settings = context.settings.model_copy(update={"policy": self._resolve_policy(policy)})
        await self.restart("guarded-action")

    async def approve_action(self, action, expect="EXECUTED", **options):
        assert get_state(action) == "PENDING", action
        action = await self.reviewer.approve(action.id, action.digest, **options)
        assert get_state(action) == expect, action
        return action

    async def wait_for_state(self, action, expect):
        """Returns `action` once it is in the state `expect`."""

        async def get_if_in_state():
            current = await self.agent.get(action.id)
            return get_state(current) == expect and current

        return await wait_until_async(get_if_in_state)

    async def list_events(self):
        """Returns every event so far."""
        await self.restart("guarded-action", "file-mutation")  # Stopping a service flushes its outbox.
        return list_events(await replay_messages(self))

    def _resolve_policy(self, policy):
        """Returns `policy` if it is a preset's name. Otherwise writes it to a file and returns the path."""
        if "=" not in policy:
            return policy
        (self.home / "rules.toml").write_text(policy)
        return str(self.home / "rules.toml")


class ScriptedExecutor(Executor):
    """An outside executor on a real port that follows the contract.

    `started` lists the runs that had an effect.
    """

    family = "container"

    def __init__(self, registry, script, timeout=None, paths=()):
        self.version = "1"
        self.kinds = [Kind(name="run", timeout=timeout and timedelta(seconds=timeout))]
        self.started, self._results = [], {}
        self._registry, self._script, self._paths = registry, script, paths
        self._servicer = ExecutorServicer([self], 2**24)
        self._server = None

    async def start_serving(self):
        vars(self._servicer).pop("Execute", None)
        (contract,) = pb.DESCRIPTOR.services_by_name.values()
        self._server = GrpcServer([contract], self._get_channel, 2**20)
        route = Route(address=await self._server.start_listening("127.0.0.1:0"))
        request = RegisterRequest(family=self.family, version=self.version, kinds=self.kinds, route=route)
        await self._registry.Register(request)

    async def stop_serving(self):
        """Closes the port. Runs in progress continue."""
        await self._server.grpc.stop(None)

    def reject_runs(self):
        """Answers Execute with UNAVAILABLE until the next `start_serving`."""

        def raise_unavailable(_request, _caller):
            raise RequestError(Reason.UNAVAILABLE, "The executor is unavailable.")

        self._servicer.Execute = raise_unavailable

    async def wait_until_started(self):
        while not self.started:  # noqa: ASYNC110
            await asyncio.sleep(0.005)

    async def plan(self, job):
        text = str(job.proposal.json)
        facts = pb.Facts(paths=[{"path": path, "effect": "EFFECT_MODIFY"} for path in self._paths])
        return pb.Plan(digest=hashlib.sha256(text.encode()).hexdigest(), facts=facts, preview={"text": text})

    async def execute(self, run):
        id = run.request.run_id
        if id in self._results:
            return self._results[id]
        if run.stop_reason.done():
            return pb.Result(outcome=pb.OUTCOME_STALE)
        self.started.append(id)
        self._results[id] = await self._script(run) if self._script else SUCCEEDED
        return self._results[id]

    def _get_channel(self, _token):
        return _TrustingChannel({"interlock.v1.ExecutorService": self._servicer})


class _TrustingChannel(InProcessChannel):
    """Attributes each call to the only service that is allowed to make it."""

    _caller = "guarded-action"

    def __init__(self, servicers):
        super().__init__(servicers, lambda: Identity(name=self._caller, role=ROLE_SERVICE))

    def _dispatch(self, path, request):
        self._caller = "registry" if path.endswith("/Probe") else "guarded-action"
        return super()._dispatch(path, request)


async def run_until_stopped(run):
    """A script that runs until it is cancelled or times out."""
    return pb.Result(outcome=pb.OUTCOME_FAILED, reason=await run.stop_reason)
