"""The single-key prompt that creates a grant for similar actions."""

from datetime import timedelta

from interlock import Client
from interlock._client.policy import GrantTerm
from interlock.errors import InterlockError, Reason
from interlock.v1.action_pb2 import Action
from interlock_cli.render.action_detail import report_action
from interlock_cli.render.grants import format_grant_scope, print_grant
from interlock_cli.render.terminal import out
from interlock_cli.review.keyboard import Keyboard

_TERMS_BY_KEY: dict[str, GrantTerm] = {"t": timedelta(minutes=30), "u": 20, "n": "session", "w": "always"}
_QUESTION = "For [t] 30 minutes, [u] 20 uses, [n] this agent session, [w] always here? Other keys go back: "


def prompt_for_grant(client: Client, keys: Keyboard, action: Action) -> bool:
    """Shows the scope of a grant for `action`. If a term is chosen, approves, grants and returns True."""
    try:
        draft = client.draft_grant(action.id)
    except InterlockError as error:
        if not error.has_reason(Reason.INVALID_REQUEST):
            raise
        out.write_line((error.message, "yellow"))
        return False
    out.write_line(
        f"Let {draft.agent} do this without review in {draft.workspace}: ",
        (format_grant_scope(draft.likeness), "bold"),
    )
    if not (term := _TERMS_BY_KEY.get(keys.read_key((_QUESTION, "bold")))):
        return False
    response = client.approve_and_grant(action.id, action.digest, draft, term)
    if response.HasField("grant"):
        print_grant(out, "Granted", response.grant)
    report_action(response.action)
    return True
