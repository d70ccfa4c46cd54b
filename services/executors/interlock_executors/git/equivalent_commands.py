"""The command lines equivalent to a git operation, so that a policy rule for a command applies to both.

A rule may use any spelling of an option, so each line has all of them, as in `git branch -d --delete NAME`.
"""

from collections.abc import Iterator

from interlock.v1.command_pb2 import ParsedCommand
from interlock.v1.git_pb2 import Git
from interlock_executors.git.script import GitScript, PushTarget


def list_equivalent_commands(request: Git, script: GitScript) -> list[ParsedCommand]:
    """Returns the equivalents of `request`. None is `plain`, so a rule that allows a command covers none."""
    lines = _list_push_lines(request.push, script.remote) if script.remote else _list_lines(request, script)
    return [ParsedCommand(words=["git", *filter(None, line)], read_only=script.read_only) for line in lines]


def _list_lines(request: Git, script: GitScript) -> Iterator[list[str]]:
    """Yields the arguments of each command line. An empty string stands for an omitted argument."""
    name = request.WhichOneof("operation") or ""
    subcommand, _, action = name.partition("_")
    match operation := getattr(request, name):
        case Git.Status():
            yield ["status"]
        case Git.Diff(staged=staged, base=base, target=target, paths=paths):
            yield ["diff", *_select_options(staged, "--staged --cached"), base, target, *paths]
        case Git.Commit(message=message, paths=paths):
            if paths:
                yield ["add", *paths]
            yield ["commit", *_select_options(operation.all, "-a --all"), *_format_message(message), *paths]
        case Git.BranchList():
            yield ["branch", "-l", "--list", "-a", "--all"]
        case Git.BranchCreate(name=branch, start=start):
            yield ["branch", branch, start]
        case Git.BranchDelete(name=branch, force=force):
            yield ["branch", "-d", "--delete", *_select_options(force, "-D -f --force"), branch]
        case Git.Switch(branch=branch, start=start, create=create, discard=discard):
            shared = [*_select_options(discard, "-f --force"), *_select_options(not branch, "-d --detach")]
            options = [
                *_select_options(discard, "--discard-changes"),
                *_select_options(create, "-c --create"),
            ]
            yield ["switch", *shared, *options, branch, start]
            yield ["checkout", *shared, *_select_options(create, "-b"), branch, start]
        case Git.StashList():
            yield ["stash", "list"]
        case Git.StashPush(message=message, paths=paths, include_untracked=include_untracked):
            options = _select_options(include_untracked, "-u --include-untracked")
            yield ["stash", "push", *options, *_format_message(message), *paths]
            yield ["stash", "save", *options, message]
        case Git.StashPop(index=index) | Git.StashApply(index=index) | Git.StashDrop(index=index):
            yield ["stash", action, f"stash@{{{index}}}"]
        case Git.Revert(revision=revision, mainline=mainline):
            yield [
                "revert",
                *_select_options(bool(mainline), f"-m{mainline} --mainline={mainline}"),
                revision,
            ]
        case Git.Merge(revision=revision, message=message):
            options = _select_options(operation.no_fast_forward, "--no-ff")
            options += _select_options(operation.fast_forward_only, "--ff-only")
            yield ["merge", *options, revision, *_format_message(message)]
        case Git.MergeContinue(message=message) | Git.RevertContinue(message=message):
            if any(command[0] == "add" for command in script.commands):
                yield ["add", "-u", "--update"]
            yield [subcommand, "--continue"]
            yield ["commit", *_format_message(message)]
        case Git.MergeAbort() | Git.RevertAbort():
            yield [subcommand, "--abort"]
        case _:
            raise NotImplementedError(f"The git operation {name} has no equivalent command line.")


def _list_push_lines(push: Git.Push, remote: PushTarget) -> Iterator[list[str]]:
    options = [
        *_select_options(push.force, "-f --force --force-with-lease"),
        *_select_options(push.set_upstream, "-u --set-upstream"),
    ]
    yield ["push", *options, *_select_options(push.delete, "-d --delete"), remote.name, remote.branch]
    refspec = f"{'' if push.delete else push.source or 'HEAD'}:{remote.branch}"
    yield ["push", *options, remote.name, refspec]
    if push.force:
        yield ["push", remote.name, f"+{remote.branch}"]


def _select_options(enabled: bool, spellings: str) -> list[str]:
    return spellings.split() if enabled else []


def _format_message(message: str) -> list[str]:
    return ["--message", message, "-m", message] if message else []
