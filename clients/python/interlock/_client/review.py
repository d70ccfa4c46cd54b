"""Methods that decide actions, and freeze and thaw agents."""

from collections.abc import Iterable

from interlock._client.base import BaseClient, generate_id
from interlock.v1 import guarded_action_pb2 as actions_pb
from interlock.v1.action_pb2 import Action
from interlock.v1.selection_pb2 import Choice


class ReviewMixin(BaseClient):
    """Approves, rejects and cancels actions, and sets the freeze."""

    async def approve(
        self,
        id: str,
        digest: str,
        *,
        only: Iterable[str | Choice] | None = None,
        comment: str = "",
        expected_revision: int = 0,
        request_id: str | None = None,
        detach: bool = False,
    ) -> Action:
        """Approves the action `id`, if its preview still has `digest`.

        `only` approves a subset: paths from the preview, or a `Choice` of hunks or amended content. A new
        action then supersedes this one and is returned, and the agent receives `comment`. A non-zero
        `expected_revision` must equal the action's revision. `detach` returns once the run has started.
        """
        request = actions_pb.ApproveRequest(
            id=id,
            digest=digest,
            expected_revision=expected_revision,
            request_id=request_id or generate_id(),
            detach=detach,
            comment=comment,
        )
        if only is not None:
            request.selection.SetInParent()  # Even if empty: choosing nothing must not approve it all.
            choices = [only] if isinstance(only, str) else only
            request.selection.choices.extend(
                Choice(path=choice) if isinstance(choice, str) else choice for choice in choices
            )
        return (await self._actions.Approve(request)).action

    async def proposed_file(self, id: str, digest: str, path: str) -> bytes:
        """Returns the content that the preview `digest` of the action `id` would write to `path`, for
        amending.
        """
        request = actions_pb.GetProposedFileRequest(id=id, digest=digest, path=path)
        return (await self._actions.GetProposedFile(request)).content

    async def reject(
        self, id: str, comment: str = "", *, expected_revision: int = 0, request_id: str | None = None
    ) -> Action:
        """Rejects the pending action `id`. The agent receives `comment` as the action's `reason`."""
        request = actions_pb.RejectRequest(
            id=id,
            comment=comment,
            expected_revision=expected_revision,
            request_id=request_id or generate_id(),
        )
        return (await self._actions.Reject(request)).action

    async def cancel(
        self, id: str, *, force: bool = False, expected_revision: int = 0, request_id: str | None = None
    ) -> Action:
        """Withdraws the action `id` if it is pending, or stops it if it is running.

        `force` ends the action even if its executor doesn't respond.
        """
        request = actions_pb.CancelActionRequest(
            id=id, force=force, expected_revision=expected_revision, request_id=request_id or generate_id()
        )
        return (await self._actions.CancelAction(request)).action

    async def freeze(self) -> actions_pb.Freeze:
        """Makes every agent's proposals wait until `thaw`."""
        return (await self._actions.SetFreeze(actions_pb.SetFreezeRequest(frozen=True))).freeze

    async def thaw(self) -> actions_pb.Freeze:
        """Ends the freeze, and runs the held actions that the policy allows."""
        return (await self._actions.SetFreeze(actions_pb.SetFreezeRequest(frozen=False))).freeze
