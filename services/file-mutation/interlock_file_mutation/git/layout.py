"""Classifies the recorded paths of raw files in any repository's git directory."""

import re

_SUBMODULES = r"(?:/modules(?:/(?!(?:refs|logs|objects)(?:/|$))[^/]+)+)?"
_GIT_DIRECTORY = rf"(?s:.*/)?\.git{_SUBMODULES}(?:/worktrees/[^/]+)?"
_DIRECTORY = re.compile(_GIT_DIRECTORY)
_OBJECT = re.compile(rf"({_GIT_DIRECTORY})/objects(?!/info/alternates$)(?:/.*)?")
_INDEX = re.compile(rf"{_GIT_DIRECTORY}/index")
_LOG = re.compile(
    rf"{_GIT_DIRECTORY}/(?:logs(?:/.*)?|ORIG_HEAD|FETCH_HEAD|AUTO_MERGE|COMMIT_EDITMSG|info/refs|gc\.log)"
)
_SAMPLE_HOOK = re.compile(rf"{_GIT_DIRECTORY}/hooks/[^/]+\.sample")


def is_git_directory(path: str) -> bool:
    """Whether `path` may be the git directory of a repository, a submodule or a linked worktree."""
    return bool(_DIRECTORY.fullmatch(path))


def get_object_owner(path: str) -> str | None:
    """Returns the git directory whose object store contains `path`, if any."""
    return match[1] if (match := _OBJECT.fullmatch(path)) else None


def is_object_path(path: str) -> bool:
    """Whether `path` is an object store or a part of one."""
    return get_object_owner(path) is not None


def is_index_path(path: str) -> bool:
    """Whether `path` is an index file."""
    return bool(_INDEX.fullmatch(path))


def is_log_path(path: str) -> bool:
    """Whether `path` only records what git did earlier, as a reflog or ORIG_HEAD does."""
    return bool(_LOG.fullmatch(path))


def is_bookkeeping_path(path: str) -> bool:
    """Whether `path` is an object, a log or a sample hook, which tells a reviewer nothing."""
    return is_object_path(path) or is_log_path(path) or bool(_SAMPLE_HOOK.fullmatch(path))
