"""Connects an agent, or disconnects it. Planning only reads, and `apply` alone writes."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from interlock.errors import InterlockError
from interlock.home import SERVER_FILE
from interlock_agents.setup.agents import AGENTS, Target
from interlock_agents.setup.config_editor.file import ConfigFile
from interlock_agents.setup.entries import has_entries, open_file, remove_entries, write_entries
from interlock_agents.setup.install_state import (
    InstallState,
    hash_content,
    list_recorded_targets,
    read_install_state,
    write_install_state,
)
from interlock_common.auth.agent_tokens import ensure_agent_token, get_agent_token_path
from interlock_common.auth.tokens import TokenAuthority


@dataclass(frozen=True)
class ConnectionPlan:
    """A planned change of one configuration file and its install state."""

    home: Path
    target: Target
    file: ConfigFile
    after: bytes | None  # None for no file.
    state: InstallState

    @property
    def changes_file(self) -> bool:
        """Whether `apply` will write or delete the file."""
        return self.after != self.file.stored_content

    def apply(self, tokens: TokenAuthority | None = None) -> None:
        """Saves the file and its install state, and issues or deletes the agent's token."""
        agent = self.target.agent
        if self.target in self.state.targets:
            # First: a hook without a token blocks every call.
            ensure_agent_token(self.home, agent, force_new=True, tokens=tokens)
        if self.changes_file:
            self.file.save(self.after)
        write_install_state(self.home, self.file.path, self.state)
        if not any(target.agent == agent for target in list_connections(self.home)):
            get_agent_token_path(self.home, agent).unlink(missing_ok=True)


def plan_connect(home: Path, target: Target, wait: int | None = None) -> ConnectionPlan:
    """Plans adding or updating the entries of `target`. If `wait` is None, the configured value stays."""
    file = open_file(target)
    state = _load_state_without_target(home, target, file)
    if not (state.written or state.targets or has_entries(target, file)):
        state.original, state.written = file.stored_content, hash_content(file.stored_content)
    write_entries(target, file, home, wait)
    state.targets.append(target)
    return _build_plan(home, target, file, file.content, state)


def plan_remove(home: Path, target: Target) -> ConnectionPlan:
    """Plans removing the entries of `target`.

    Restores the original bytes if nothing else changed the file.
    """
    file = open_file(target)
    state = _load_state_without_target(home, target, file)
    if not has_entries(target, file):
        return _build_plan(home, target, file, file.stored_content, state)
    remove_entries(target, file)
    is_restorable = state.written and not state.targets
    return _build_plan(home, target, file, state.original if is_restorable else file.content, state)


def list_connections(home: Path) -> list[Target]:
    """Returns the targets that `connect` recorded, and those configured manually for the user or this
    directory.
    """
    targets = {(target.paths[0], target.mcp): target for target in list_recorded_targets(home)}
    for agent in AGENTS:
        for mcp, project in ((False, False), (False, True), (True, False), (True, True)):
            target = Target.from_environment(agent, mcp=mcp, project=project)
            if (target.paths[0], mcp) not in targets and _is_configured(target):
                targets[target.paths[0], mcp] = target
    return sorted(targets.values(), key=lambda target: (target.agent, target.project, target.mcp))


def list_next_steps(home: Path, target: Target) -> list[str]:
    """Returns the instructions to print after connecting `target`."""
    agent = AGENTS[target.agent]
    steps = [f"Restart {agent.title}, if it is running."]
    if not (home / SERVER_FILE).exists():
        steps.insert(0, f"Start `interlock serve DIR`. Until then Interlock refuses {agent.title}'s calls.")
    if target.project:
        steps.append(agent.project_step)
    if target.mcp:
        hooks = Target(target.agent, False, target.project, target.moved)
        steps.append(f"MCP leaves {agent.title}'s own tools unguarded. `{hooks.command}` guards those.")
    elif target.agent == "codex":
        steps.append(
            "In Codex, type /hooks and trust Interlock's hooks. Until then it skips them, unguarded."
        )
    return [*steps, "Check it all with `interlock doctor`."]


def _is_configured(target: Target) -> bool:
    with suppress(InterlockError):  # Ignore an invalid file that Interlock never wrote.
        return has_entries(target, open_file(target))
    return False


def _load_state_without_target(home: Path, target: Target, file: ConfigFile) -> InstallState:
    """Loads the state of `file` without `target`. Drops `original` if another program changed the file."""
    state = read_install_state(home, file.path)
    other_targets = [other for other in state.targets if other.mcp != target.mcp]
    if state.written != hash_content(file.stored_content):
        return InstallState(targets=other_targets)
    return state.model_copy(update={"targets": other_targets})


def _build_plan(
    home: Path, target: Target, file: ConfigFile, after: bytes | None, state: InstallState
) -> ConnectionPlan:
    if after != file.stored_content:
        file.check_writable()
    if state.written:
        state.written = hash_content(after)
    return ConnectionPlan(home, target, file, after, state)
