"""Formats deliveries, steps, goals and transcript entries, the same way in every command."""

from collections.abc import Iterable

from interlock.v1 import delivery_pb2 as pb
from interlock.v1.workflow_pb2 import WorkflowPackage
from interlock_cli.render import labels
from interlock_cli.render.terminal import Span, Style, out, split_lines

_STATE_STYLES: dict[str, Style] = {
    "running": "cyan",
    "waiting": "yellow",
    "succeeded": "green",
    "passed": "green",
    "abandoned": "dim",
}


def format_state(delivery: pb.Delivery) -> tuple[str, Style]:
    """Returns the label and style for the state of `delivery`."""
    label = labels.format_enum_name(pb.DeliveryState.Name(delivery.state), "DELIVERY_STATE_")
    return label, _STATE_STYLES.get(label, "red")


def format_step_state(step: pb.StepProgress) -> tuple[str, Style]:
    """Returns the label and style for the state of `step`."""
    label = labels.format_enum_name(pb.StepState.Name(step.state), "STEP_STATE_")
    return (label, _STATE_STYLES.get(label, "red")) if step.state else ("not begun", "dim")


def format_step_remarks(step: pb.StepProgress) -> Span:
    """Returns the attempt number of `step`, if it was retried, and the tier that failed, if any."""
    tier = labels.format_enum_name(pb.Tier.Name(step.failed_tier), "TIER_")
    remarks = (
        f"attempt {step.attempt}" if step.attempt > 1 else "",
        f"the {tier} tier failed" if step.failed_tier and step.state == pb.STEP_STATE_FAILED else "",
    )
    return ", ".join(filter(None, remarks)), "dim"


def format_package(package: WorkflowPackage) -> str:
    """Returns `NAME@VERSION` for `package`."""
    return f"{package.name}@{package.version}"


def format_position(delivery: pb.Delivery) -> str:
    """Returns the current step of `delivery`, such as "verify (3/4), attempt 2", or "" if there is none."""
    for number, step in enumerate(delivery.steps, 1):
        if step.id == delivery.step:
            attempt_suffix = f", attempt {step.attempt}" if step.attempt > 1 else ""
            return f"{step.id} ({number}/{len(delivery.steps)}){attempt_suffix}"
    return ""


def format_goal_count(delivery: pb.Delivery) -> str:
    """Returns text such as "1/2 goals met", or "" if `delivery` has no goals."""
    return f"{delivery.goals_met}/{delivery.goal_count} goals met" if delivery.goal_count else ""


def format_remarks(delivery: pb.Delivery) -> Span:
    """Returns the reason of `delivery` and the id of the action that undid it, where set."""
    undone = delivery.undone_by and f"undone by {labels.shorten_id(delivery.undone_by)}"
    return ", ".join(filter(None, [delivery.reason, undone])), "yellow"


def format_summary(delivery: pb.Delivery) -> list[Span]:
    """Returns the spans of a one-line summary of `delivery`."""
    return [
        (labels.shorten_id(delivery.id), "bold"),
        format_state(delivery),
        f"delivery of {format_package(delivery.package)}",
        format_position(delivery),
        format_goal_count(delivery),
        labels.format_title(delivery),
        format_remarks(delivery),
    ]


def print_indented(text: str, indent: str = "  ") -> None:
    """Prints `text` with `indent`, so that none of its lines can be mistaken for the CLI's own output."""
    for line in split_lines(text.replace("\r\n", "\n").encode()):
        out.write_line(indent if line else "", line, tabs=True)


def print_guidance(delivery: pb.Delivery) -> None:
    """Prints the guidance of `delivery`, unless the delivery is WAITING."""
    if delivery.state != pb.DELIVERY_STATE_WAITING:  # The question and the hint supersede the guidance.
        print_indented(delivery.guidance)


def print_goals(goals: Iterable[pb.GoalStatus], indent: str = "") -> None:
    """Prints each of `goals` with its latest result, command, pattern and protected paths."""
    for status in goals:
        goal = status.goal
        result: Span = ("met", "green") if status.met else ("not met", "red")
        result = result if status.HasField("met") else ("not evaluated", "dim")
        setter: Span = (status.set_by and f"set by {status.set_by}", "dim")
        out.write_line(indent, *labels.join_spans((goal.name, "bold"), result, setter))
        protected = ", ".join([*goal.protects, *status.named_files])
        for text in (
            goal.description,
            f"$ {goal.verify_command}",
            goal.verify_pattern and f"must print: {goal.verify_pattern}",
            protected and f"protects: {protected}",
            status.failure,
        ):
            print_indented(text, f"{indent}  ")


def print_transcript_entry(entry: pb.TranscriptEntry, indent: str = "", *, with_id: bool = False) -> None:
    """Prints the heading and text of `entry`. `with_id` adds the delivery's id to the heading."""
    heading = labels.join_spans(
        (labels.format_time(entry.time), "dim"),
        (labels.shorten_id(entry.delivery_id) if with_id else "", "bold"),
        (entry.step and f"{entry.step}.{entry.attempt}", "cyan"),
        (entry.kind, "red" if entry.kind == "failure" else "bold"),
        entry.author,
    )
    out.write_line(indent, *heading)
    print_indented(entry.text, f"{indent}  ")
