"""Selects the events that a watcher requested and that its token may see."""

from dataclasses import dataclass

from interlock.errors import Reason, RequestError
from interlock.v1.identity_pb2 import Identity
from interlock.v1.observation_pb2 import Event, EventFilter
from interlock.worktrees import matches_workspace
from interlock_observation.log.records import EventRecord

_TYPES = [field.name for field in Event.DESCRIPTOR.oneofs_by_name["type"].fields]


@dataclass(frozen=True)
class WatchFilter:
    """A hashable combination of a request's filter and a token's scope. An empty field matches everything."""

    visible_workspaces: frozenset[str]
    workspaces: frozenset[str]
    types: frozenset[str]
    action_id: str
    actor: str

    @classmethod
    def from_request(cls, requested: EventFilter, caller: Identity) -> "WatchFilter":
        """Limits `requested` to the workspaces of `caller`. Raises INVALID_REQUEST for an unknown type."""
        types = frozenset(requested.types)
        if not types.issubset(_TYPES):
            raise RequestError(Reason.INVALID_REQUEST, f"filter.types may contain only: {', '.join(_TYPES)}.")
        return cls(
            frozenset(caller.workspaces),
            frozenset(requested.workspaces),
            types,
            requested.action_id,
            requested.actor,
        )

    def matches(self, record: EventRecord) -> bool:
        """Returns whether the watcher gets `record`."""
        # A freeze and the operator's policy apply to every workspace.
        is_global = record.type in ("freeze", "policy") and not record.workspace
        is_public = is_global or record.type == "entry"  # Every reader may list the entries.
        return (
            (
                not self.visible_workspaces
                or is_public
                or matches_workspace(self.visible_workspaces, record.workspace)
            )
            and (not self.workspaces or is_global or matches_workspace(self.workspaces, record.workspace))
            and (not self.types or record.type in self.types)
            and (not self.action_id or record.action_id == self.action_id)
            and (not self.actor or record.actor == self.actor)
        )
