"""The allow-list of attributes for spans, log records and metrics.

Events also contain relative paths, titles and comments, which this module never reads.
"""

import hashlib
import re
from collections.abc import Mapping, Sequence

from interlock.errors import Reason
from interlock.states import state_name
from interlock.v1 import delivery_pb2
from interlock.v1.action_pb2 import Action, Flag
from interlock.v1.delivery_pb2 import Delivery, StepProgress
from interlock.v1.observation_pb2 import Event
from interlock.v1.provider_pb2 import Binding

Value = str | bool | int | Sequence[str]
Attributes = dict[str, Value]

_NAME = re.compile(r"[\w@+:.-]{1,128}")
_MODEL = re.compile(r"\w[\w@+:./-]{0,127}")  # Often PROVIDER/MODEL, and always one that a provider lists.
_REASONS = frozenset(Reason.keys())
# In these states, `reason` is free text from a rule or a reviewer.
_FREE_TEXT_REASON_STATES = ("PENDING", "DENIED", "REJECTED", "SUPERSEDED")
_ERROR_STATES = ("FAILED", "INTERRUPTED", "DENIED", "REJECTED", "EXPIRED", "APPROVED_NOT_EXECUTING")


def get_event_attributes(event: Event) -> Attributes:
    """Returns the exportable attributes of `event`, of any type."""
    match event.WhichOneof("type"):
        case "action":
            return get_action_attributes(event.action)
        case "delivery":
            return get_delivery_attributes(event.delivery)
        case "refusal":
            return get_refusal_attributes(event)
    return _sanitize_attributes(
        {
            "interlock.workspace": event.workspace,
            "interlock.actor": event.actor,
            "interlock.action.id": event.action_id,
            "interlock.frozen": event.freeze.frozen if event.HasField("freeze") else None,
            "interlock.rule": event.blocked_write.rule,
            "interlock.removed": event.workspace_update.removed or None,
        }
    )


def get_action_attributes(action: Action) -> Attributes:
    """Returns the exportable attributes of `action`, with `error.type` if it ended unsuccessfully."""
    state = state_name(action.state)
    reason = "" if state in _FREE_TEXT_REASON_STATES else _filter_reason(action.reason)
    return _sanitize_attributes(
        {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": f"{action.family}.{action.kind}",
            "gen_ai.tool.call.id": action.run.call.id,
            "gen_ai.agent.name": action.requester,
            "gen_ai.conversation.id": action.session,
            "error.type": (reason or state) if state in _ERROR_STATES else None,
            "process.exit.code": action.exit_code if action.HasField("exit_code") else None,
            "interlock.workspace": action.workspace,
            "interlock.state": state,
            "interlock.reason": reason,
            "interlock.rule": action.verdict.rule,
            "interlock.reviewer": action.verdict.reviewer,
            "interlock.action.id": action.id,
            "interlock.action.flags": [Flag.Name(flag).removeprefix("FLAG_") for flag in action.flags],
            "interlock.action.path_count": action.path_count,
            "interlock.action.undoable": action.undoable,
            "interlock.action.delegated": action.delegated,
            "interlock.action.supersedes": action.supersedes,
            "interlock.run.attempt": action.run.attempt or None,
        }
    )


def get_refusal_attributes(event: Event) -> Attributes:
    """Returns the exportable attributes of the refused proposal in `event`."""
    error = event.refusal
    return _sanitize_attributes(
        {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": error.family and f"{error.family}.{error.kind}",
            "gen_ai.agent.name": event.actor,
            "error.type": _filter_reason(error.reason) or "_OTHER",
            "interlock.workspace": event.workspace,
            "interlock.state": "REFUSED",
        }
    )


def get_delivery_attributes(delivery: Delivery) -> Attributes:
    """Returns the exportable attributes of `delivery`, with `error.type` if it failed or stopped."""
    state = delivery_pb2.DeliveryState.Name(delivery.state).removeprefix("DELIVERY_STATE_")
    reason = _filter_reason(delivery.reason)
    return _sanitize_attributes(
        {
            "gen_ai.operation.name": "invoke_workflow",
            "gen_ai.agent.name": delivery.package.name,
            "gen_ai.agent.version": delivery.package.version,
            "error.type": (reason or state) if state in ("FAILED", "STOPPED") else None,
            "interlock.workspace": delivery.workspace,
            "interlock.state": state,
            "interlock.reason": reason,
            "interlock.actor": delivery.creator,
            "interlock.delivery.id": delivery.id,
            "interlock.delivery.goals": delivery.goal_count,
            "interlock.delivery.goals_met": delivery.goals_met,
            "interlock.step.id": delivery.step,
        }
    )


def get_step_attributes(delivery: Delivery, step: StepProgress) -> Attributes:
    """Returns the exportable attributes of `step`, with its role's provider and model."""
    state = delivery_pb2.StepState.Name(step.state).removeprefix("STEP_STATE_")
    binding = next((candidate for candidate in delivery.bindings if candidate.role == step.role), Binding())
    tier = delivery_pb2.Tier.Name(step.failed_tier).removeprefix("TIER_") if step.failed_tier else None
    return _sanitize_attributes(
        {
            "gen_ai.operation.name": "invoke_agent" if step.kind == "agent" else None,
            "gen_ai.agent.name": step.role,
            "gen_ai.request.model": binding.model,
            "error.type": "STEP_FAILED" if state == "FAILED" else None,
            "interlock.workspace": delivery.workspace,
            "interlock.state": state,
            "interlock.provider": binding.provider,
            "interlock.delivery.id": delivery.id,
            "interlock.step.id": step.id,
            "interlock.step.kind": step.kind,
            "interlock.step.attempt": step.attempt,
            "interlock.step.failed_tier": tier,
        }
    )


def _filter_reason(text: str) -> str:
    return text if text in _REASONS else ""


def _sanitize_attributes(attributes: Mapping[str, Value | None]) -> Attributes:
    """Drops empty values, and hashes a caller-chosen value that looks like a path or free text."""
    sanitized: Attributes = {}
    for key, value in attributes.items():
        if value is None or value in ("", []):
            continue
        pattern = _MODEL if key == "gen_ai.request.model" else _NAME
        if isinstance(value, str) and not pattern.fullmatch(value):
            value = f"sha256:{hashlib.sha256(value.encode()).hexdigest()[:16]}"
        sanitized[key] = value
    return sanitized
