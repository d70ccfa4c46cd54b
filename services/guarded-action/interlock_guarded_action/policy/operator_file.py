"""The operator's policy in this process: a preset, or a file that is reloaded when it changes."""

from pathlib import Path

from interlock.errors import InterlockError
from interlock_guarded_action.policy import loader


class OperatorPolicyFile:
    """The last valid content of the operator's policy, and the reason why newer content isn't applied."""

    def __init__(self, setting: str | None, home: Path) -> None:
        self._setting, self._home = setting, home
        self.path = loader.resolve_policy_path(setting, home)
        self.content = self._last_read_content = loader.read_policy(self.path)
        self.policy = loader.load_policy(self.path, self.content)
        self.problem = ""  # Why the file's current content is not applied.

    @property
    def is_configured(self) -> bool:
        """Whether the operator chose this policy. False for the default preset."""
        return self._setting is not None or not loader.is_preset(self.path)

    def list_paths(self) -> list[Path]:
        """Returns the paths through which the file can be changed: its own, and a symlink's target."""
        if loader.is_preset(self.path):
            return []
        return sorted({self.path.parent.resolve() / self.path.name, self.path.resolve()})

    def reload_policy(self, *, in_workspace: bool) -> bool:
        """Loads content that two consecutive calls have read.

        Returns whether `policy` or `problem` changed.
        """
        if not self.is_configured:
            self.path = loader.resolve_policy_path(None, self._home)
        if loader.is_preset(self.path):
            return False
        policy, problem = self.policy, ""
        try:
            content = loader.read_policy(self.path)
            previous_content, self._last_read_content = self._last_read_content, content
            if content != previous_content:  # A partial write may be valid but lack its deny rules.
                return False
            if content != self.content and in_workspace:
                problem = (
                    "It lies in a workspace, where a command could have changed it. Restart to apply it."
                )
            elif content != self.content:
                policy, self.content = loader.load_policy(self.path, content), content
        except InterlockError as error:
            problem = error.message
        changed = (policy, problem) != (self.policy, self.problem)
        self.policy, self.problem = policy, problem
        return changed
