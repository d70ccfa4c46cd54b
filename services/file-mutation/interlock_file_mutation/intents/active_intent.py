"""An intent's path coverage, ownership checks and conflict error."""

import math
import sys
import time
from functools import cached_property

from interlock.errors import Reason, RequestError
from interlock.v1.identity_pb2 import Identity
from interlock.v1.intent_pb2 import Intent
from interlock_common.workspace import paths
from interlock_common.workspace.patterns import fold_case

CONFLICT_GUIDANCE = "Work on other files meanwhile, or ask a reviewer to release it."


class ActiveIntent:
    """An `Intent` with its holder's role and the normalized path prefixes that conflict checks compare."""

    def __init__(self, intent: Intent, holder_role: int) -> None:
        self.intent = intent
        self.holder_role = holder_role
        self.is_delivery_lock = bool(intent.delivery_id)
        self.prefixes = {get_path_key(path) for path in intent.paths}

    @cached_property
    def ancestors(self) -> set[str]:
        """The directories that contain any of `prefixes`."""
        return paths.collect_ancestors(self.prefixes)

    @property
    def remaining_seconds(self) -> float:
        """The time until expiry. A delivery lock never expires."""
        return (
            math.inf
            if self.is_delivery_lock
            else (self.intent.expires_at.ToNanoseconds() - time.time_ns()) / 1e9
        )

    @property
    def holder_label(self) -> str:
        """The holder's name and session, for messages."""
        intent = self.intent
        return f"{intent.holder} (session {intent.session})" if intent.session else intent.holder

    @property
    def request_fingerprint(self) -> tuple[str, str, set[str]]:
        """The values that a repeated request with the same request id must match."""
        return self.intent.workspace, self.intent.session, self.prefixes

    def is_held_by(self, caller: Identity) -> bool:
        """Returns whether `caller` has the holder's name and role."""
        return (self.intent.holder, self.holder_role) == (caller.name, caller.role)

    def allows_session(self, caller: Identity, session: str) -> bool:
        """Returns whether `caller` may change the paths in `session`.

        A delivery lock allows every session of its holder.
        """
        return self.is_held_by(caller) and (self.is_delivery_lock or self.intent.session == session)

    def make_conflict_error(self, path: str = ".") -> RequestError:
        """Returns the INTENT_CONFLICT error for another session's access to `path`."""
        intent = self.intent
        metadata = {"path": path, "holder": intent.holder, "intent": intent.id}
        if self.is_delivery_lock:
            short_id = intent.delivery_id[:8]
            message = (
                f"The delivery {short_id} holds the workspace {intent.workspace} until it closes. Work in "
                f"another worktree meanwhile, or have a reviewer run `interlock delivery abandon {short_id}`."
            )
            return RequestError(Reason.INTENT_CONFLICT, message, **metadata, delivery=intent.delivery_id)
        message = (
            f"{self.holder_label} has claimed {path} for another {self.remaining_seconds:.0f} s. "
            f"{CONFLICT_GUIDANCE}"
        )
        return RequestError(
            Reason.INTENT_CONFLICT, message, **metadata, expires_at=intent.expires_at.ToJsonString()
        )


def get_path_key(path: str) -> str:
    """Returns the form of `path` to compare: empty for the root, and case-folded on macOS."""
    if path == ".":
        return ""
    return fold_case(path) if sys.platform == "darwin" else path
