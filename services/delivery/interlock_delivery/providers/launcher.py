"""Starts a provider's agent, restricted so that it can change a worktree only through Interlock."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from interlock.errors import InterlockError, Reason, RequestError
from interlock.units import format_duration
from interlock.v1.provider_pb2 import Provider
from interlock_common.concurrency import run_in_thread
from interlock_common.config.providers import ProviderSettings
from interlock_common.process.bubblewrap import Bubblewrap, find_bubblewrap
from interlock_common.process.jsonrpc import JsonRpcError, ProcessExitedError, start_jsonrpc_client
from interlock_common.process.runner import Program
from interlock_common.redaction import redact_text
from interlock_common.service.context import ServiceContext
from interlock_common.service.secret_paths import list_private_paths
from interlock_common.workflows.capabilities import CONFINED, NO_OWN_TOOLS, RESUME
from interlock_delivery.providers.acp import AcpDriver
from interlock_delivery.providers.codex import CodexDriver
from interlock_delivery.providers.credentials import CredentialRedactor
from interlock_delivery.providers.driver import AgentEvent, Driver
from interlock_delivery.providers.opencode import OpenCodeDriver
from interlock_delivery.providers.sandbox import AgentSandbox, select_environment

DRIVERS: dict[str, type[Driver]] = {"acp": AcpDriver, "opencode": OpenCodeDriver, "codex": CodexDriver}
_MALFORMED_MESSAGE_ERRORS = (LookupError, TypeError, AttributeError)  # Raised by JSON of an unexpected shape.
_MAX_CAUSE_BYTES = 600


class AgentLauncher:
    """Starts agent processes from the `[providers]` settings."""

    def __init__(self, context: ServiceContext) -> None:
        self._providers = context.settings.providers
        self._hidden_paths = list_private_paths(context.home, context.settings)
        self._bubblewrap = Bubblewrap("it has not been probed")

    @asynccontextmanager
    async def start_agent(
        self,
        name: str,
        state_directory: Path,
        worktree: Path | None,
        tool_environment: Mapping[str, str],
        on_event: Callable[[AgentEvent], None],
    ) -> AsyncIterator[tuple[Driver, Provider]]:
        """Yields the initialized driver of provider `name`, and its description without the models.

        Credentials, including those in `tool_environment`, are redacted from events and errors.
        """
        settings = self._get_settings(name)
        redactor = CredentialRedactor(
            settings, select_environment(settings.pass_environment), tool_environment
        )
        try:
            bubblewrap = await self._resolve_bubblewrap(settings)
            state_directory = state_directory.resolve()  # noqa: ASYNC240
            sandbox = AgentSandbox(settings, state_directory, worktree, self._hidden_paths, bubblewrap)
            driver = DRIVERS[settings.kind](
                settings,
                sandbox.working_directory,
                lambda event: on_event(AgentEvent(event.kind, redactor.redact(event.text))),
            )
            await run_in_thread(sandbox.prepare)
            await run_in_thread(redactor.read_logins)
            async with AsyncExitStack() as exit_stack:
                version = await _start_process(driver, sandbox, exit_stack)
                if not version:
                    raise JsonRpcError("it doesn't report its version, so no role can be bound to it")
                is_supported = {
                    CONFINED: not bubblewrap.unavailable_reason,
                    NO_OWN_TOOLS: driver.disables_builtin_tools,
                    RESUME: driver.can_resume,
                }
                provider = Provider(name=name, protocol=driver.protocol, available=True, version=version)
                provider.capabilities.extend(
                    capability for capability in is_supported if is_supported[capability]
                )
                yield driver, provider
        except (JsonRpcError, OSError, *_MALFORMED_MESSAGE_ERRORS) as error:
            await run_in_thread(redactor.read_logins)  # The agent may have refreshed a token.
            cause = redact_text(redactor.redact(_describe_error(error)), _MAX_CAUSE_BYTES).rstrip(".")
            raise make_unavailable_error(name, f"The provider {name} failed: {cause}.") from None

    def _get_settings(self, name: str) -> ProviderSettings:
        if name not in self._providers:
            known = f"They have {', '.join(sorted(self._providers)) or 'none'}."
            raise make_unavailable_error(name, f"The settings have no [providers.{name}]. {known}")
        return self._providers[name]

    async def _resolve_bubblewrap(self, settings: ProviderSettings) -> Bubblewrap:
        """Caches a successful probe, so that a later bubblewrap error stops agents instead of unconfining
        them.
        """
        if settings.confine and self._bubblewrap.unavailable_reason:
            self._bubblewrap = await run_in_thread(find_bubblewrap)
        bubblewrap = self._bubblewrap if settings.confine else Bubblewrap("its setting `confine` is off")
        if bubblewrap.unavailable_reason and not DRIVERS[settings.kind].disables_builtin_tools:
            raise JsonRpcError(
                "it could change a worktree without Interlock. Its built-in tools can't be disabled, "
                f"and it can't be confined, because {bubblewrap.unavailable_reason}"
            )
        return bubblewrap


@asynccontextmanager
async def enforce_start_timeout(settings: ProviderSettings) -> AsyncIterator[None]:
    """Raises JsonRpcError if the block takes longer than `settings.start_timeout`."""
    try:
        async with asyncio.timeout(settings.start_timeout.total_seconds()):
            yield
    except TimeoutError:
        duration = format_duration(settings.start_timeout)
        raise JsonRpcError(
            f"it did not respond within {duration}. Check its `command` and `start_timeout`"
        ) from None


def make_unavailable_error(name: str, message: str) -> InterlockError:
    """Returns a PROVIDER_UNAVAILABLE error for provider `name`."""
    return RequestError(Reason.PROVIDER_UNAVAILABLE, message, provider=name)


async def _start_process(driver: Driver, sandbox: AgentSandbox, exit_stack: AsyncExitStack) -> str:
    """Starts the agent, which runs until `exit_stack` unwinds, and returns its version."""
    configuration = await run_in_thread(driver.write_configuration, sandbox.home)

    async def launch_program(program: Program) -> str:
        driver.agent = await exit_stack.enter_async_context(
            start_jsonrpc_client(program, _make_tolerant_handler(driver))
        )
        async with enforce_start_timeout(driver.settings):
            return await driver.initialize()

    first_program = await run_in_thread(sandbox.build_program, configuration)
    try:
        return await launch_program(first_program)
    except ProcessExitedError:
        # Bubblewrap fails if a socket to be masked was removed after it was listed.
        if (second_program := await run_in_thread(sandbox.build_program, configuration)) == first_program:
            raise
    return await launch_program(second_program)


def _make_tolerant_handler(driver: Driver) -> Callable[[str, Any], Any]:
    """Returns a handler that drops malformed notifications and rejects malformed requests."""

    def handle_message(method: str, params: Any) -> Any:
        try:
            return driver.handle_message(method, params)
        except _MALFORMED_MESSAGE_ERRORS:
            return None

    return handle_message


def _describe_error(error: Exception) -> str:
    if isinstance(error, _MALFORMED_MESSAGE_ERRORS):
        return "its response doesn't match the protocol. Check its `kind` and `command`"
    return (error.strerror if isinstance(error, OSError) else "") or str(error)
