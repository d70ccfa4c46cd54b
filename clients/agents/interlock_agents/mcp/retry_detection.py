"""Detects a call that an agent retries because a crash lost its response.

A delivery's session outlives this process. Its request ids are therefore derived from the calls, so that the
next process can map a call to its action. A response counts as lost only if the session created no action
after that one ended, and only until the session makes a different call. Any other repeat is intentional, and
executes again.
"""

import asyncio
import hashlib
import itertools
from collections.abc import Hashable

from interlock import AsyncClient
from interlock.states import is_final
from interlock.v1.action_pb2 import Action
from interlock.v1.identity_pb2 import ROLE_AGENT, Identity
from interlock_common.rpc.idempotency import derive_id


class RetryDetector:
    """Assigns deterministic request ids in `session`, and finds the actions whose responses were lost."""

    def __init__(self, client: AsyncClient, session: str) -> None:
        self._client = client
        self._session = session
        self._load_lock = asyncio.Lock()
        self._is_loaded = False
        self._agent = Identity(role=ROLE_AGENT)
        self._inherited_action_ids: set[str] = set()  # Created by earlier processes.
        self._unreported_actions: dict[str, Action] = {}
        self._next_sequence_numbers: dict[str, int] = {}  # By call hash.

    async def load_actions(self) -> None:
        """Loads the session's actions once.

        Must precede this process's first action, which would mark them as reported.
        """
        async with self._load_lock:
            if self._is_loaded:
                return
            agent = (await self._client.delivery("")).agent
            actions = [
                action async for action in self._client.actions(requester=agent, session=self._session)
            ]
            latest_created_at = max((action.created_at.ToNanoseconds() for action in actions), default=0)
            self._agent.name, self._inherited_action_ids = agent, {action.id for action in actions}
            self._unreported_actions = {
                action.supersedes or action.id: action
                for action in actions
                if not is_final(action) or action.run.completed_at.ToNanoseconds() >= latest_created_at
            }
            self._is_loaded = True

    def assign_request_id(self, key: Hashable) -> tuple[str, Action | None]:
        """Returns a new request id for the mutating call `key`, and its unreported action if it has one."""
        call_hash, unreported_action = hashlib.sha256(ascii(key).encode()).hexdigest()[:32], None
        for sequence_number in itertools.count(self._next_sequence_numbers.get(call_hash, 0)):
            request_id = f"{self._session} {call_hash} {sequence_number}"
            if (action_id := derive_id(self._agent, request_id)) not in self._inherited_action_ids:
                break
            unreported_action = self._unreported_actions.pop(action_id, unreported_action)
        self._next_sequence_numbers[call_hash] = sequence_number + 1
        if not unreported_action:
            self._unreported_actions = {
                action_id: action
                for action_id, action in self._unreported_actions.items()
                if not is_final(action)
            }
        return request_id, unreported_action
