"""Validates the settings, certificate and policy that a server loads at start-up, without starting one."""

from pathlib import Path

from interlock_guarded_action.policy.loader import load_policy, resolve_policy_path
from interlock_host.admin.config_loader import load_settings
from interlock_host.admin.tls import load_certificate


def check_settings(home: Path, settings_file: Path | None = None) -> None:
    """Raises the error that a server would raise at start-up.

    `settings_file` overrides the file in `home`.
    """
    settings = load_settings(home, file=settings_file)
    load_certificate(settings)
    load_policy(resolve_policy_path(settings.policy, home))
