"""The base class, decorator and schema types that declare tools."""

from collections.abc import Callable
from typing import Annotated, TypeVar

from mcp.types import CallToolResult, ToolAnnotations
from pydantic import BaseModel, Field

from interlock_agents.mcp.session import Session

Method = TypeVar("Method", bound=Callable[..., object])


class Text(BaseModel):
    """The output schema of a tool that returns text."""

    content: str


TextResult = Annotated[CallToolResult, Text]
PathArgument = Annotated[str, Field(description="Absolute, or relative to the allowed directory.")]


def define_tool(
    title: str,
    *,
    read_only: bool = False,
    destructive: bool = False,
    idempotent: bool = False,
    open_world: bool = False,
) -> Callable[[Method], Method]:
    """Marks a method as a tool. Its name, parameters and docstring are sent to the model."""
    hints = ToolAnnotations(
        title=title,
        read_only_hint=read_only,
        destructive_hint=destructive,
        idempotent_hint=idempotent or read_only,
        open_world_hint=open_world,
    )

    def attach_hints(method: Method) -> Method:
        vars(method)["hints"] = hints
        return method

    return attach_hints


class ToolGroup:
    """Base class of a group of tools, which are its methods decorated with `define_tool`."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._root, self._client, self._tracker = session.root, session.client, session.tracker
