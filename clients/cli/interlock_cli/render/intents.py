"""Formats and prints intents."""

from collections.abc import Iterable

from interlock.errors import format_truncated_list
from interlock.v1.intent_pb2 import Intent
from interlock_cli.render import labels
from interlock_cli.render.terminal import Span, out


def format_holder(intent: Intent) -> str:
    """Returns the holder of `intent`, with its session if it has one."""
    return labels.format_agent_session(intent.holder, intent.session)


def format_delivery_slot(intent: Intent) -> str:
    """Returns a label for `intent` if it is a delivery's slot, or else ""."""
    return intent.delivery_id and f"the slot of delivery {labels.shorten_id(intent.delivery_id)}"


def format_claim(intent: Intent) -> str:
    """Returns the delivery slot or the abbreviated list of paths that `intent` claims."""
    return format_delivery_slot(intent) or format_truncated_list(intent.paths)


def report_intents(verb: str, intents: Iterable[Intent], *, as_json: bool, show_expiry: bool = True) -> None:
    """Prints one line for each of `intents`. `verb` names the operation, such as "renewed"."""
    for intent in intents:
        if as_json:
            out.write_json(intent)
        else:
            name: Span = (labels.shorten_id(intent.id), "bold")
            expiry: Span = (f"until {labels.format_time(intent.expires_at)}" if show_expiry else "", "dim")
            out.write_line(
                *labels.join_spans(name, (verb, "green"), format_holder(intent), format_claim(intent), expiry)
            )
