"""Stores the names whose tokens were revoked."""

import time

from interlock.errors import Reason, RequestError
from interlock.v1.guarded_action_pb2 import Revocation, RevokeTokensRequest
from interlock.v1.identity_pb2 import Identity
from interlock.v1.observation_pb2 import Event
from interlock_common.auth.acl import require_all_workspaces
from interlock_common.auth.tokens import AFTER_REVOCATION_NS, TokenAuthority, check_name
from interlock_common.database import Database, Transaction
from interlock_common.database.outbox import Outbox
from interlock_common.rpc.idempotency import check_same_request, derive_id
from interlock_guarded_action.store.actions import get_latest_pending_time
from interlock_guarded_action.store.policy_state import PolicyStateCache

_MAX_CLOCK_SKEW_NS = 300 * 10**9


class RevocationStore:
    """Stores revocations, and passes those of every replica to the token authority."""

    def __init__(
        self, database: Database, outbox: Outbox, tokens: TokenAuthority, policy_state: PolicyStateCache
    ) -> None:
        self._database = database
        self._outbox = outbox
        self._tokens = tokens
        self._policy_state = policy_state
        self._latest: dict[str, Revocation] = {}
        policy_state.register_part(_read_revocations, self._on_loaded)

    async def list_revocations(self) -> list[Revocation]:
        """Returns the latest revocation of each name."""
        return await self._database.read(_read_revocations)

    async def refresh_for_caller(self, caller: Identity) -> None:
        """Refreshes the policy state. Raises UNAVAILABLE if that loads a new revocation for `caller`.

        The client then retries, and its token is verified against that revocation.
        """
        previous_revocation = self._latest.get(caller.name)
        await self._policy_state.refresh_parts()
        if self._latest.get(caller.name) != previous_revocation:
            raise RequestError(Reason.UNAVAILABLE, "The token must be checked again. Repeat the call.")

    async def revoke_tokens(self, request: RevokeTokensRequest, caller: Identity) -> Revocation:
        """Revokes every token issued to `request.name` so far. A retry doesn't affect later tokens."""
        require_all_workspaces(caller)
        check_name(request.name)
        key = derive_id(caller, request.request_id)

        def write_revocation(tx: Transaction) -> Revocation:
            query = "INSERT INTO revocations VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
            is_new = tx.execute(query, key, request.name, _compute_revocation_time(tx, request))
            (row,) = tx.fetch_all("SELECT name, revoked_at FROM revocations WHERE request = ?", key)
            revocation = _build_revocation(*row)
            check_same_request(revocation.name, request.name, "token name")
            if is_new:
                self._policy_state.invalidate_version(tx)
                self._outbox.add(tx, Event(actor=caller.name, revocation=revocation))
            return revocation

        revocation = await self._database.write(write_revocation)
        await self._policy_state.refresh_parts()
        return revocation

    def _on_loaded(self, revocations: list[Revocation]) -> None:
        self._tokens.add_revocations(revocations)
        self._latest = {revocation.name: revocation for revocation in revocations}


def _read_revocations(tx: Transaction) -> list[Revocation]:
    query = "SELECT name, max(revoked_at) FROM revocations GROUP BY name ORDER BY name"
    return [_build_revocation(*row) for row in tx.fetch_all(query)]


def _compute_revocation_time(tx: Transaction, request: RevokeTokensRequest) -> int:
    """Returns the current time, or a later one if the name's tokens or pending actions are newer."""
    now, name = time.time_ns(), request.name
    issued_ns = request.issuer_time.seconds * 10**9 + request.issuer_time.nanos
    revoked_ns = tx.fetch_value("SELECT max(revoked_at) FROM revocations WHERE name = ?", name) or 0
    proposed_ns = get_latest_pending_time(tx, name)
    return max(
        now, min(issued_ns, now + _MAX_CLOCK_SKEW_NS), revoked_ns + 2 * AFTER_REVOCATION_NS, proposed_ns
    )


def _build_revocation(name: str, revoked_at: int) -> Revocation:
    revocation = Revocation(name=name)
    revocation.revoked_at.FromNanoseconds(revoked_at)
    return revocation
