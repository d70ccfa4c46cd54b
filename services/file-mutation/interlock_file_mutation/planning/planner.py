"""Plans and validates a job of the `file` family, without writing to the workspace."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property

from interlock.errors import Reason, RequestError
from interlock.v1 import action_pb2 as pb
from interlock.v1.change_set_pb2 import Change, ChangeSet, FileDiff
from interlock.v1.executor_pb2 import Job, Plan, Preview
from interlock.v1.identity_pb2 import ROLE_REVIEWER
from interlock.v1.proposal_pb2 import Proposal
from interlock.v1.workspace_pb2 import Place
from interlock_common.config.settings import Settings
from interlock_common.service.secret_paths import list_private_paths
from interlock_common.workspace import paths
from interlock_common.workspace.patterns import PathMatcher
from interlock_file_mutation.blobs.cache import BlobCache
from interlock_file_mutation.blobs.store import BlobStore
from interlock_file_mutation.change_set import get_blob_sizes
from interlock_file_mutation.facts import (
    build_facts,
    compute_change_set_digest,
    compute_digest,
    describe_omissions,
    is_workspace_path,
)
from interlock_file_mutation.fs.node import FILE, SYMLINK
from interlock_file_mutation.fs.tree import Tree
from interlock_file_mutation.intents.store import IntentStore
from interlock_file_mutation.journal.history import JournalEntry
from interlock_file_mutation.planning.inspection import InspectingOverlay, defer_errors
from interlock_file_mutation.planning.operations import OperationPlanner
from interlock_file_mutation.planning.outline import build_change_outline, build_undo_outline
from interlock_file_mutation.planning.partial_approval import apply_selection
from interlock_file_mutation.planning.path_resolver import PathResolver
from interlock_file_mutation.planning.plan_cache import PlanCache
from interlock_file_mutation.planning.preview import compute_file_diffs
from interlock_file_mutation.planning.undo.planner import plan_undo
from interlock_file_mutation.workspaces.store import WorkspaceStore

_MAX_PLAN_CACHE_BYTES = 128 * 2**20
_PLAN_CACHE_TTL_SECONDS = 10


@dataclass(frozen=True)
class FilePlan:
    """A planned change set. It is usable only while its overlay's tree is open."""

    overlay: InspectingOverlay
    resolver: PathResolver
    change_set: ChangeSet
    over_quota: bool

    @cached_property
    def digest(self) -> str:
        """The hash that an approval refers to."""
        return compute_change_set_digest(self.change_set)

    def to_proto(self, job: Job) -> Plan:
        """Returns the `Plan` message for `job`, with the facts and the preview."""
        overlay, facts = self.overlay, build_facts(self.change_set)
        facts.kinds.extend(sorted(overlay.kinds))
        listed_changes = (c for c in self.change_set.changes if not c.implied and is_workspace_path(c.path))
        for touched, change in zip(facts.paths, listed_changes, strict=False):  # Raw git paths come last.
            touched.via = self.resolver.get_request_path(change.path)
            touched.flags.extend(self._iter_flags(change))
        # A copy discloses its source as a read would.
        copy_sources = {
            change.source
            for change in self.change_set.changes
            if change.source and is_workspace_path(change.source)
        }
        for source in sorted(copy_sources - {touched.path for touched in facts.paths}):
            facts.paths.add(path=source, effect=pb.EFFECT_READ, via=self.resolver.get_request_path(source))
        # Only a dry run has no action id, and its preview is not stored.
        is_private = job.requester.role == ROLE_REVIEWER and not job.action_id
        preview = Preview(
            diffs=compute_file_diffs(
                self.change_set,
                overlay.blob_cache,
                overlay.limits.request_bytes,
                with_outside_content=is_private,
            )
        )
        preview.notes.extend(describe_omissions(self.change_set.undo))
        if pb.FLAG_OUTSIDE_WORKSPACE in facts.flags and not is_private:
            preview.notes.append(
                "Content outside the workspace is not stored with a preview. A reviewer sees the changes to "
                f"be reversed with `interlock show {facts.reverses[0][:8]} --reveal`, for each undone action."
            )
        if self.over_quota:
            facts.undoable = False
            facts.flags.append(pb.FLAG_IRREVERSIBLE)
            preview.notes.append("The change is larger than the backup quota, so it can't be undone.")
        if not self.change_set.changes:
            preview.notes.append("The files already match the proposed result.")
        pinned_digest = compute_digest(
            Change(path=path, before=overlay.get_original(path).state)
            for path in sorted(overlay.pinned_paths)
        )
        divisible = bool(self.change_set.changes) and not self.change_set.reversals
        return Plan(
            digest=self.digest, pinned=pinned_digest, facts=facts, preview=preview, divisible=divisible
        )

    def read_new_content(self, path: str) -> bytes | None:
        """Returns the content that the plan would write at `path`, or None if it writes no file there."""
        for change in self.change_set.changes:
            if change.path == path and change.after.kind == FILE:
                self.overlay.check_size(path, change.after.size)
                return self.overlay.blob_cache.read(change.after)
        return None

    def _iter_flags(self, change: Change) -> Iterator[pb.Flag.ValueType]:
        if self.overlay.get_original(change.path).links > 1:
            yield pb.FLAG_HARD_LINK
        targets = (state.target for state in (change.before, change.after) if state.kind == SYMLINK)
        if any(self.resolver.is_external_link(change.path, target) for target in targets):
            yield pb.FLAG_OUTSIDE_LINK


class FilePlanner:
    """Builds and caches the plans of file changes and undos, and checks them against intents."""

    def __init__(
        self, workspaces: WorkspaceStore, blobs: BlobStore, intents: IntentStore, settings: Settings
    ) -> None:
        self._workspaces = workspaces
        self._blobs = blobs
        self._intents = intents
        self._settings = settings
        self._open_directories = PathMatcher(settings.files.open_directories, match_aliases=False)
        self._plan_cache = PlanCache[FilePlan](_MAX_PLAN_CACHE_BYTES, _PLAN_CACHE_TTL_SECONDS)

    @contextmanager
    def open_overlay(self, job: Job) -> Iterator[tuple[InspectingOverlay, PathResolver]]:
        """Yields an empty overlay of the workspace of `job`, and a path resolver for it."""
        workspace = self._workspaces.get_by_name(job.place.workspace.name)
        with Tree(workspace.root) as tree:
            overlay = InspectingOverlay(tree, BlobCache(tree, self._blobs), self._settings.limits)
            nested_roots = self._workspaces.list_nested_roots(workspace)
            allow_ignored = job.proposal.allow_ignored or job.proposal.delegated
            yield (
                overlay,
                PathResolver(overlay, job.place.folder, nested_roots, self._open_directories, allow_ignored),
            )

    def compute_recorded_diffs(self, entry: JournalEntry) -> list[FileDiff]:
        """Returns the diffs of `entry`, computed from its backup."""
        with Tree(self._workspaces.get_by_name(entry.workspace).root) as tree:
            return compute_file_diffs(
                entry.change_set,
                BlobCache(tree, self._blobs),
                self._settings.limits.request_bytes,
                with_outside_content=True,
            )

    def resolve_claimed_paths(self, location: Place, request_paths: Iterable[str]) -> list[str]:
        """Returns each of `request_paths` both as given and with symlinks resolved. The root is `.`."""
        claimed_paths = set()
        with self.open_overlay(Job(place=location)) as (_, resolver):
            for path in request_paths:
                name = paths.normalize_selector(path)
                claimed_paths |= {
                    paths.join_path(location.folder, name),
                    resolver.resolve_for_read(name) if name else location.folder,
                }
        return sorted(path or "." for path in claimed_paths)

    @contextmanager
    def open_plan(self, job: Job) -> Iterator[FilePlan]:
        """Yields the cached plan for `job` if every path that it read is unchanged, or else a new plan."""
        key = compute_digest([job])
        with ExitStack() as exit_stack:
            file_plan = self._get_cached_plan(key, job, exit_stack)
            overlay, resolver = (
                (file_plan.overlay, file_plan.resolver)
                if file_plan
                else exit_stack.enter_context(self.open_overlay(job))
            )
            with defer_errors(job, overlay, resolver):
                file_plan = file_plan or self._build_plan(job, overlay, resolver)
                changes = file_plan.change_set.changes
                self._intents.check_changes(job, [c for c in changes if not paths.is_outside(c.path)])
            yield file_plan
        # Not cached: dry runs, which never execute, and undos, which also depend on the journal.
        if (
            job.action_id
            and job.proposal.HasField("files")
            and not file_plan.overlay.blob_cache.workspace_reads_disabled
        ):
            self._plan_cache.put(key, file_plan, file_plan.overlay.memory_bytes)

    def build_outline(self, job: Job) -> Plan:
        """Returns the plan of a change or an undo for `Job.outline_only`."""
        with self.open_overlay(job) as (overlay, resolver):
            if job.proposal.HasField("undo"):
                with self._blobs.database.open_snapshot() as tx:
                    plan = build_undo_outline(tx, job, overlay)
            else:
                plan = build_change_outline(job, overlay, resolver)
        self._intents.check_changes(job, [Change(path=diff.path) for diff in plan.preview.diffs])
        return plan

    async def evict_expired_plans(self) -> None:
        """Frees the cached plans whose TTL has passed."""
        self._plan_cache.evict_entries()

    def _list_private_paths(self, root: str) -> set[str]:
        """Returns Interlock's home, databases and secrets, as recorded paths of the workspace at `root`."""
        private_paths = list_private_paths(self._workspaces.home, self._settings)
        return {paths.to_recorded_path(root, bytes(path)) for path in private_paths}

    def _get_cached_plan(self, key: str, job: Job, exit_stack: ExitStack) -> FilePlan | None:
        if not (file_plan := self._plan_cache.pop(key)):
            return None
        nested_roots = self._workspaces.list_nested_roots(
            self._workspaces.get_by_name(job.place.workspace.name)
        )
        exit_stack.enter_context(file_plan.overlay.tree)
        return (
            file_plan
            if file_plan.overlay.is_current() and file_plan.resolver.is_current(nested_roots)
            else None
        )

    def _build_plan(self, job: Job, overlay: InspectingOverlay, resolver: PathResolver) -> FilePlan:
        proposal = job.proposal
        if proposal.kind == "undo" and proposal.HasField("undo"):
            with self._blobs.database.open_snapshot() as tx:
                plan_undo(tx, job, overlay, self._list_private_paths(overlay.tree.root))
        elif proposal.kind not in ("undo", "read") and proposal.HasField("files"):
            _check_kind(proposal)
            OperationPlanner(overlay, resolver).plan(proposal.files)
        else:
            raise RequestError(
                Reason.INVALID_REQUEST, f"The proposal has the wrong input type for file.{proposal.kind}."
            )
        change_set = overlay.build_change_set()
        if job.HasField("selection"):
            if compute_change_set_digest(change_set) != job.selected_from:
                raise RequestError(
                    Reason.FILE_CHANGED,
                    "The action's files changed after the preview. Review the new preview.",
                )
            apply_selection(overlay, change_set, job.selection)
            change_set = overlay.build_change_set()
        over_quota = sum(get_blob_sizes(change_set).values()) > self._settings.backups.quota
        return FilePlan(overlay, resolver, change_set, over_quota)


def _check_kind(proposal: Proposal) -> None:
    """Raises unless every operation matches `proposal.kind`, so that no delete is recorded as an edit."""
    kinds = {operation.WhichOneof("kind") for operation in proposal.files.operations} - {None}
    if proposal.kind != "change" and kinds - {proposal.kind}:
        raise RequestError(
            Reason.INVALID_REQUEST, f'Not every operation is a {proposal.kind}. Use the kind "change".'
        )
