"""Builds the prompt for an agent's turn."""

from collections.abc import Iterator, Sequence

from interlock.errors import truncate_utf8
from interlock.v1.delivery_pb2 import GoalStatus, TranscriptEntry
from interlock_common.workflows.schema import AgentStep, Checkpoint
from interlock_delivery.store.model import DeliveryRecord

_MAX_NOTES_BYTES = 24_000
_MAX_FAILURE_BYTES = 16_000
_MAX_LISTED_ACTIONS = 50


def build_prompt(
    record: DeliveryRecord,
    step: AgentStep | Checkpoint,
    step_prompt: str,
    notes: Sequence[TranscriptEntry],
    action_summaries: Sequence[str],
) -> str:
    """Returns `step_prompt` followed by the task, goals, scope, `notes` and previous failure.

    `action_summaries` has one line for each action of an interrupted turn.
    """
    failure = record.progress.failure if isinstance(step, AgentStep) else ""
    sections = {
        "Task": record.manifest.task,
        "Your step": _format_instructions(record, step),
        "Goals": "\n".join(map(_format_goal, record.goals))
        or "None yet. A checkpoint fails until there is one.",
        "What you may change": "\n".join(_iter_scope_lines(record, step)),
        "Notes from earlier steps": _format_notes(notes),
        "Why the work was sent back": truncate_utf8(failure, _MAX_FAILURE_BYTES),
        "This step was interrupted": _format_resume_instructions(action_summaries)
        if action_summaries or record.progress.attempt.conversation
        else "",
    }
    parts = [f"## {title}\n\n{text.strip()}" for title, text in sections.items() if text]
    return "\n\n".join([step_prompt.strip(), *parts]) + "\n"


def _format_instructions(record: DeliveryRecord, step: AgentStep | Checkpoint) -> str:
    closing_instruction = (
        "End by calling `give_verdict` with your reasons. Without a verdict the work fails."
        if isinstance(step, Checkpoint)
        else "`evaluate_goals` runs the goals. Leave what later steps need to know with `add_note`."
    )
    return (
        f"You are the {step.role} in step {step.id}, attempt {record.step.attempt}. Work through Interlock's "
        f"tools alone. {closing_instruction} Any action still pending or running when you stop is cancelled."
    )


def _format_goal(status: GoalStatus) -> str:
    goal = status.goal
    state = "not evaluated yet"
    if status.HasField("met"):
        state = "met" if status.met else "not met"
    lines = [
        f"- {goal.name} ({state}){f': {goal.description}' if goal.description else ''}",
        f"  Command: {goal.verify_command}",
        goal.verify_pattern and f"  Its output must match: {goal.verify_pattern}",
    ]
    return "\n".join(filter(None, lines))


def _iter_scope_lines(record: DeliveryRecord, step: AgentStep | Checkpoint) -> Iterator[str]:
    if isinstance(step, Checkpoint) or not step.paths:
        yield "Nothing. Any change to a file fails the work."
        return
    protected = [path for status in record.goals for path in (*status.goal.protects, *status.named_files)]
    yield "These are gitignore patterns. They also apply to files that your commands change."
    for rule, patterns in {
        "You may change": step.paths,
        "Neither change nor remove the files that were there before the delivery in": step.keeps,
        "Every change must also be within": record.manifest.scope,
        "Never change": [*dict.fromkeys(protected), ".interlock/"],
    }.items():
        if patterns:
            yield f"- {rule}: {', '.join(f'`{pattern}`' for pattern in patterns)}"


def _format_notes(notes: Sequence[TranscriptEntry]) -> str:
    """Formats the most recent `notes` that fit in the size limit."""
    included: list[str] = []
    remaining_bytes = _MAX_NOTES_BYTES
    for note in reversed(notes):
        quoted = "\n".join(f"> {line}" for line in note.text.splitlines())
        text = f"From {note.author} in step {note.step}, attempt {note.attempt}:\n{quoted}"
        if (remaining_bytes := remaining_bytes - len(text.encode())) < 0 and included:
            return "\n\n".join(
                [f"({len(notes) - len(included)} earlier notes are omitted.)", *reversed(included)]
            )
        included.append(text)
    return "\n\n".join(reversed(included))


def _format_resume_instructions(action_summaries: Sequence[str]) -> str:
    if not action_summaries:
        return "Continue the step. You have not changed anything yet."
    omitted_count = len(action_summaries) - _MAX_LISTED_ACTIONS
    omission_lines = [f"- ({omitted_count} earlier ones)"] if omitted_count > 0 else []
    introduction = "Continue the step. You already proposed these actions, oldest first. Don't repeat them:"
    return "\n".join(
        [introduction, *omission_lines, *(f"- {line}" for line in action_summaries[-_MAX_LISTED_ACTIONS:])]
    )
