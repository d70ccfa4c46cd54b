"""Predicates and names for action states."""

from interlock.v1 import action_pb2 as pb

OPEN_STATES = frozenset({pb.ACTION_STATE_PENDING, pb.ACTION_STATE_APPROVED, pb.ACTION_STATE_EXECUTING})


def is_final(action: pb.Action) -> bool:
    """Returns whether `action` is in a terminal state, that is, not in `OPEN_STATES`."""
    return action.state not in OPEN_STATES


def is_decided(action: pb.Action) -> bool:
    """Returns whether `action` has left PENDING, or was never in it."""
    return action.state != pb.ACTION_STATE_PENDING


def state_name(state: pb.ActionState.ValueType) -> str:
    """Returns the name of `state` without its prefix, such as "PENDING"."""
    return pb.ActionState.Name(state).removeprefix("ACTION_STATE_")
