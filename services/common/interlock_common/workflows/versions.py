"""Workflows' names and versions, and the selectors that choose among them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from semver import Version

from interlock.errors import Reason, RequestError

_MAX_VERSION_LENGTH = 64


def validate_workflow_name(text: str) -> str:
    """Returns `text`. Raises ValueError unless it is a valid workflow name."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,63}", text):
        raise ValueError(f"{text!r} is not a name of up to 64 lower-case letters, digits and inner `-`")
    return text


def is_version(text: str) -> bool:
    """Returns whether `text` is a semantic version without build metadata, which would have no order."""
    match = re.fullmatch(r"[0-9A-Za-z.-]+", text)
    return len(text) <= _MAX_VERSION_LENGTH and bool(match) and Version.is_valid(text)


def validate_version(text: str) -> str:
    """Returns `text`. Raises ValueError unless `is_version` accepts it."""
    if not is_version(text):
        raise ValueError(f"{text!r} is not a version such as 1.2.3 or 1.2.3-rc.1, with no `v` or `+build`")
    return text


def format_archive_name(name: str, version: str) -> str:
    """Returns the file name that sources use for the workflow `name` at `version`."""
    return f"{name}-{version}.tar"


def parse_archive_version(file: str, name: str) -> str | None:
    """Returns the version in the file name `file`, or None if it is not an archive of `name`."""
    version = file.removeprefix(f"{name}-").removesuffix(".tar")
    return version if file == format_archive_name(name, version) and is_version(version) else None


@dataclass(frozen=True)
class Selector:
    """A workflow's name, with an exact version or the latest release."""

    name: str
    version: str | None  # None is the latest.

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parses NAME, NAME@latest or NAME@VERSION. Raises INVALID_REQUEST for anything else."""
        name, at, version = text.strip().partition("@")
        try:
            exact = validate_version(version) if at and version.lower() != "latest" else None
            return cls(validate_workflow_name(name.lower()), exact)
        except ValueError as error:
            raise RequestError(
                Reason.INVALID_REQUEST, f"A selector is NAME, NAME@latest or NAME@VERSION: {error}."
            ) from None

    def __str__(self) -> str:
        return f"{self.name}@{self.version or 'latest'}"

    def choose_version(self, versions: Iterable[str]) -> str | None:
        """Returns the match among `versions`, or None. The latest version is never a prerelease."""
        if self.version:
            return self.version if self.version in versions else None
        released = (version for version in versions if not Version.parse(version).prerelease)
        return max(released, key=Version.parse, default=None)
