"""Resolves a source's name in the settings, and fetches from that source."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from interlock.errors import Reason, RequestError, format_truncated_list
from interlock_common.concurrency import run_in_thread
from interlock_common.config.settings import Source
from interlock_common.workflows.archive import Package
from interlock_common.workflows.versions import Selector
from interlock_registry.workflows.sources.local import read_catalog_candidate

if TYPE_CHECKING:
    from interlock_registry.workflows.sources.github_releases import GitHubReleasesSource


class SourceResolver:
    """The configured sources, with one GitHub client for each remote one."""

    def __init__(self, settings: Mapping[str, Source]) -> None:
        self._settings = settings
        self._releases: dict[str, GitHubReleasesSource] = {}

    def is_remote(self, name: str) -> bool:
        """Returns whether fetching from the source `name` uses the network."""
        return self._get_source(name).github is not None

    async def fetch_package(self, name: str, selector: Selector) -> Package:
        """Returns the verified package for `selector` from the source `name`, with no fallback to another."""
        source = self._get_source(name)
        if source.catalog:
            candidate = await run_in_thread(read_catalog_candidate, Path(source.catalog), selector)
        else:
            # Deferred import, to keep start-up fast.
            from interlock_registry.workflows.sources.github_releases import GitHubReleasesSource

            if name not in self._releases:  # Cached, because it tracks the rate limit.
                self._releases[name] = GitHubReleasesSource(source)
            candidate = await self._releases[name].fetch_candidate(selector)
        return await run_in_thread(candidate.verify)

    def _get_source(self, name: str) -> Source:
        if name not in self._settings:
            known = format_truncated_list(sorted(self._settings)) or "none"
            raise RequestError(
                Reason.NOT_FOUND, f"{name!r} is not a source in the settings, which have {known}."
            )
        return self._settings[name]
