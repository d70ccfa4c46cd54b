"""Probes the configured providers, binds roles to them and runs their turns."""

import asyncio
import shutil
import tempfile
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from interlock.errors import InterlockError, Reason, RequestError
from interlock.v1.provider_pb2 import Binding, Provider
from interlock_common.concurrency import run_in_thread, stop_task
from interlock_common.service.context import ServiceContext
from interlock_common.workflows.schema import Role
from interlock_delivery.providers.driver import (
    TOOL_SERVER_NAME,
    AgentEvent,
    Turn,
    check_model,
    make_mismatch_error,
)
from interlock_delivery.providers.launcher import (
    DRIVERS,
    AgentLauncher,
    enforce_start_timeout,
    make_unavailable_error,
)
from interlock_delivery.providers.role_bindings import UnboundRolesError, format_binding_advice, read_bindings
from interlock_delivery.providers.sandbox import add_python_paths

_WORKSPACE_INSTRUCTIONS = (
    "The project is in {worktree}, not in your working directory. Read it, change it and run commands in it "
    f"only with the tools of the MCP server `{TOOL_SERVER_NAME}`, which take paths relative to the project. "
    "If it has an AGENTS.md, read that first. Nobody will answer a question that you ask in a message."
)


class ProviderManager:
    """The entry point to the providers for the rest of the delivery service."""

    def __init__(self, context: ServiceContext) -> None:
        self._settings = context.settings.providers
        self._launcher = AgentLauncher(context)
        self._probe_directory = context.home / "probes"
        self._machine = context.machine_name
        shutil.rmtree(self._probe_directory, ignore_errors=True)  # Left over if the server was killed.

    async def probe_all(self) -> list[Provider]:
        """Starts each configured provider, and returns its version, models and availability."""
        providers = await self._probe_providers(self._settings)
        for provider in providers:
            provider.machine = self._machine
        return providers

    async def bind_roles(self, worktree: Path, roles: Mapping[str, Role]) -> list[Binding]:
        """Returns the bindings for `roles` from the roles.toml in `worktree`, after checking them."""
        if not roles:
            return []
        try:
            bindings = await run_in_thread(read_bindings, worktree, list(roles))
        except UnboundRolesError as error:
            raise RequestError(
                Reason.INVALID_ROLES, format_binding_advice(error, await self.probe_all())
            ) from None
        await self.check_bindings(bindings, roles, worktree)
        return bindings

    async def check_bindings(
        self, bindings: Sequence[Binding], roles: Mapping[str, Role], worktree: Path | None = None
    ) -> None:
        """Raises unless each provider in `bindings` has the bound version and model, and its role's needs."""
        probed = await self._probe_providers({binding.provider for binding in bindings}, worktree)
        providers = {provider.name: provider for provider in probed}
        for binding in bindings:
            provider = providers[binding.provider]
            if not provider.available:
                raise make_unavailable_error(provider.name, provider.guidance)
            _check_version(binding, provider)
            check_model(binding, provider.models)
            if missing := [
                capability
                for capability in roles[binding.role].needs
                if capability not in provider.capabilities
            ]:
                raise make_mismatch_error(
                    binding, f"lacks what the role needs: {', '.join(missing)}. Bind another."
                )

    async def stream_turn(self, turn: Turn) -> AsyncGenerator[AgentEvent]:
        """Runs `turn` and yields its events. Closing or cancelling it kills the agent and its descendants."""
        events: asyncio.Queue[AgentEvent | None] = asyncio.Queue()
        turn_task = asyncio.create_task(self._run_turn(turn, events.put_nowait))
        turn_task.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            turn_task.result()
        finally:
            await stop_task(turn_task)

    async def _run_turn(self, turn: Turn, on_event: Callable[[AgentEvent], None]) -> None:
        name = turn.binding.provider
        agent_context = self._launcher.start_agent(
            name, turn.state_directory, turn.worktree, turn.tools.environment, on_event
        )
        async with agent_context as (driver, provider):
            _check_version(turn.binding, provider)
            if (
                driver.supports_long_tool_calls
            ):  # A model that never sees PENDING can't give up on the action.
                turn = replace(turn, tools=replace(turn.tools, command=[*turn.tools.command, "--hold"]))
            async with enforce_start_timeout(driver.settings):
                on_event(
                    AgentEvent(
                        "conversation",
                        await driver.open_conversation(replace(turn, tools=add_python_paths(turn.tools))),
                    )
                )
            await driver.send_prompt([_WORKSPACE_INSTRUCTIONS.format(worktree=turn.worktree), turn.prompt])

    async def _probe_providers(self, names: Iterable[str], worktree: Path | None = None) -> list[Provider]:
        return await asyncio.gather(*(self._probe_provider(name, worktree) for name in sorted(names)))

    async def _probe_provider(self, name: str, worktree: Path | None) -> Provider:
        self._probe_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        state_directory = Path(tempfile.mkdtemp(dir=self._probe_directory))
        try:
            agent_context = self._launcher.start_agent(
                name, state_directory, worktree, {}, lambda _event: None
            )
            async with agent_context as (driver, provider), enforce_start_timeout(driver.settings):
                provider.models.extend(await driver.list_models())
        except InterlockError as error:
            protocol = DRIVERS[self._settings[name].kind].protocol if name in self._settings else ""
            return Provider(name=name, protocol=protocol, guidance=error.message)
        finally:
            await run_in_thread(shutil.rmtree, state_directory, True)
        if not provider.models:
            provider.available = False
            provider.guidance = f"The provider {name} offers no model. Check its key or login."
        return provider


def _check_version(binding: Binding, provider: Provider) -> None:
    if provider.version != binding.version:
        raise make_mismatch_error(
            binding,
            f'has version "{provider.version}", not "{binding.version}". Install the bound version, '
            f'or write version = "{provider.version}" in roles.toml and create a new delivery.',
        )
