"""Plans a push of one pinned commit to one branch of a configured remote."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from interlock.errors import Reason, RequestError, format_truncated_list
from interlock.v1.action_pb2 import FLAG_FORCE_PUSH, FLAG_IRREVERSIBLE
from interlock.v1.git_pb2 import Git
from interlock_executors.git.repository import RepositoryView
from interlock_executors.git.script import GitScript, PushTarget

# In an HTTP URL, a token is often the user name or part of the query.
_URL_SECRET_PATTERNS = [
    re.compile(part) for part in (r"(?i)https?://([^/]+@)", r"://[^/:]*:([^/]+)@", r"://[^?]*\?(.+)")
]
_PUSH_COMMAND = ("push", "--no-follow-tags", "--recurse-submodules=no")


def plan_push(view: RepositoryView, request: Git.Push) -> GitScript:
    """Plans a push or a remote branch deletion. Forced updates use a lease on the last fetched commit."""
    if request.delete and (request.source or request.set_upstream or not request.branch):
        raise RequestError(
            Reason.INVALID_REQUEST, "A deletion needs `branch`, and has no source or upstream."
        )
    if not (request.branch or view.branch):
        raise RequestError(Reason.REPOSITORY_STATE, "HEAD is detached. Name the branch to push to.")
    name = _select_remote(view, request.remote)
    branch = view.validate_branch_name(request.branch or view.branch)
    ref, tracking = f"refs/heads/{branch}", f"refs/remotes/{name}/{branch}"
    urls = view.temp_index.read_text("remote", "get-url", "--push", "--all", "--", name).split("\n")
    remote_commit, label = view.read_ref(tracking), f"{name}/{branch}"
    remote = PushTarget(
        name, branch, _extract_url_secrets(urls), list(_iter_local_git_directories(view, urls))
    )
    script = GitScript([], flags=[FLAG_IRREVERSIBLE], remote=remote)
    script.pins["remote"] = " ".join(redact_secrets(url, remote.secrets) for url in urls)
    script.pins[label] = remote_commit or "none, as last fetched"
    script.notes.append("A push can't be undone. It uses your git credentials, and never prompts.")

    if request.delete:
        if not remote_commit:
            raise RequestError(Reason.NOT_FOUND, f"{label} is not known here. Fetch first, if it exists.")
        source_commit, local_branch, script.success_summary = "", "", f"Deleted {label}."
        dropped_commits = view.list_commits(remote_commit, "--not", f"--exclude={label}", f"--remotes={name}")
    else:
        source_commit, local_branch = _resolve_source(view, request.source, branch)
        script.success_summary = f"Pushed {source_commit[:12]} to {label}."
        script.pins["pushed"] = source_commit
        dropped_commits = view.list_commits(remote_commit, f"^{source_commit}") if remote_commit else []
        if dropped_commits and not request.force:
            message = f"{label} has commits that the source lacks. Merge them, or push with `force`."
            raise RequestError(Reason.REPOSITORY_STATE, message)
        _add_push_preview(view, script, name, source_commit, remote_commit)
    if dropped_commits:
        script.paragraphs.append(view.format_commits(f"Commits that {label} loses", dropped_commits))

    lease = [f"--force-with-lease={ref}:{remote_commit}"] if request.force or request.delete else []
    script.flags += [FLAG_FORCE_PUSH] if lease else []
    script.commands.append([*_PUSH_COMMAND, *lease, "--", name, f"{source_commit}:{ref}"])
    if request.set_upstream:
        if not local_branch:
            raise RequestError(Reason.INVALID_REQUEST, "Only a local branch can be given an upstream.")
        script.commands.append(["branch", f"--set-upstream-to={tracking}", "--", local_branch])
    return script


def redact_secrets(text: str, secrets: Sequence[str]) -> str:
    """Returns `text` with each of `secrets` replaced by a placeholder."""
    for secret in secrets:
        text = text.replace(secret, "[redacted]@" if secret.endswith("@") else "[redacted]")
    return text


def list_credential_sockets() -> list[Path]:
    """Returns the sockets of the SSH agent and git's credential cache, for the sandbox to expose."""
    home = Path(os.path.expanduser("~"))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache")
    cache_sockets = [cache / "git/credential/socket", home / ".git-credential-cache/socket"]
    return [
        path.resolve()
        for path in (*cache_sockets, Path(os.environ.get("SSH_AUTH_SOCK", "")))
        if path.is_socket()
    ]


def _select_remote(view: RepositoryView, requested: str) -> str:
    remotes = view.temp_index.read_text("remote").splitlines()
    branch = f"branch.{view.branch}"
    configured = map(view.read_config, (f"{branch}.pushRemote", "remote.pushDefault", f"{branch}.remote"))
    for name in (
        [requested] if requested else [*configured, "origin", *(remotes if len(remotes) == 1 else [])]
    ):
        if name in remotes:
            return name
    # The message omits `requested`, which may be a URL with a password.
    hint = f"Name one of {format_truncated_list(remotes)}." if remotes else "Add one with `git remote add`."
    raise RequestError(Reason.NOT_FOUND, f"There is no such remote. {hint}")


def _resolve_source(view: RepositoryView, source: str, branch: str) -> tuple[str, str]:
    """Returns the commit to push and its local branch, which is empty if there is none."""
    local_branch = source or branch
    if "\0" not in local_branch and (tip := view.read_ref(f"refs/heads/{local_branch}")):
        return tip, local_branch
    return view.resolve_commit(source or "HEAD"), view.branch if source in ("", "HEAD") else ""


def _add_push_preview(
    view: RepositoryView, script: GitScript, remote: str, source_commit: str, remote_commit: str
) -> None:
    temp_index = view.temp_index
    commits = view.list_commits(source_commit, "--not", remote_commit or f"--remotes={remote}")
    script.paragraphs.append(view.format_commits("Commits to push", commits))
    before = (
        remote_commit
        or (view.find_commit(f"{commits[-1]}^") if commits else source_commit)
        or temp_index.empty_tree
    )
    script.preview_changes = temp_index.diff_trees(before, source_commit)
    # A secret that one commit adds and the next removes is in no diff, but is still published.
    options = ("--stdin", "--root", "-r", "-c", "-z", "--name-only", "--no-commit-id", "--no-renames")
    committed_names = set(
        temp_index.read_records(
            "diff-tree", *options, stdin="".join(f"{commit_id}\n" for commit_id in commits).encode()
        )
    )
    previewed_names = {change.name for change in script.preview_changes}
    script.touched_names = sorted(committed_names | previewed_names)
    if unpreviewed_names := sorted(committed_names - previewed_names):
        script.notes.append(
            f"The commits contain versions of {view.format_paths(unpreviewed_names)} that no diff shows."
        )


def _extract_url_secrets(urls: Sequence[str]) -> list[str]:
    secrets = {part for url in urls for pattern in _URL_SECRET_PATTERNS for part in pattern.findall(url)}
    return sorted(secrets | set(map(unquote, secrets)), key=lambda secret: (-len(secret), secret))


def _iter_local_git_directories(view: RepositoryView, urls: Sequence[str]) -> Iterator[Path]:
    """Yields the git directories that `urls` name.

    A command can rewrite a remote's URL, so no other kind of directory is made writable.
    """
    for url in urls:
        path = view.repository.worktree / os.path.expanduser(url.removeprefix("file://"))
        for directory in (path / ".git", path, Path(f"{path}.git")):
            if os.path.isfile(directory / "HEAD") and os.path.isdir(directory / "objects"):
                yield directory.resolve()
                break
