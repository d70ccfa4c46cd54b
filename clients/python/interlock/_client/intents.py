"""Methods for intents, which reserve paths for one agent session."""

from collections.abc import Iterable

from interlock import proposals
from interlock._client.base import (
    MAX_PAGE_SIZE,
    BaseClient,
    generate_id,
    iter_pages,
    to_duration,
    warn_if_incomplete,
)
from interlock.proposals import StrPath
from interlock.v1 import file_mutation_pb2 as files_pb
from interlock.v1.intent_pb2 import Intent


class IntentsMixin(BaseClient):
    """Claims, renews, releases and lists intents."""

    async def claim(
        self,
        paths: Iterable[StrPath] | StrPath,
        ttl: float | None = None,
        *,
        override: bool = False,
        request_id: str | None = None,
    ) -> Intent:
        """Claims the files and directories in `paths` for `ttl` seconds (default: ten minutes).

        A reviewer may set `override` to end conflicting intents.
        """
        request = files_pb.ClaimRequest(
            workspace=self._workspace,
            session=self._session,
            paths=proposals.to_path_list(paths),
            ttl=to_duration(ttl),
            override=override,
            request_id=request_id or generate_id(),
        )
        return (await self._files.Claim(request)).intent

    async def renew(self, id: str, ttl: float | None = None) -> Intent:
        """Sets the intent `id` to expire `ttl` seconds from now."""
        return (
            await self._files.RenewIntent(files_pb.RenewIntentRequest(id=id, ttl=to_duration(ttl)))
        ).intent

    async def release(self, id: str) -> Intent | None:
        """Ends the intent `id` and returns it, or None if it had already ended.

        A reviewer can end any intent.
        """
        response = await self._files.ReleaseIntent(files_pb.ReleaseIntentRequest(id=id))
        return response.intent if response.HasField("intent") else None

    async def close_session(self) -> list[Intent]:
        """Ends every intent of this client's agent session, and returns them."""
        request = files_pb.CloseSessionRequest(session=self._session)
        return list(warn_if_incomplete(await self._files.CloseSession(request)).intents)

    async def intents(self) -> list[Intent]:
        """Returns the active intents in every workspace that the token may see."""
        request = files_pb.ListIntentsRequest(page_size=MAX_PAGE_SIZE)
        return [intent async for intent in iter_pages(self._files.ListIntents, request, "intents")]
