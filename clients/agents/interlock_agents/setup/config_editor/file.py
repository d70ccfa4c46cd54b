"""Edits another program's configuration file, and verifies that each edit changes only its own value."""

import codecs
import os
import shutil
import stat
import tempfile
from pathlib import Path
from typing import Any

from interlock.errors import Reason, RequestError
from interlock_agents.setup.config_editor import json, toml
from interlock_agents.setup.config_editor.key_paths import KeyPath, copy_with_value, get_value, has_key
from interlock_common.durable_io import sync_descriptor, sync_directory


class ConfigFile:
    """A JSON or TOML file whose edits stay in memory until `save`. `comments` allows comments in JSON."""

    def __init__(self, path: Path, *, comments: bool = False) -> None:
        self.path = path
        self._comments = comments
        self._is_toml = path.suffix == ".toml"
        self.stored_content = self._read()
        stored = self.stored_content or b""
        self._bom = codecs.BOM_UTF8 if stored.startswith(codecs.BOM_UTF8) else b""
        self._newline = "\r\n" if stored.count(b"\r\n") * 2 > stored.count(b"\n") else "\n"
        try:
            self._text = stored.decode("utf-8-sig")
            self.data = self._parse_text(self._text)
        except UnicodeDecodeError:
            raise self.make_error("is not UTF-8") from None
        except (ValueError, RecursionError) as error:
            raise self.make_error(f"is not valid {'TOML' if self._is_toml else 'JSON'}: {error}") from None
        if not isinstance(self.data, dict):
            raise self.make_error("does not hold a JSON object")

    @property
    def content(self) -> bytes:
        """The edited content, with the original BOM."""
        return self._bom + self._text.encode()

    def set_value(self, key_path: KeyPath, value: Any) -> None:
        """Sets `value` at `key_path`. Merges into an existing table, so that the user's keys stay."""
        current = get_value(self.data, key_path)
        if isinstance(value, dict) and isinstance(current, dict):
            for key, item in value.items():
                self.set_value((*key_path, key), item)
        elif current != value:
            self._check_container_types(key_path)
            self._apply_edit(key_path, value)

    def delete_value(self, key_path: KeyPath) -> None:
        """Deletes the value at `key_path`, and any table or list that this would leave empty."""
        while len(key_path) > 1 and len(get_value(self.data, key_path[:-1])) == 1:
            key_path = key_path[:-1]
        self._apply_edit(key_path, None)

    def check_writable(self) -> None:
        """Raises RequestError unless `save` can replace the file atomically."""
        target = self.path.resolve()
        directory = next(directory for directory in target.parents if directory.exists())
        if not (directory.is_dir() and os.access(directory, os.W_OK)):
            raise self.make_error(f"can't be written in {directory}", Reason.PERMISSION_DENIED)
        if self.stored_content is None:
            return
        status = target.stat()
        if not (status.st_mode & stat.S_IWUSR and os.access(target, os.W_OK)):
            raise self.make_error("is read-only", Reason.PERMISSION_DENIED)
        if status.st_nlink > 1:
            raise self.make_error("has other hard links, which an atomic write would break")

    def save(self, content: bytes | None) -> None:
        """Replaces the file, or with None deletes it. A symlink stays, and its target is written."""
        target = self.path.resolve()
        if content is None and not self.path.is_symlink():
            self._check_unchanged()
            target.unlink()
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        descriptor, temp_path = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
        try:
            with open(descriptor, "wb") as file:
                if self.stored_content is not None:
                    os.fchown(descriptor, target.stat().st_uid, target.stat().st_gid)
                    shutil.copystat(target, temp_path)
                file.write(content or b"")
                file.flush()
                sync_descriptor(descriptor)
            self._check_unchanged()
            os.replace(temp_path, target)
        finally:
            Path(temp_path).unlink(missing_ok=True)
        sync_directory(target.parent)

    def make_error(self, problem: str, reason: Reason.ValueType = Reason.INVALID_REQUEST) -> RequestError:
        """Returns an error whose message is the file's path followed by `problem`."""
        return RequestError(
            reason, f"{self.path} {problem}.", hint="Nothing was changed. Fix the file and try again."
        )

    def _apply_edit(self, key_path: KeyPath, value: Any) -> None:
        expected = copy_with_value(self.data, key_path, value)
        iter_candidates = toml.iter_edit_candidates if self._is_toml else json.iter_edit_candidates
        for text in iter_candidates(self._text, key_path, value, self._newline):
            try:
                if self._parse_text(text) == expected:
                    self._text, self.data = text, expected
                    return
            except ValueError:
                continue
        raise self.make_error(
            f"spells `{_format_key_path(key_path)}` in a way that can't be edited without losing something"
        )

    def _check_container_types(self, key_path: KeyPath) -> None:
        data = self.data
        for depth, key in enumerate(key_path):
            expected_type, noun = (list, "a list") if isinstance(key, int) else (dict, "a table of keys")
            if not isinstance(data, expected_type):
                raise self.make_error(
                    f"has something other than {noun} at `{_format_key_path(key_path[:depth])}`"
                )
            if not has_key(data, key):
                return
            data = get_value(data, (key,))

    def _check_unchanged(self) -> None:
        if self._read() != self.stored_content:
            raise RequestError(
                Reason.FILE_CHANGED, f"{self.path} was saved by another program meanwhile. Try again."
            )

    def _parse_text(self, text: str) -> Any:
        return (
            toml.parse_document(text) if self._is_toml else json.parse_document(text, comments=self._comments)
        )

    def _read(self) -> bytes | None:
        if not os.path.lexists(self.path):
            return None
        if not self.path.is_file():
            raise self.make_error("is neither a file nor a link to one")
        try:
            return self.path.read_bytes()
        except OSError as error:
            raise self.make_error(f"can't be read: {error.strerror}", Reason.PERMISSION_DENIED) from None


def _format_key_path(key_path: KeyPath) -> str:
    return ".".join(map(str, key_path))
