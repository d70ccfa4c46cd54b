"""Reads and changes nested dictionaries and lists by key path."""

import copy
from typing import Any

KeyPath = tuple[str | int, ...]
"""Keys and list indices, from the document's root."""


def get_value(data: Any, key_path: KeyPath) -> Any:
    """Returns the value at `key_path` in `data`, or None if it is missing."""
    for key in key_path:
        if not has_key(data, key):
            return None
        data = data[key]
    return data


def has_key(data: Any, key: str | int) -> bool:
    """Returns whether `data` is a list with the index `key`, or a dictionary with `key`."""
    if isinstance(key, int):
        return isinstance(data, list) and key < len(data)
    return isinstance(data, dict) and key in data


def wrap_value(key_path: KeyPath, value: Any) -> Any:
    """Returns `value` nested in a new dictionary or list for each key of `key_path`."""
    for key in reversed(key_path):
        value = [value] if isinstance(key, int) else {key: value}
    return value


def set_value(data: Any, key_path: KeyPath, value: Any) -> None:
    """Sets `value` at `key_path`, creating missing containers. An index past the end appends."""
    while len(key_path) > 1 and has_key(data, key_path[0]):
        data, key_path = data[key_path[0]], key_path[1:]
    if isinstance(key_path[0], int) and not has_key(data, key_path[0]):
        data.append(wrap_value(key_path[1:], value))
    else:
        data[key_path[0]] = wrap_value(key_path[1:], value)


def delete_value(data: Any, key_path: KeyPath) -> None:
    """Deletes the value at `key_path`, which must exist."""
    del get_value(data, key_path[:-1])[key_path[-1]]


def copy_with_value(data: Any, key_path: KeyPath, value: Any) -> Any:
    """Returns a deep copy of `data` with `value` at `key_path`, or without that key if `value` is None."""
    data = copy.deepcopy(data)
    if value is None:
        delete_value(data, key_path)
    else:
        set_value(data, key_path, value)
    return data
