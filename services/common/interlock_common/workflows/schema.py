"""The schema of workflow.toml, with its cross-field validation."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Discriminator, Field, model_validator

from interlock.errors import format_truncated_list
from interlock.v1 import delivery_pb2
from interlock_common.config.toml import validate_document
from interlock_common.config.types import Duration, Section
from interlock_common.workflows.types import (
    Capability,
    Command,
    Identifier,
    Line,
    LongText,
    PathPatterns,
    PromptPath,
    Question,
    Regex,
)
from interlock_common.workflows.versions import validate_version, validate_workflow_name

MAX_ATTEMPTS = 5

Timeout = Annotated[Duration, Field(le=timedelta(days=7))]


class Role(Section):
    """A `[roles.NAME]` table. `needs` lists the capabilities that its provider must have."""

    description: LongText = ""
    needs: list[Capability] = Field(default_factory=list)


class Goal(Section):
    """A command that must succeed, with output that matches `verify_pattern`, for the work to pass."""

    name: Identifier
    description: LongText = ""
    verify_command: Command
    verify_pattern: Regex = ""
    protects: PathPatterns = Field(default_factory=list)


class AgentStep(Section):
    """A step in which the agent bound to `role` works on the task."""

    kind: Literal["agent"]
    id: Identifier
    role: str
    prompt: PromptPath
    """A file in the package."""
    paths: PathPatterns
    """What it may change, as gitignore patterns."""
    keeps: PathPatterns = Field(default_factory=list)
    """Where it may neither change nor remove the files that were there before the delivery."""
    timeout: Timeout = timedelta(minutes=30)


class ActionStep(Section):
    """A step that runs a fixed `command`."""

    kind: Literal["action"]
    id: Identifier
    command: Command
    timeout: Timeout | None = None


class Checkpoint(Section):
    """A step that checks the goals and the scope, and then optionally asks a verifier agent."""

    kind: Literal["checkpoint"]
    id: Identifier
    retry: str
    """The earlier agent step that a failure goes back to."""
    attempts: Annotated[int, Field(ge=1, le=MAX_ATTEMPTS, strict=True)] = MAX_ATTEMPTS
    role: str | None = None
    """Who verifies, with `prompt`. Not a role whose work it checks."""
    prompt: PromptPath | None = None
    timeout: Timeout = timedelta(minutes=30)


class PersonStep(Section):
    """A step that waits for a reviewer to answer `question`."""

    kind: Literal["person"]
    id: Identifier
    question: Question
    retry: str | None = None
    """The earlier agent step that the person can send the work back to."""


Step = AgentStep | ActionStep | Checkpoint | PersonStep
_KIND_DISCRIMINATOR = Discriminator(
    "kind",
    custom_error_type="kind",
    custom_error_message='its kind must be "agent", "action", "checkpoint" or "person"',
)


class Workflow(Section):
    """A parsed workflow.toml."""

    name: Annotated[str, AfterValidator(validate_workflow_name)]
    version: Annotated[str, AfterValidator(validate_version)]
    description: Line = ""
    roles: dict[Identifier, Role] = Field(default_factory=dict, max_length=20)
    goals: list[Goal] = Field(default_factory=list, max_length=50)
    steps: list[Annotated[Step, _KIND_DISCRIMINATOR]] = Field(min_length=1, max_length=50)

    @property
    def prompts(self) -> dict[str, str]:
        """Maps each prompt's path to a key that names it, for error messages."""
        return {
            step.prompt: f"steps.{number}.prompt"
            for number, step in enumerate(self.steps, 1)
            if isinstance(step, AgentStep | Checkpoint) and step.prompt
        }

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        problems = [
            *_iter_duplicate_errors("goals", "name", [goal.name for goal in self.goals]),
            *_iter_duplicate_errors("steps", "id", [step.id for step in self.steps]),
        ]
        for index, step in enumerate(self.steps):
            earlier_steps = [other for other in self.steps[:index] if isinstance(other, AgentStep)]
            problems += [
                f"steps.{index + 1}.{problem}"
                for problem in _iter_step_errors(step, earlier_steps, [*self.roles])
            ]
        if problems:
            raise ValueError("; ".join(problems))
        return self


def check_goal(goal: delivery_pb2.Goal) -> None:
    """Raises INVALID_REQUEST if `goal` would be invalid in a workflow.toml."""
    fields = {name: getattr(goal, name) for name in Goal.model_fields}
    validate_document(Goal, fields | {"protects": list(goal.protects)}, "The goal")


def _iter_duplicate_errors(table: str, key: str, values: Sequence[str]) -> Iterator[str]:
    for index, value in enumerate(values):
        if (first := values.index(value)) < index:
            yield f"{table}.{index + 1}.{key}: {table}.{first + 1} is already called {value!r}"


def _iter_step_errors(step: Step, earlier_steps: Sequence[AgentStep], roles: Sequence[str]) -> Iterator[str]:
    if isinstance(step, AgentStep | Checkpoint) and step.role is not None and step.role not in roles:
        yield f"role: {step.role!r} is not in [roles], which has {format_truncated_list(roles) or 'none'}"
    ids = [other.id for other in earlier_steps]
    if isinstance(step, Checkpoint | PersonStep) and step.retry is not None and step.retry not in ids:
        step_ids = format_truncated_list(ids) or "none"
        yield f"retry: {step.retry!r} is not an earlier agent step, of which there are {step_ids}"
    elif isinstance(step, Checkpoint):
        if (step.role is None) != (step.prompt is None):
            yield f"{'prompt' if step.role else 'role'}: a verifier needs both a role and a prompt"
        # A verifier checks the steps that a retry would repeat, and the files of all earlier steps.
        start = ids.index(step.retry)
        verified_steps = [other for index, other in enumerate(earlier_steps) if index >= start or other.paths]
        if own_step_ids := [other.id for other in verified_steps if other.role == step.role]:
            step_ids = format_truncated_list(own_step_ids)
            yield f"role: {step.role!r} would verify its own work in {step_ids}. Use another role"
