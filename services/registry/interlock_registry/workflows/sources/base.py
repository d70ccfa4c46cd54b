"""The unverified package that a source returns, and its verification."""

from dataclasses import dataclass

from interlock.errors import Reason, RequestError
from interlock_common.workflows.archive import Package, hash_archive, unpack_archive
from interlock_common.workflows.versions import format_archive_name


@dataclass(frozen=True)
class PackageCandidate:
    """An archive, with the name, version and digest that its source claims for it."""

    name: str
    version: str
    sha256: str
    archive: bytes

    def verify(self) -> Package:
        """Returns the unpacked package. Raises TAMPERED if its digest, name or version differs."""
        file = format_archive_name(self.name, self.version)
        if hash_archive(self.archive) != self.sha256:
            raise RequestError(
                Reason.TAMPERED, f"{file} doesn't have the digest that its source gives.", sha256=self.sha256
            )
        package = unpack_archive(self.archive)
        name, version = package.workflow.name, package.workflow.version
        if (name, version) != (self.name, self.version):
            raise RequestError(Reason.TAMPERED, f"{file} contains another package: {name}@{version}.")
        return package


def require_single_digest(digests: set[str], file: str) -> str:
    """Returns the only one of `digests` for `file`. Raises AMBIGUOUS_MATCH if there are several."""
    if len(digests) > 1:
        raise RequestError(
            Reason.AMBIGUOUS_MATCH,
            f"The source has {file} with {len(digests)} different digests.",
            hint="Remove all but one from the source, or use another version.",
        )
    return next(iter(digests))
