"""Stores grants, and applies them to actions that the policy would ask about."""

import time
from collections.abc import Iterable, Sequence
from datetime import timedelta

from interlock.errors import Reason, RequestError
from interlock.v1.action_pb2 import ACTION_STATE_PENDING, DECISION_ALLOW, DECISION_ASK
from interlock.v1.executor_pb2 import Facts, Job
from interlock.v1.identity_pb2 import Identity
from interlock.v1.observation_pb2 import Event
from interlock.v1.policy_pb2 import CreateGrantRequest, Grant, GrantUpdate
from interlock.worktrees import matches_workspace
from interlock_common.auth.acl import can_access_workspace
from interlock_common.database import Database, Transaction
from interlock_common.database.outbox import Outbox
from interlock_common.redaction import redact_arguments
from interlock_common.rpc.idempotency import (
    check_same_request,
    derive_id,
    get_id_range,
    get_unique_match,
    hash_message,
)
from interlock_guarded_action.authorization.grant_scope import derive_grant_scope, is_in_scope
from interlock_guarded_action.policy.evaluator import PolicyResult, combine_results
from interlock_guarded_action.store.actions import ActionRecord
from interlock_guarded_action.store.policy_state import PolicyStateCache, StalePolicyError

_SESSION_GRANT_DURATION = timedelta(days=1)  # An agent can reuse its session id forever.
_MAX_DURATION_SECONDS = 365 * 86400


class GrantStore:
    """The stored grants. The cache only finds candidates: `consume_uses` checks them in the commit."""

    def __init__(self, database: Database, outbox: Outbox, policy_state: PolicyStateCache) -> None:
        self._database = database
        self._outbox = outbox
        self._policy_state = policy_state
        self._active_grants: list[Grant] = []
        policy_state.register_part(_read_active_grants, self._on_loaded)

    def apply_grants(self, job: Job, facts: Facts, results: Sequence[PolicyResult]) -> PolicyResult:
        """Combines `results`.

        ASK becomes ALLOW only if grants cover every part that the policy asks about.
        """
        combined = combine_results(results)
        if combined.decision != DECISION_ASK or not self._active_grants:
            return combined
        candidates = [
            grant for grant in self._active_grants if _is_active(grant) and _matches_job(grant, job)
        ]
        candidates.sort(key=lambda grant: bool(grant.max_uses))  # Prefer grants without a use limit.
        family = job.proposal.family
        used_ids: dict[str, None] = {}
        for result in results:
            if result.decision == DECISION_ASK:
                matching = (
                    grant for grant in candidates if is_in_scope(grant.likeness, family, facts, result)
                )
                if (grant := next(matching, None)) is None:
                    return combined
                used_ids[grant.id] = None
        rule = f"(grant {', '.join(grant_id[:8] for grant_id in used_ids)})"
        explicit = all(result.explicit or result.decision == DECISION_ASK for result in results)
        reason = "A reviewer has allowed similar actions."
        return PolicyResult(
            DECISION_ALLOW, rule, reason, combined.offline, grants=[*used_ids], explicit=explicit
        )

    def consume_uses(self, tx: Transaction, grant_ids: Iterable[str]) -> None:
        """Counts one use of each of `grant_ids`. Raises StalePolicyError if one is no longer active."""
        for grant_id in grant_ids:
            (grant,) = _read_grants(tx, grant_id)
            if not _is_active(grant):
                raise StalePolicyError
            grant.uses += 1
            self._update_grant(tx, grant)

    async def create_grant(
        self,
        request: CreateGrantRequest,
        caller: Identity,
        record: ActionRecord,
        results: Sequence[PolicyResult],
    ) -> Grant:
        """Runs `insert_grant` in its own commit, or returns a draft if `request.validate_only` is set."""
        grant_id = derive_id(caller, request.request_id)
        if request.validate_only:
            return _build_grant(request, caller, record, results)
        return await self._database.write(
            lambda tx: self.insert_grant(tx, grant_id, request, caller, record, results)
        )

    def insert_grant(
        self,
        tx: Transaction,
        grant_id: str,
        request: CreateGrantRequest,
        caller: Identity,
        record: ActionRecord,
        results: Sequence[PolicyResult],
    ) -> Grant:
        """Stores the grant for the pending `record` under `grant_id`. A retry returns the stored grant."""
        request_hash = hash_message(request)
        if stored_hash := tx.fetch_value("SELECT request FROM grants WHERE id = ?", grant_id):
            check_same_request(stored_hash, request_hash, "grant")
            return _redact_grant(_read_grants(tx, grant_id)[0])
        grant = _build_grant(request, caller, record, results)
        if grant.likeness != request.shown:
            raise RequestError(
                Reason.DIGEST_MISMATCH, "The grant's scope differs from `shown`. Draft it again."
            )
        grant.id = grant_id
        tx.execute("INSERT INTO grants VALUES (?, ?, ?)", grant_id, request_hash, b"")
        self._update_grant(tx, grant, event_actor=caller)
        return _redact_grant(grant)

    async def find_grant(self, grant_id: str) -> Grant | None:
        """Returns the grant with the full id `grant_id`, redacted, whether or not it is active."""
        return next(
            map(_redact_grant, await self._database.read(lambda tx: _read_grants(tx, grant_id))), None
        )

    async def list_active(self, caller: Identity) -> list[Grant]:
        """Returns the active grants that `caller` may access, redacted."""
        grants = await self._database.read(_read_active_grants)
        return [_redact_grant(grant) for grant in grants if can_access_workspace(caller, grant.workspace)]

    async def revoke_grant(self, grant_id: str, caller: Identity) -> Grant:
        """Revokes the grant with the id or id prefix `grant_id`. Revoking it again changes nothing."""
        grant_id = grant_id.strip().lower()

        def write_revocation(tx: Transaction) -> Grant:
            visible = [
                grant for grant in _read_grants(tx, grant_id) if can_access_workspace(caller, grant.workspace)
            ]
            if not (grant := get_unique_match(visible, grant_id, "grant")):
                raise RequestError(Reason.NOT_FOUND, "No grant has this id. See `interlock grants`.")
            if not grant.revoked:
                grant.revoked = True
                self._update_grant(tx, grant, event_actor=caller)
            return _redact_grant(grant)

        return await self._database.write(write_revocation)

    def _update_grant(self, tx: Transaction, grant: Grant, event_actor: Identity | None = None) -> None:
        tx.execute("UPDATE grants SET message = ? WHERE id = ?", grant.SerializeToString(), grant.id)
        if event_actor or not _is_active(grant):
            self._policy_state.invalidate_version(tx)
        if event_actor:
            update = GrantUpdate(id=grant.id, agent=grant.agent, revoked=grant.revoked)
            self._outbox.add(tx, Event(workspace=grant.workspace, actor=event_actor.name, grant=update))

    def _on_loaded(self, active_grants: list[Grant]) -> None:
        self._active_grants = active_grants


def _build_grant(
    request: CreateGrantRequest, caller: Identity, record: ActionRecord, results: Sequence[PolicyResult]
) -> Grant:
    action = record.action
    if action.state != ACTION_STATE_PENDING:
        raise RequestError(Reason.ALREADY_DECIDED, "A grant can be created only from a PENDING action.")
    if record.plan.HasField("concealment"):
        message = "No grant can cover this action. It depends on a file that the agent may not read freely."
        raise RequestError(Reason.INVALID_REQUEST, message)
    grant = Grant(
        workspace=action.workspace,
        agent=action.requester,
        likeness=derive_grant_scope(action.family, record.plan.facts, results),
        max_uses=request.uses,
        reviewer=caller.name,
    )
    grant.created_at.GetCurrentTime()
    if request.session:
        grant.session = action.session
        grant.expires_at.FromDatetime(grant.created_at.ToDatetime() + _SESSION_GRANT_DURATION)
    elif request.duration.ToNanoseconds() > 0 and request.duration.seconds <= _MAX_DURATION_SECONDS:
        grant.expires_at.FromDatetime(grant.created_at.ToDatetime() + request.duration.ToTimedelta())
    elif not (request.uses or request.always):
        message = "A grant lasts for a time of up to a year, a number of uses, the session or always."
        raise RequestError(Reason.INVALID_REQUEST, message)
    return grant


def _redact_grant(grant: Grant) -> Grant:
    """Returns a copy of `grant` without the secrets in its commands' arguments."""
    redacted = Grant()
    redacted.CopyFrom(grant)
    for command in redacted.likeness.commands:
        command.words[:] = redact_arguments(command.words)
    return redacted


def _read_grants(tx: Transaction, prefix: str | None = None) -> list[Grant]:
    id_range = ("", "g") if prefix is None else get_id_range(prefix)
    rows = tx.fetch_all("SELECT message FROM grants WHERE id >= ? AND id < ?", *id_range)
    return [Grant.FromString(message) for (message,) in rows]


def _read_active_grants(tx: Transaction) -> list[Grant]:
    return [grant for grant in _read_grants(tx) if _is_active(grant)]


def _is_active(grant: Grant) -> bool:
    expired = grant.HasField("expires_at") and grant.expires_at.ToNanoseconds() <= time.time_ns()
    return not (grant.revoked or expired or 0 < grant.max_uses <= grant.uses)


def _matches_job(grant: Grant, job: Job) -> bool:
    return (
        grant.agent == job.requester.name
        and matches_workspace([grant.workspace], job.place.workspace.name)
        and (not grant.HasField("session") or grant.session == job.proposal.session)
    )
