"""The state and metadata of one path."""

import os
import stat
from dataclasses import dataclass, field

from interlock.v1 import change_set_pb2 as pb

ABSENT = pb.PATH_KIND_UNSPECIFIED
FILE = pb.PATH_KIND_FILE
SYMLINK = pb.PATH_KIND_SYMLINK
DIRECTORY = pb.PATH_KIND_DIRECTORY

_UMASK = os.umask(0o077)  # The umask can only be read by setting it.
os.umask(_UMASK)
NEW_FILE_MODE = 0o666 & ~_UMASK
NEW_DIRECTORY_MODE = 0o777 & ~_UMASK


@dataclass(frozen=True, slots=True)
class Node:
    """A file, symlink, directory or absent path, with its attributes and inode."""

    state: pb.PathState = field(default_factory=pb.PathState)
    attributes: pb.Attributes | None = None
    origin: str = ""  # Its path on disk, or empty if it is new.
    links: int = 1
    inode: tuple[int, int] | None = None

    @property
    def kind(self) -> pb.PathKind.ValueType:
        """The type of the path, or `ABSENT`."""
        return self.state.kind


ABSENT_NODE = Node()


def is_owner_restricted(directory: pb.PathState) -> bool:
    """Returns whether the mode of `directory` lacks an owner permission.

    Such a directory must be populated before it gets its mode.
    """
    return directory.mode & stat.S_IRWXU != stat.S_IRWXU
