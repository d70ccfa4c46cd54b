"""Methods that explain the policy and manage grants."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Literal

from interlock._client.base import MAX_PAGE_SIZE, BaseClient, generate_id, iter_pages, to_duration
from interlock.v1 import policy_pb2 as pb
from interlock.v1.action_pb2 import EFFECT_MODIFY, Effect
from interlock.v1.guarded_action_pb2 import ApproveRequest, ApproveResponse

GrantTerm = timedelta | int | Literal["session", "always"]
"""A grant's lifetime: a duration, a number of uses, the agent session, or unlimited."""


class PolicyMixin(BaseClient):
    """Explains policy decisions, and creates, lists and revokes grants."""

    async def explain_command(self, line: str, *, agent: str = "") -> pb.ExplainPolicyResponse:
        """Returns the decision and the matching rules if `agent` proposed the command `line`.

        Runs nothing.
        """
        return await self._explain_policy(pb.ExplainPolicyRequest(command=line, agent=agent))

    async def explain_path(
        self, path: str, effect: Effect.ValueType = EFFECT_MODIFY, *, agent: str = ""
    ) -> pb.ExplainPolicyResponse:
        """Returns the decision and the matching rules if `agent` proposed `effect` on the root-relative
        `path`.
        """
        return await self._explain_policy(pb.ExplainPolicyRequest(path=path, effect=effect, agent=agent))

    async def unreadable(self, paths: Sequence[str], *, without_asking: bool = False) -> set[str]:
        """Returns those of `paths` that a rule denies the caller to read. Only the names are evaluated.

        With `without_asking`, it also returns those whose read would need a reviewer's approval.
        """
        denied: set[str] = set()
        for start in range(0, len(paths), MAX_PAGE_SIZE):
            request = pb.ScreenPathsRequest(
                workspace=self._workspace,
                paths=paths[start : start + MAX_PAGE_SIZE],
                with_restricted=without_asking,
            )
            response = await self._actions.ScreenPaths(request)
            denied.update(response.denied, response.restricted)
        return denied

    async def draft_grant(self, id: str, term: GrantTerm = "session") -> pb.Grant:
        """Returns the grant that would allow actions similar to the pending action `id` for `term`.

        Stores nothing.
        """
        request = _build_grant_request(id, term)
        request.validate_only = True
        return (await self._actions.CreateGrant(request)).grant

    async def grant(
        self, id: str, shown: pb.Grant, term: GrantTerm, *, request_id: str | None = None
    ) -> pb.Grant:
        """Creates the grant `shown`, from `draft_grant`, for `term`. The action `id` still needs approval."""
        request = _build_grant_request(id, term)
        request.shown.CopyFrom(shown.likeness)
        request.request_id = request_id or generate_id()
        return (await self._actions.CreateGrant(request)).grant

    async def approve_and_grant(
        self, id: str, digest: str, shown: pb.Grant, term: GrantTerm, *, request_id: str | None = None
    ) -> ApproveResponse:
        """Approves the preview `digest` of the action `id`, and creates the grant `shown` in the same commit.

        The response has the `action` and the `grant`. If the approval fails, no grant is created.
        """
        request = ApproveRequest(
            id=id, digest=digest, request_id=request_id or generate_id(), grant=_build_grant_request(id, term)
        )
        request.grant.shown.CopyFrom(shown.likeness)
        return await self._actions.Approve(request)

    async def grants(self) -> list[pb.Grant]:
        """Returns the active grants, oldest first."""
        request = pb.ListGrantsRequest(page_size=MAX_PAGE_SIZE)
        return [grant async for grant in iter_pages(self._actions.ListGrants, request, "grants")]

    async def revoke_grant(self, id: str) -> pb.Grant:
        """Revokes the grant `id`. Idempotent."""
        return (await self._actions.RevokeGrant(pb.RevokeGrantRequest(id=id))).grant

    async def _explain_policy(self, request: pb.ExplainPolicyRequest) -> pb.ExplainPolicyResponse:
        request.workspace, request.session = self._workspace, self._session
        return await self._actions.ExplainPolicy(request)


def _build_grant_request(id: str, term: GrantTerm) -> pb.CreateGrantRequest:
    if isinstance(term, timedelta):
        return pb.CreateGrantRequest(id=id, duration=to_duration(term.total_seconds()))
    if isinstance(term, int):
        return pb.CreateGrantRequest(id=id, uses=term)
    if term == "always":
        return pb.CreateGrantRequest(id=id, always=True)
    return pb.CreateGrantRequest(id=id, session=term == "session")
