"""The stored state of one delivery."""

import re
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal

from interlock.errors import Reason, RequestError
from interlock.v1 import delivery_pb2 as pb
from interlock.v1.identity_pb2 import ROLE_AGENT, Identity
from interlock_common.auth.acl import can_access_workspace
from interlock_common.tracing import get_step_span

Author = Literal["person", "agent"]
"""Who wrote a command that the runner runs."""


class Phase(IntEnum):
    """Records each acquisition or release of the slot before the call to file-mutation, which owns it."""

    TAKING_SLOT = 0  # Not yet visible to clients.
    OPEN = 1
    FREEING_SLOT = 2
    CLOSED = 3


@dataclass
class Attempt:
    """The progress of the current step. The field names are stored JSON keys, so they can't be renamed."""

    reruns: int = 0  # How many times the delivery stopped for an unfinished command.
    verifying: bool = False
    conversation: str = ""
    turn_over: bool = False  # The agent's turn, or an action step's command, is complete.
    surveyed: bool = False  # The worktree snapshot is saved, so the agent's turn may have started.
    question: str = ""
    may_send_back: bool = False
    passes: bool | None = None  # A verifier's or a person's verdict.
    grounds: str = ""  # The explanation of that verdict.
    # In the last step: the worktree's fingerprint after each goal's command, by action id.
    fingerprints: dict[str, str] = field(default_factory=dict)


@dataclass
class Progress:
    """The runner's private state. The field names are stored JSON keys, so they can't be renamed."""

    salt: str = ""  # Part of the runner's request ids, so that an agent can't use one first.
    attempt: Attempt = field(default_factory=Attempt)
    begun: list[tuple[int, str]] = field(default_factory=list)  # Each attempt's start time and step id.
    own_actions: dict[str, Author] = field(default_factory=dict)  # The runner's commands, by action id.
    failure: str = ""  # The failure that caused the current retry.
    ending: tuple[int, str, str] | None = None  # The state, reason and guidance to close with.


@dataclass
class DeliveryRecord:
    """A decoded row of the table `deliveries`."""

    position: int
    phase: Phase
    request_hash: str
    manifest: pb.Manifest
    delivery: pb.Delivery
    goals: list[pb.GoalStatus]
    progress: Progress
    is_intact: bool = True  # If the seal doesn't match, it can only be listed and abandoned.

    @property
    def id(self) -> str:
        """The delivery's full id."""
        return self.delivery.id

    @property
    def step(self) -> pb.StepProgress:
        """The progress of the current step, or an empty message if there is none."""
        return next(
            (step for step in self.delivery.steps if step.id == self.delivery.step), pb.StepProgress()
        )

    @property
    def session(self) -> str:
        """The session id of the current attempt's actions."""
        return f"{self.step.id}.{self.step.attempt}"

    @property
    def traceparent(self) -> str:
        """The trace context that makes an action a child of the current step's span."""
        return get_step_span(self.delivery, self.step).traceparent

    @property
    def agent(self) -> Identity:
        """The identity under which the delivery's agents and commands act."""
        return Identity(
            name=format_agent_name(self.id), role=ROLE_AGENT, workspaces=[self.delivery.workspace]
        )

    def is_agent(self, caller: Identity) -> bool:
        """Returns whether `caller` is this delivery's agent."""
        return (caller.role, caller.name) == (ROLE_AGENT, format_agent_name(self.id))

    def is_visible_to(self, caller: Identity) -> bool:
        """Returns whether `caller` may see the delivery. A delivery's agent sees only its own."""
        return (
            self.phase != Phase.TAKING_SLOT
            and can_access_workspace(caller, self.delivery.workspace)
            and self.id.startswith(get_own_delivery_prefix(caller))
        )

    def require_intact(self) -> None:
        """Raises TAMPERED if the seal did not match."""
        if not self.is_intact:
            raise RequestError(
                Reason.TAMPERED, "The delivery's stored manifest or state was altered. Abandon it."
            )

    def require_open(self) -> None:
        """Raises unless the delivery is open and intact."""
        if self.phase != Phase.OPEN:
            raise RequestError(Reason.DELIVERY_STATE, "The delivery is closed. Create another.")
        self.require_intact()

    def require_active(self) -> None:
        """Raises unless the delivery is open, intact and not stopped."""
        self.require_open()
        if self.delivery.state == pb.DELIVERY_STATE_STOPPED:
            raise RequestError(Reason.DELIVERY_STATE, "The delivery is stopped. Recover it first.")


def format_agent_name(delivery_id: str) -> str:
    """Returns the identity name of the agent of `delivery_id`."""
    return f"delivery-{delivery_id[:12]}"


def get_own_delivery_prefix(caller: Identity) -> str:
    """Returns the id prefix of the delivery whose agent is `caller`, or "" for any other caller."""
    match = re.fullmatch("delivery-([0-9a-f]{12})", caller.name)
    return match[1] if match and caller.role == ROLE_AGENT else ""
