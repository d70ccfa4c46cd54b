"""Loads settings from the command line, the environment and `settings.toml`, in that order of precedence."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from interlock.errors import Reason, RequestError
from interlock.home import SETTINGS_FILE
from interlock_common.config.settings import Settings
from interlock_common.config.toml import read_toml, validate_document
from interlock_host.admin.tls import check_addresses


class _EnvironmentSettings(Settings, BaseSettings):
    """Maps INTERLOCK_* environment variables to settings."""

    model_config = SettingsConfigDict(
        env_prefix="INTERLOCK_", env_nested_delimiter="__", env_ignore_empty=True
    )


def load_settings(
    home: Path, options: Mapping[str, Any] | None = None, *, file: Path | None = None
) -> Settings:
    """Returns the merged settings. `options` are the command line's, and `file` replaces the home's file.

    Raises INVALID_REQUEST with each invalid key.
    """
    path = file or home / SETTINGS_FILE
    # A dangling symlink is an unreadable file, and must not select the defaults.
    file_values = read_toml(path) if file or os.path.lexists(path) else {}
    validate_document(Settings, file_values, path.name)
    if not file_values.get("policy", "review").isalpha():  # A bare word names a preset.
        # Not relative to the working directory, which is often a workspace that agents write.
        file_values["policy"] = str(path.absolute().parent / os.path.expanduser(file_values["policy"]))
    try:
        environment = EnvSettingsSource(_EnvironmentSettings)()
    except SettingsError as error:
        raise RequestError(
            Reason.INVALID_REQUEST, f"The environment: {error}. Write lists as JSON."
        ) from None
    validate_document(Settings, environment, "The environment")
    option_values = {name: value for name, value in (options or {}).items() if value is not None}
    settings = validate_document(
        Settings, _merge_sections(file_values, environment) | option_values, "The command line"
    )
    check_addresses(settings)  # After merging, since an address and [tls] can have different sources.
    return settings


def _merge_sections(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    sections = {
        name: base.get(name, {}) | value for name, value in overrides.items() if isinstance(value, dict)
    }
    return base | overrides | sections
