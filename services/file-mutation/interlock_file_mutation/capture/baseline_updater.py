"""Updates a workspace's baseline from a scan, and attributes each difference to the open captures."""

from collections.abc import Callable, Collection, Container

from interlock.v1.workspace_pb2 import Workspace
from interlock_common.config.settings import Capture
from interlock_common.tracer.trace import TracedPath
from interlock_common.workspace import paths
from interlock_file_mutation.blobs.store import BlobStore
from interlock_file_mutation.capture.attribution import Attribution
from interlock_file_mutation.capture.baseline import Baseline
from interlock_file_mutation.capture.directory_cache import DirectoryCache
from interlock_file_mutation.capture.scanner import ScanEntry, SkipMatcher, scan_paths, scan_tree, split_path
from interlock_file_mutation.capture.spools import SpoolStore
from interlock_file_mutation.capture.traced_changes import convert_traced_paths, may_have_changed
from interlock_file_mutation.facts import is_workspace_path
from interlock_file_mutation.fs.tree import Tree
from interlock_file_mutation.git.state import GIT_DIRECTORY, is_git_state

_GIT_COMPONENT = b"/.git/"

ProgressCallback = Callable[[int, int], None]  # Called with the processed and the total path count.


class BaselineUpdater:
    """Scans one workspace and updates its baseline. Methods block and are not thread-safe."""

    def __init__(self, workspace: Workspace, blobs: BlobStore, spools: SpoolStore, settings: Capture) -> None:
        self._spools = spools
        # The end time of each write that was in a pending spool at the previous scan. None before any scan.
        self._pending_end_times: dict[bytes, int] | None = None
        self._workspace = workspace
        self._blobs = blobs
        self._baseline = Baseline(workspace.name, blobs, settings)
        self._skip_matcher = SkipMatcher(settings)
        self._directory_cache = DirectoryCache(workspace.root, watch=settings.watch)
        self.has_scanned_tree = False

    def update_baseline(
        self,
        nested_roots: Container[str],
        selected_paths: Collection[str],
        report_progress: ProgressCallback,
        *,
        is_ending: bool,
    ) -> list[str]:
        """Scans `selected_paths`, or the whole workspace except `nested_roots` if there are none.

        If a capture `is_ending`, returns the paths whose content could not be stored.
        """
        baseline = self._baseline
        unstored_paths: list[str] = []
        if not is_ending:
            for path in baseline.invalidate_damaged(selected_paths) + baseline.invalidate_coverable(
                self._workspace.root
            ):
                self._directory_cache.invalidate_entry(*split_path(path))

        def is_skipped(path: str) -> bool:
            return path in nested_roots or self._skip_matcher.is_skipped(path)

        def is_scanned(path: str) -> bool:
            if not is_workspace_path(path):
                return False
            if is_git_state(path) or path in selected_paths:
                return True
            return not any(map(is_skipped, filter(None, (path, *paths.iter_ancestors(path)))))

        with self._blobs.database.open_snapshot() as tx:
            attribution = Attribution(tx, self._blobs, self._workspace.name, is_scanned)

        with Tree(self._workspace.root) as tree:
            if selected_paths:
                journaled_paths = (path for path in attribution.journaled_changes if not is_git_state(path))
                scan_entries = list(
                    scan_paths(
                        tree, baseline.signatures, {*selected_paths, *journaled_paths}, self._directory_cache
                    )
                )
            else:
                scan_entries = list(scan_tree(tree, baseline.signatures, is_skipped, self._directory_cache))
            includes_git = not selected_paths or any(map(is_git_state, attribution.journaled_changes))
            if includes_git:
                scan_entries += self._scan_git_state(tree, attribution)
            scan_entries += self._find_transient_paths(
                tree, attribution.journaled_changes.keys() - {entry.path for entry in scan_entries}
            )
            self._exclude_traced_writes(attribution, scan_entries)

            processed_count = 0
            for batch in baseline.iter_batches(scan_entries, priority_paths=attribution.journaled_changes):
                if batch or attribution.journaled_changes:
                    unstored_paths += baseline.apply_scan_entries(
                        tree,
                        batch,
                        bool(attribution.captures),
                        attribution.record_changes,
                        is_ending=is_ending,
                    )
                processed_count += len(batch)
                report_progress(processed_count, len(scan_entries))
            if includes_git:
                baseline.git_scanner.commit_scan()
        if not selected_paths:
            self._directory_cache.provenance.commit_scan(has_open_capture=bool(attribution.captures))
            self.has_scanned_tree = True
        return unstored_paths

    def _exclude_traced_writes(self, attribution: Attribution, scan_entries: Collection[ScanEntry]) -> None:
        """Tells `attribution` what tracers wrote to `scan_entries`. Call it after the scan."""
        root, previous_end_times = self._workspace.root, self._pending_end_times
        pending = [traced for trace in self._spools.read_pending_traces().values() for traced in trace.paths]
        pending.sort(key=lambda traced: traced.start_time_ns)
        self._pending_end_times = {traced.path: traced.end_time_ns for traced in pending}
        if not (attribution.captures and scan_entries):
            return
        scanned_paths = {entry.path for entry in scan_entries}
        includes_git = any(map(is_git_state, scanned_paths))
        finished: dict[bytes, TracedPath] = {}
        for traced in filter(may_have_changed, pending):
            if traced.is_after_known and traced.end_time_ns == (previous_end_times or {}).get(traced.path):
                continue  # The baseline includes it.
            path = paths.to_recorded_path(root, traced.path)
            attribution.add_traced_path(path)
            if path in scanned_paths and not traced.is_after_known:
                attribution.open_paths.add(path)
            elif path in scanned_paths or (includes_git and _GIT_COMPONENT in traced.path + b"/"):
                earlier = finished.get(traced.path, traced)
                finished[traced.path] = traced._replace(before=earlier.before)
        for change in convert_traced_paths(root, [*finished.values()], self._blobs.staging_directory).changes:
            if change.path in scanned_paths:
                attribution.journaled_changes[change.path].append(change)
                attribution.add_traced_path(change.path)
        had_git_writes = any(_GIT_COMPONENT in location for location in previous_end_times or ())
        attribution.partly_scanned_paths = {
            path
            for path in attribution.traced_paths.intersection(attribution.journaled_changes)
            if previous_end_times is None
            or (
                had_git_writes
                if is_git_state(path)
                else paths.to_absolute_path(root, path) in previous_end_times
            )
        }

    def _scan_git_state(self, tree: Tree, attribution: Attribution) -> list[ScanEntry]:
        scan_entries = self._baseline.git_scanner.scan_state(tree)
        changed_paths = {entry.path for entry in scan_entries}
        # The repository was created, replaced or removed. A partial undo would corrupt it.
        if GIT_DIRECTORY in changed_paths:
            attribution.foreign_paths = changed_paths - {GIT_DIRECTORY}
        elif tree.git:  # Worktrees share branches, and each moves only the one that it has checked out.
            attribution.foreign_paths = tree.git.checked_out_elsewhere
        return scan_entries

    def _find_transient_paths(self, tree: Tree, unscanned_paths: Collection[str]) -> list[ScanEntry]:
        """Returns removal entries for paths that a file action created and a command then removed.

        Such a path is in neither the baseline nor the tree, so a scan misses it.
        """

        def is_known(path: str) -> bool:
            directory, name = split_path(path)
            return name in self._baseline.signatures.get(directory, ())

        return [
            ScanEntry(path, None)
            for path in unscanned_paths
            if not (is_git_state(path) or is_known(path) or tree.get_status(path))
        ]
