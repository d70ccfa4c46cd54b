"""The interface that each agent protocol implements, with its input and event types."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from interlock.errors import Reason, RequestError, format_truncated_list
from interlock.v1.provider_pb2 import Binding
from interlock_common.config.providers import ProviderSettings
from interlock_common.process.jsonrpc import JsonRpcClient


@dataclass(frozen=True)
class ToolServer:
    """The command that starts the MCP server, which is the agent's only access to the workspace."""

    command: Sequence[str]
    environment: Mapping[str, str]


@dataclass(frozen=True)
class Turn:
    """The inputs of one run of an agent."""

    binding: Binding
    prompt: str
    worktree: Path
    state_directory: Path  # Persists between turns.
    tools: ToolServer
    conversation_id: str = ""  # The conversation to resume, if any.


@dataclass(frozen=True)
class AgentEvent:
    """An agent's output. `conversation` comes first, with its id. A `message` is complete, not a fragment."""

    kind: Literal["conversation", "message", "tool"]
    text: str


TOOL_SERVER_NAME = "interlock"
# A call may wait for a reviewer or a long command, so the step's timeout is the effective limit.
TOOL_CALL_TIMEOUT_SECONDS = 24 * 3600


class Driver(ABC):
    """A protocol client for one agent process. Its methods raise JsonRpcError or RequestError."""

    protocol: ClassVar[str]
    disables_builtin_tools: ClassVar[bool]
    supports_long_tool_calls: ClassVar[bool] = False  # Up to TOOL_CALL_TIMEOUT_SECONDS.
    agent: JsonRpcClient  # Set once the process has started.

    def __init__(
        self, settings: ProviderSettings, directory: Path, on_event: Callable[[AgentEvent], None]
    ) -> None:
        self.settings = settings
        self.working_directory = directory  # Empty, so that the agent finds no project configuration.
        self.on_event = on_event
        self.can_resume = False

    def write_configuration(self, home: Path) -> dict[str, str]:
        """Writes the agent's configuration files into `home`, and returns its extra environment variables."""
        return {}

    @abstractmethod
    def handle_message(self, method: str, params: Any) -> Any:
        """Handles a JSON-RPC request or notification from the agent, and returns a request's result."""

    @abstractmethod
    async def initialize(self) -> str:
        """Performs the protocol's handshake, and returns the agent's version."""

    @abstractmethod
    async def list_models(self) -> list[str]:
        """Returns the ids of the models that the agent offers."""

    @abstractmethod
    async def open_conversation(self, turn: Turn) -> str:
        """Resumes the conversation of `turn` or else starts one, on the bound model. Returns its id."""

    @abstractmethod
    async def send_prompt(self, texts: Sequence[str]) -> None:
        """Sends `texts` as one prompt, and waits until the agent's turn ends."""


def check_model(binding: Binding, models: Sequence[str]) -> None:
    """Raises PROVIDER_MISMATCH unless the model of `binding` is in `models`."""
    if binding.model not in models:
        raise make_mismatch_error(
            binding, f'has no model "{binding.model}". It has {format_truncated_list(models, 12) or "none"}.'
        )


def make_mismatch_error(binding: Binding, problem: str) -> RequestError:
    """Returns a PROVIDER_MISMATCH error for `binding`, whose message ends with the predicate `problem`."""
    message = f"The provider {binding.provider} for role {binding.role} {problem}"
    return RequestError(Reason.PROVIDER_MISMATCH, message, role=binding.role, provider=binding.provider)
