"""The template files of `interlock workflow init`."""

from interlock_common.workflows.archive import WORKFLOW_FILE

_WORKFLOW_TEMPLATE = """\
name = "{name}"
version = "0.1.0"
description = "Does a task, and has another role check it."

# A worktree's .interlock/roles.toml binds each role to a provider, a version and a model.
[roles.worker]
description = "Does the task."

[roles.reviewer]
description = "Checks the work."

# A checkpoint needs at least one goal. The creator of a delivery and its agents can add more.
# [[goals]]
# name = "tests"
# verify_command = "make test"
# protects = ["Makefile"]

[[steps]]
kind = "agent"
id = "work"
role = "worker"
prompt = "prompts/work.md"
paths = ["*"]       # What it may change, as gitignore patterns.
keeps = ["tests/"]  # Where it may only add files.

[[steps]]
kind = "checkpoint"
id = "check"
retry = "work"
role = "reviewer"
prompt = "prompts/review.md"
"""
_WORK_PROMPT = """\
Do the task below. If there is no goal yet, first use `set_goal` to add a command that fails now and passes
once the task is done. Check your work with `evaluate_goals`, then use `add_note` to say what you changed.
"""
_REVIEW_PROMPT = """\
Another agent has done the task below. Read what changed, and judge whether it does all that the task asks.
Change nothing. End with `give_verdict`, and if the work fails, say exactly what to fix.
"""


def render_template(name: str) -> dict[str, str]:
    """Returns the content of each file of a new package called `name`, by relative path."""
    return {
        WORKFLOW_FILE: _WORKFLOW_TEMPLATE.format(name=name),
        "prompts/work.md": _WORK_PROMPT,
        "prompts/review.md": _REVIEW_PROMPT,
    }
