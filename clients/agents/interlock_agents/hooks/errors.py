"""The exception that blocks a tool call."""


class ToolBlockedError(Exception):
    """Blocks a tool call. `message` gives the model its next step.

    `reason` is a name from errors.proto or an action state. `retry_after`, in seconds, is set for a transient
    error.
    """

    def __init__(self, reason: str, message: str, retry_after: float | None = None) -> None:
        super().__init__(f"Interlock refused this call ({reason}). {message}")
        self.reason, self.message, self.retry_after = reason, message, retry_after
