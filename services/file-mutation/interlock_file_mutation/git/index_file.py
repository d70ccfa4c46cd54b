"""Compares git index files without their cached stat data, which `git status` rewrites."""

import struct

_HEADER = struct.Struct(">4sII")  # The signature, the version and the entry count.
_MODE_OFFSET, _OBJECT_ID_OFFSET = 24, 40
_EXTENDED_FLAG = 0x40  # In the first byte of an entry's flags.
_SHA1_BYTES, _SHA256_BYTES = 20, 32
_NAME_LENGTH_MASK = 0xFFF


def have_same_entries(first: bytes, second: bytes) -> bool:
    """Whether the index files `first` and `second` stage the same entries. An empty file has none."""
    entries = _parse_index(first)
    return entries is not None and entries == _parse_index(second)


def _parse_index(data: bytes) -> list[bytes] | None:
    """Returns the mode, object id, flags and name of each entry in `data`, or None if it is malformed."""
    if not data:
        return []
    for id_bytes in (_SHA1_BYTES, _SHA256_BYTES):
        try:
            return _parse_entries(data, id_bytes)
        except (ValueError, IndexError, struct.error):
            continue
    return None


def _parse_entries(data: bytes, id_bytes: int) -> list[bytes]:
    signature, version, entry_count = _HEADER.unpack_from(data)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError(f"Unknown index signature {signature!r} or version {version}.")
    entries, start, name = [], _HEADER.size, b""
    for _ in range(entry_count):
        flags_start = start + _OBJECT_ID_OFFSET + id_bytes
        name_start = flags_end = flags_start + (4 if data[flags_start] & _EXTENDED_FLAG else 2)
        removed_count = len(name)
        if version == 4:  # A varint gives the number of bytes to remove from the previous name.
            removed_count = data[name_start] & 0x7F
            while data[name_start] & 0x80:
                name_start += 1
                removed_count = (removed_count + 1) << 7 | data[name_start] & 0x7F
            name_start += 1
        name_end = data.index(b"\0", name_start)
        name = name[: len(name) - removed_count] + data[name_start:name_end]
        name_length = int.from_bytes(data[flags_start : flags_start + 2]) & _NAME_LENGTH_MASK
        if not name or name_length != min(len(name), _NAME_LENGTH_MASK):
            raise ValueError(f"The index entry at offset {start} has the wrong name length.")
        mode = data[start + _MODE_OFFSET : start + _MODE_OFFSET + 4]
        entries.append(mode + data[start + _OBJECT_ID_OFFSET : flags_end] + name)
        start = name_end + 1 if version == 4 else start + (name_end - start + 8) // 8 * 8
    return entries
