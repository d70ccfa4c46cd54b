"""Methods that propose actions. Each returns the action once it is final or pending."""

from collections.abc import Iterable
from typing import TypedDict, Unpack

from interlock import proposals
from interlock._client.base import generate_id
from interlock._client.events import EventsMixin
from interlock.errors import Reason, RequestError
from interlock.proposals import StrPath
from interlock.v1 import guarded_action_pb2 as actions_pb
from interlock.v1.action_pb2 import Action
from interlock.v1.proposal_pb2 import Proposal


class ProposalOptions(TypedDict, total=False):
    """The keyword arguments that every proposing method accepts."""

    request_id: str | None  # Idempotency key: a repeated call returns the same action.
    title: str  # A one-line description for reviewers and the log.
    detach: bool  # Return as soon as the run has started.
    digest: str  # From `preview`. The call raises DIGEST_MISMATCH if the plan has changed since.


class ActionsMixin(EventsMixin):
    """Proposes file changes, reads, commands, git operations and undos."""

    async def propose(self, proposal: Proposal, **options: Unpack[ProposalOptions]) -> Action:
        """Proposes `proposal`, built with `interlock.proposals`, and returns the action once it is final or
        pending.
        """
        return (await self._actions.Propose(self._build_propose_request(proposal, **options))).action

    async def propose_with_preview(
        self, proposal: Proposal, **options: Unpack[ProposalOptions]
    ) -> actions_pb.ProposeResponse:
        """Like `propose`, but the response also has the preview. If it has none, call `detail`."""
        request = self._build_propose_request(proposal, **options)
        request.with_preview = True
        return await self._actions.Propose(request)

    async def preview(self, proposal: Proposal) -> actions_pb.ProposeResponse:
        """Returns the verdict and preview that `proposal` would get. Records and changes nothing."""
        request = self._build_propose_request(proposal)
        request.validate_only = True
        return await self._actions.Propose(request)

    async def write(
        self,
        path: StrPath,
        content: bytes | str,
        expected_sha256: str | None = None,
        **options: Unpack[ProposalOptions],
    ) -> Action:
        """Proposes to write `content` to `path`.

        Overwriting a file requires its hash in `expected_sha256`.
        """
        return await self.propose(proposals.write(path, content, expected_sha256), **options)

    async def edit(
        self,
        path: StrPath,
        old: str,
        new: str,
        encoding: str | None = None,
        *,
        count: int | None = None,
        replace_all: bool = False,
        expected_sha256: str | None = None,
        **options: Unpack[ProposalOptions],
    ) -> Action:
        """Proposes to replace the literal text `old` with `new` in `path`.

        `old` must occur exactly once, or exactly `count` times, unless `replace_all` is set. `encoding`
        overrides the detected encoding. If `expected_sha256` is given, the file must have that hash.
        """
        proposal = proposals.edit(
            path, old, new, encoding, count=count, replace_all=replace_all, expected_sha256=expected_sha256
        )
        return await self.propose(proposal, **options)

    async def patch(self, diff: bytes | str, **options: Unpack[ProposalOptions]) -> Action:
        """Proposes to apply `diff`, in unified, git or `*** Begin Patch` format, exactly and atomically."""
        return await self.propose(proposals.patch(diff), **options)

    async def delete(
        self, path: StrPath, expected_sha256: str | None = None, **options: Unpack[ProposalOptions]
    ) -> Action:
        """Proposes to delete the file, symlink or directory tree at `path`.

        If `expected_sha256` is given, the file must have that hash.
        """
        return await self.propose(proposals.delete(path, expected_sha256), **options)

    async def move(
        self,
        source: StrPath,
        destination: StrPath,
        expected_sha256: str | None = None,
        destination_sha256: str | None = None,
        **options: Unpack[ProposalOptions],
    ) -> Action:
        """Proposes to move the file, symlink or directory `source` to `destination`.

        If `expected_sha256` is given, `source` must have that hash. Replacing a file requires its hash in
        `destination_sha256`.
        """
        proposal = proposals.move(source, destination, expected_sha256, destination_sha256)
        return await self.propose(proposal, **options)

    async def rename(
        self, path: StrPath, name: str, expected_sha256: str | None = None, **options: Unpack[ProposalOptions]
    ) -> Action:
        """Proposes to rename the file, symlink or directory at `path` to `name`, in the same directory."""
        return await self.propose(proposals.rename(path, name, expected_sha256), **options)

    async def mkdir(self, path: StrPath, **options: Unpack[ProposalOptions]) -> Action:
        """Proposes to create the directory `path` and its missing parents."""
        return await self.propose(proposals.mkdir(path), **options)

    async def read(
        self, path: StrPath, offset: int = 0, length: int = 0, **options: Unpack[ProposalOptions]
    ) -> Action:
        """Proposes to read `length` bytes of `path` from `offset`. A `length` of 0 reads to the end.

        `output` returns the bytes, and `action.paths[0].before_sha256` is the file's hash.
        """
        return await self.propose(proposals.read(path, offset, length), **options)

    async def run(
        self,
        command: str,
        timeout: float | None = None,
        *,
        background: bool = False,
        unconfined: bool = False,
        **options: Unpack[ProposalOptions],
    ) -> Action:
        """Proposes to run `command` in bash, for at most `timeout` seconds. `output` returns what it prints.

        A `background` run returns once it has started, continues until `cancel`, and can't be undone.
        `unconfined` asks to run it outside confinement.
        """
        proposal = proposals.run(command, timeout, background=background, unconfined=unconfined)
        return await self.propose(proposal, **options)

    async def git(
        self,
        operation: proposals.GitOperation,
        *,
        unconfined: bool = False,
        **options: Unpack[ProposalOptions],
    ) -> Action:
        """Proposes one git `operation`, such as `Git.Commit(message="Fix", all=True)`.

        `output` returns what git prints. `unconfined` asks to run git and its hooks outside confinement.
        """
        return await self.propose(proposals.git(operation, unconfined=unconfined), **options)

    async def undo(
        self,
        id: str | Iterable[str],
        paths: Iterable[StrPath] | None = None,
        *,
        except_paths: Iterable[StrPath] = (),
        **options: Unpack[ProposalOptions],
    ) -> Action:
        """Proposes to reverse the action `id`, or several actions as one change, preserving later edits.

        `paths` limits the undo to those files and directories, and `except_paths` excludes some. Both are
        relative to the workspace's root.
        """
        return await self.propose(await self.undo_proposal(id, paths, except_paths=except_paths), **options)

    async def undo_proposal(
        self,
        id: str | Iterable[str],
        paths: Iterable[StrPath] | None = None,
        *,
        except_paths: Iterable[StrPath] = (),
    ) -> Proposal:
        """Returns the proposal that `undo` would submit for the same arguments, to pass to `preview`."""
        ids = [id] if isinstance(id, str) else list(id)
        if not ids:
            raise RequestError(Reason.NOTHING_TO_UNDO, "No actions were given.")
        first_action = await self.get(ids[0])
        other_ids = [
            other_id if len(other_id) == len(first_action.id) else (await self.get(other_id)).id
            for other_id in ids[1:]
        ]
        proposal = proposals.undo([first_action.id, *other_ids], paths, except_paths)
        proposal.workspace = first_action.workspace
        return proposal

    def _build_propose_request(
        self, proposal: Proposal, **options: Unpack[ProposalOptions]
    ) -> actions_pb.ProposeRequest:
        if unknown := options.keys() - ProposalOptions.__optional_keys__:
            raise TypeError(f"Unexpected keyword argument {unknown.pop()!r}.")
        request = actions_pb.ProposeRequest(proposal=proposal, detach=options.get("detach", False))
        request.request_id = options.get("request_id") or generate_id()
        request.digest = options.get("digest", "")
        request.traceparent = self._get_traceparent()
        request.proposal.title = options.get("title", proposal.title)
        request.proposal.workspace = proposal.workspace or self._workspace
        request.proposal.session = proposal.session or self._session
        return request
