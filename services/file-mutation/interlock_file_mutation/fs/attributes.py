"""Reads and restores owners, modes and extended attributes."""

import errno
import os
import stat
import sys

from interlock.v1.change_set_pb2 import Attributes
from interlock_common.workspace import paths

_EFFECTIVE_UID = os.geteuid()
_GROUP_IDS = {os.getegid(), *os.getgroups()}


def read_attributes(status: os.stat_result, descriptor: int | None = None) -> Attributes:
    """Returns the owner and group in `status`, with the extended attributes of `descriptor` if given."""
    extended = {} if descriptor is None else _read_extended_attributes(descriptor)
    return Attributes(uid=status.st_uid, gid=status.st_gid, extended=extended)


def can_set_owner(attributes: Attributes) -> bool:
    """Returns whether this process can give a file the owner and group in `attributes`."""
    return _EFFECTIVE_UID == 0 or (attributes.uid == _EFFECTIVE_UID and attributes.gid in _GROUP_IDS)


def get_inherited_attributes(parent_attributes: Attributes | None) -> Attributes | None:
    """Returns the attributes for a new path.

    Under root it takes its parent's owner, who could otherwise not modify it.
    """
    return (
        Attributes(uid=parent_attributes.uid, gid=parent_attributes.gid)
        if parent_attributes and _EFFECTIVE_UID == 0
        else None
    )


def restore_attributes(descriptor: int, mode: int, attributes: Attributes | None) -> None:
    """Sets `attributes`, then `mode`, on `descriptor`.

    The owner is set first, because that clears the set-id bits and capabilities.
    """
    status = os.fstat(descriptor)
    if attributes:
        if (status.st_uid, status.st_gid) != (attributes.uid, attributes.gid) and can_set_owner(attributes):
            os.fchown(descriptor, attributes.uid, attributes.gid)
        if sys.platform == "linux" and attributes.extended:
            current_values = _read_extended_attributes(descriptor)
            for name, value in attributes.extended.items():
                if current_values.get(name) != value:
                    os.setxattr(descriptor, paths.to_bytes(name), value)
    # Only the owner may call fchmod, even with the same mode.
    if stat.S_IMODE(os.fstat(descriptor).st_mode) != mode:
        os.fchmod(descriptor, mode)


def _read_extended_attributes(descriptor: int) -> dict[str, bytes]:
    if sys.platform != "linux":
        return {}
    try:
        return {paths.from_system(name): os.getxattr(descriptor, name) for name in os.listxattr(descriptor)}
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return {}
