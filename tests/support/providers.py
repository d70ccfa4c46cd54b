"""Providers without the rest of the delivery service."""

import sys
from functools import cache

from interlock.v1.provider_pb2 import Binding
from interlock_common.config.settings import Settings
from interlock_common.process.bubblewrap import find_bubblewrap
from interlock_common.service.context import ServiceContext
from interlock_delivery.providers.driver import ToolServer, Turn
from interlock_delivery.providers.manager import ProviderManager
from support.checks import require_available

_find_bubblewrap_cached = cache(find_bubblewrap)


def require_confinement():
    require_available(not _find_bubblewrap_cached().unavailable_reason, "A working bubblewrap")


def create_providers(directory, **tables):
    """Returns a provider manager with the home and worktree that a SubprocessServer in `directory` uses."""
    for name in ("home", "project"):
        (directory / name).mkdir(exist_ok=True)
    return ProviderManager(
        ServiceContext("delivery", directory / "home", Settings(providers=tables), None, None, None)
    )


def create_turn(
    directory, provider="fake", version="1.0.0", model="small", server=None, prompt="Go.", resume=""
):
    """Returns a turn for the fake agent. Its MCP tools work only if `server` is given."""
    worktree = directory / "project"
    environment = {
        "INTERLOCK_TOKEN": server.issue_token("worker", "agent") if server else "token-of-the-delivery"
    }
    environment |= {"INTERLOCK_ADDRESS": server.address} if server else {}
    tools = ToolServer([sys.executable, "-m", "interlock_cli", "mcp", str(worktree)], environment)
    binding = Binding(role="coder", provider=provider, version=version, model=model)
    return Turn(binding, prompt, worktree, directory / "home/state", tools, resume)


async def collect_agent_events(providers, turn):
    return [(event.kind, event.text) async for event in providers.stream_turn(turn)]
