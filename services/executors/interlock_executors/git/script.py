"""The planned form of a git operation: its commands and the data for its preview."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from interlock.v1.action_pb2 import Flag
from interlock_executors.git.temporary_index import TreeChange


@dataclass
class GitScript:
    """The git commands of one operation, with their inputs, pins and expected effects."""

    commands: list[list[str]]  # Arguments of git, run in order in the worktree root.
    success_summary: str = ""  # Visible to monitors, so it contains no file content.
    inputs: dict[str, bytes] = field(default_factory=dict)  # Files that the commands read, by path.
    pins: dict[str, str] = field(default_factory=dict)
    paragraphs: list[str] = field(default_factory=list)  # Visible to agents, so no file content.
    notes: list[str] = field(default_factory=list)
    flags: list[Flag.ValueType] = field(default_factory=list)
    kinds: Sequence[str] = ()  # Overrides the proposal's kind for policy evaluation.
    preview_changes: Sequence[TreeChange] = ()
    touched_names: Sequence[str] | None = None  # Defaults to the names in `preview_changes`.
    read_only: bool = False
    precomputed_output: bytes | None = None  # Set if planning already ran the command.
    expected_tree: str = ""  # The tree of HEAD after the commit.
    conflict_guidance: str = ""  # Set if the operation can leave conflicts.
    remote: "PushTarget | None" = None


@dataclass(frozen=True)
class PushTarget:
    """The remote and branch of a push."""

    name: str
    branch: str  # The branch that the push sets or deletes.
    secrets: Sequence[str] = field(repr=False)  # Credentials in its URLs, redacted from output.
    git_directories: Sequence[Path]  # Set if the remote is on this machine.
