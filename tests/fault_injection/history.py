"""The input of the checkers: the responses that clients received, and the final state.

Every request has a tag, which is its request id and its title. An edit inserts the tag as a line above END,
and a command appends it to a counter file. A request that runs twice leaves its line twice.
"""

from dataclasses import dataclass, field

from interlock.v1.action_pb2 import Action
from interlock.v1.observation_pb2 import Event

END = "end\n"  # The initial content of an edited file.


@dataclass
class Request:
    """One proposal of the workload, with the responses to it."""

    tag: str
    kind: str  # edit, command or undo
    workspace: str
    paths: tuple[str, ...]
    undoes: str = ""  # The tag of the request that it undoes.
    responses: list[Action] = field(default_factory=list)  # From every call about this request.


@dataclass
class Decision:
    """A reviewer's call that was acknowledged."""

    action_id: str
    reviewer: str
    approved: bool


@dataclass
class History:
    """Everything that a campaign observed."""

    requests: list[Request] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    record: list[Action] = field(default_factory=list)  # The actions, listed after the workload has stopped.
    files: dict[tuple[str, str], bytes] = field(default_factory=dict)  # By workspace and path
    streams: dict[str, list[Event]] = field(default_factory=dict)  # By monitor
    export: bytes = b""  # Every request body that the collector accepted.
    logs: bytes = b""

    def list_tags(self, workspace, path):
        lines = self.files.get((workspace, path), b"").decode().splitlines(keepends=True)
        return [line.split()[0] for line in lines if line != END]
