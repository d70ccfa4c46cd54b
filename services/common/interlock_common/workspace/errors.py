"""The errors for an unknown or omitted workspace, shared by file-mutation and the team router."""

from collections.abc import Iterable

from interlock.errors import Reason, RequestError, format_truncated_list

ADD_WORKSPACE_HINT = "Add it with `interlock workspace add`."


def make_unknown_workspace_error() -> RequestError:
    """Returns the error for a name or path that matches no workspace."""
    return RequestError(
        Reason.UNKNOWN_WORKSPACE,
        f"No workspace has that name or contains that directory. {ADD_WORKSPACE_HINT}",
    )


def make_unnamed_workspace_error(visible: Iterable[str]) -> RequestError:
    """Returns the error for an omitted workspace when `visible` has no name or several."""
    names = format_truncated_list(sorted(visible))
    message = f"Name a workspace: {names}." if names else f"There is no workspace. {ADD_WORKSPACE_HINT}"
    return RequestError(Reason.UNKNOWN_WORKSPACE, message)
