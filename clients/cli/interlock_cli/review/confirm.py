"""The confirmation prompt that follows a preview."""

from argparse import Namespace

from interlock.v1.action_pb2 import Action
from interlock.v1.executor_pb2 import Preview
from interlock_cli.render import labels
from interlock_cli.render.diffs import format_line_counts
from interlock_cli.render.terminal import Span, err, out
from interlock_cli.review.keyboard import has_keyboard, open_keyboard


class Confirmation:
    """Selects the stream for a preview, and whether to prompt for confirmation."""

    def __init__(self, args: Namespace) -> None:
        self.asks = has_keyboard() and not args.yes and not getattr(args, "dry_run", False)
        self.screen = err if args.json or (self.asks and not out.is_terminal) else out

    def confirm_choice(self, question: str, summary: list[Span]) -> bool:
        """Prints `summary` and `question`, and returns whether the user pressed y."""
        self.screen.write_line(*summary)
        with open_keyboard(self.screen) as keys:
            return keys.read_key((f"{question} [y/N] ", "bold")) == "y"


def format_prompt_summary(action: Action, preview: Preview) -> list[Span]:
    """Returns a one-line summary of `action` for a prompt, since a long `preview` scrolls off the screen."""
    undo_warning: Span = ("" if action.undoable or not preview.diffs else "[not undoable]", "red")
    name: Span = (labels.shorten_id(action.id), "bold")
    return labels.join_spans(
        name,
        labels.format_subject(action),
        format_line_counts(preview.diffs),
        labels.format_flags(action),
        undo_warning,
    )
