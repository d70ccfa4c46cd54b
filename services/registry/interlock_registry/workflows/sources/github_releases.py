"""A source that is a repository's GitHub Releases, with assets named NAME-VERSION.tar."""

import re
from collections import defaultdict

from pydantic import BaseModel, TypeAdapter, ValidationError

from interlock.errors import Reason, RequestError
from interlock_common.config.settings import Source
from interlock_common.workflows.archive import MAX_ARCHIVE_BYTES
from interlock_common.workflows.versions import Selector, format_archive_name, parse_archive_version
from interlock_registry.workflows.sources.base import PackageCandidate, require_single_digest
from interlock_registry.workflows.sources.github import GitHubClient, GitHubSession

_MAX_PAGES = 30
_MAX_PAGE_BYTES = 32 * 2**20


class _Asset(BaseModel):
    """The fields used from a release asset in GitHub's API."""

    name: str
    url: str
    state: str
    digest: str | None = None


class _Release(BaseModel):
    """The fields used from a release in GitHub's API."""

    draft: bool
    prerelease: bool
    assets: list[_Asset]


_PAGE_ADAPTER = TypeAdapter(list[_Release])


class GitHubReleasesSource:
    """Finds and downloads packages among one repository's release assets."""

    def __init__(self, source: Source) -> None:
        self._github = GitHubClient(source)
        self._first_page = f"{source.api}/repos/{source.github}/releases?per_page=100"

    async def fetch_candidate(self, selector: Selector) -> PackageCandidate:
        """Downloads the asset that matches `selector`. Raises NOT_FOUND if there is none."""
        async with self._github.open_session() as session:
            assets, released = await self._list_assets(session, selector.name)
            if not (version := selector.choose_version(assets if selector.version else released)):
                file = format_archive_name(selector.name, selector.version or "VERSION")
                qualifier = "" if selector.version else ", prereleases aside"
                raise RequestError(Reason.NOT_FOUND, f"No release has an asset {file}{qualifier}.")
            asset = assets[version][0]
            sha256 = require_single_digest(
                {_get_sha256(candidate) for candidate in assets[version]}, asset.name
            )
            archive, _ = await session.get(asset.url, "application/octet-stream", MAX_ARCHIVE_BYTES)
        return PackageCandidate(selector.name, version, sha256, archive)

    async def _list_assets(
        self, session: GitHubSession, name: str
    ) -> tuple[dict[str, list[_Asset]], set[str]]:
        """Returns the assets of `name` by version, and the versions that are in a full release.

        Reads every page, since releases are not sorted by version and any may contain a conflicting asset.
        """
        assets, released, url = defaultdict[str, list[_Asset]](list), set(), self._first_page
        for _ in range(_MAX_PAGES):
            body, url = await session.get(url, "application/vnd.github+json", _MAX_PAGE_BYTES)
            for release in _parse_published_releases(body):
                for asset in release.assets:
                    if asset.state == "uploaded" and (version := parse_archive_version(asset.name, name)):
                        assets[version].append(asset)
                        if not release.prerelease:
                            released.add(version)
            if not url:
                return assets, released
        raise RequestError(
            Reason.LIMIT_EXCEEDED, f"The repository has over {_MAX_PAGES} pages of releases.", limit="pages"
        )


def _parse_published_releases(page: bytes) -> list[_Release]:
    try:
        return [release for release in _PAGE_ADAPTER.validate_json(page) if not release.draft]
    except ValidationError:
        raise RequestError(
            Reason.SOURCE_UNAVAILABLE, "The response is not a list of releases. Check the source's `api`."
        ) from None


def _get_sha256(asset: _Asset) -> str:
    if not (match := re.fullmatch("sha256:([0-9a-f]{64})", (asset.digest or "").lower())):
        raise RequestError(
            Reason.INVALID_PACKAGE, f"GitHub has no SHA-256 to check {asset.name} against. Upload it again."
        )
    return match[1]
