"""Runs one git operation in the workspace's repository, once it is allowed.

All but a push can be undone with `interlock undo`.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial

from interlock import Client, proposals
from interlock.proposals import GitOperation
from interlock.states import is_final
from interlock.v1.action_pb2 import ACTION_STATE_EXECUTED, Action
from interlock.v1.git_pb2 import Git
from interlock.v1.proposal_pb2 import Proposal
from interlock.v1.workspace_pb2 import Workspace
from interlock_cli.options import parse_count, parse_nonempty, parse_text
from interlock_cli.paths import to_workspace_path
from interlock_cli.render import labels
from interlock_cli.render.action_detail import report_action
from interlock_cli.render.errors import ExitCode, get_exit_code
from interlock_cli.render.output import follow_output
from interlock_cli.render.terminal import err, out
from interlock_cli.submit import configure_proposal_command

_OperationBuilder = Callable[[Namespace], GitOperation]
_AddOperation = Callable[[str, str, _OperationBuilder], ArgumentParser]
_STASH_OPERATIONS = {
    "pop": ("apply a stash and drop it", Git.StashPop),
    "apply": ("apply a stash and keep it", Git.StashApply),
    "drop": ("delete a stash", Git.StashDrop),
}


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock git` to `parser`, and sets its handler."""
    add_parser = parser.add_subparsers(metavar="OPERATION", required=True).add_parser
    add_operation = partial(_add_operation_parser, add_parser)
    add_operation("status", "list the changed files", lambda _: Git.Status())
    _add_diff_parser(add_operation)
    _add_commit_parser(add_operation)
    _add_branch_parsers(_add_operation_group(add_parser("branch", help="list, create or delete branches")))
    _add_switch_parser(add_operation)
    _add_stash_parsers(
        _add_operation_group(add_parser("stash", help="list, push, pop, apply or drop stashes"))
    )
    _add_revert_parser(add_operation)
    _add_merge_parser(add_operation)
    _add_push_parser(add_operation)


def _add_diff_parser(add_operation: _AddOperation) -> None:
    diff = add_operation(
        "diff",
        "print changes; by default, those that are not staged",
        lambda args: Git.Diff(paths=args.paths, staged=args.staged, base=args.base, target=args.target),
    )
    _add_paths_argument(diff, "only these paths")
    _add_flags(diff, staged="compare with what is staged, not with the working files")
    diff.add_argument("--base", metavar="REV", type=parse_nonempty, help="the commit to start from")
    diff.add_argument(
        "--target", metavar="REV", type=parse_nonempty, help="the commit to compare --base with"
    )


def _add_commit_parser(add_operation: _AddOperation) -> None:
    commit = add_operation(
        "commit",
        "commit what is staged, or the given paths",
        lambda args: Git.Commit(message=_join_message(args), paths=args.paths, all=args.all),
    )
    _add_paths_argument(commit, "commit only these, new files included")
    _add_message_option(commit, required=True)
    commit.add_argument("-a", "--all", action="store_true", help="also every change to a tracked file")


def _add_branch_parsers(add_operation: _AddOperation) -> None:
    add_operation("list", "list the branches", lambda _: Git.BranchList())
    create = add_operation(
        "create", "make a branch", lambda args: Git.BranchCreate(name=args.name, start=args.start)
    )
    delete = add_operation(
        "delete", "delete a branch", lambda args: Git.BranchDelete(name=args.name, force=args.force)
    )
    for parser in (create, delete):
        parser.add_argument("name", metavar="NAME", type=parse_nonempty)
    create.add_argument("start", metavar="REV", type=parse_nonempty, nargs="?", help="default: HEAD")
    _add_flags(delete, force="even if it has commits that HEAD lacks")


def _add_switch_parser(add_operation: _AddOperation) -> None:
    switch = add_operation(
        "switch",
        "check out a branch or a commit",
        lambda args: Git.Switch(branch=args.branch, create=args.create, start=args.at, discard=args.discard),
    )
    switch.add_argument("branch", metavar="BRANCH", type=parse_nonempty, nargs="?")
    switch.add_argument("-c", "--create", action="store_true", help="make the branch first")
    switch.add_argument(
        "--at", metavar="REV", type=parse_nonempty, help="where it starts; with no branch, detach there"
    )
    _add_flags(switch, discard="discard uncommitted changes")


def _add_stash_parsers(add_operation: _AddOperation) -> None:
    add_operation("list", "list the stashes", lambda _: Git.StashList())
    push = add_operation(
        "push",
        "stash changes",
        lambda args: Git.StashPush(
            message=_join_message(args), paths=args.paths, include_untracked=args.untracked
        ),
    )
    _add_paths_argument(push, "only these paths")
    _add_message_option(push)
    push.add_argument(
        "-u", "--include-untracked", dest="untracked", action="store_true", help="new files too"
    )
    for name, (summary, operation) in _STASH_OPERATIONS.items():
        subparser = add_operation(
            name, summary, partial(lambda message_type, args: message_type(index=args.index), operation)
        )
        subparser.add_argument(
            "index", metavar="N", type=_parse_stash_index, nargs="?", default=0, help="default: 0, the newest"
        )


def _add_revert_parser(add_operation: _AddOperation) -> None:
    def build_revert(args: Namespace) -> GitOperation:
        if args.revision:
            return Git.Revert(revision=args.revision, mainline=args.mainline)
        return Git.RevertAbort() if args.abort else Git.RevertContinue()

    revert = add_operation("revert", "reverse a commit with another", build_revert)
    _add_revision_arguments(revert)
    revert.add_argument(
        "--mainline", metavar="N", type=parse_count, help="for a merge, the parent to go back to"
    )


def _add_merge_parser(add_operation: _AddOperation) -> None:
    def build_merge(args: Namespace) -> GitOperation:
        if args.revision:
            return Git.Merge(
                revision=args.revision,
                message=_join_message(args),
                no_fast_forward=args.no_ff,
                fast_forward_only=args.ff_only,
            )
        return Git.MergeAbort() if args.abort else Git.MergeContinue(message=_join_message(args))

    merge = add_operation("merge", "merge a branch or a commit", build_merge)
    _add_revision_arguments(merge)
    _add_message_option(merge)
    _add_flags(merge, no_ff="always make a merge commit", ff_only="fail unless HEAD can be fast-forwarded")


def _add_push_parser(add_operation: _AddOperation) -> None:
    fields = Git.Push.DESCRIPTOR.fields_by_name
    push = add_operation(
        "push",
        "set a branch on a remote, which can't be undone",
        lambda args: Git.Push(**{name: getattr(args, name) for name in fields}),
    )
    push.add_argument(
        "remote", metavar="REMOTE", type=parse_nonempty, nargs="?", help="default: the branch's own"
    )
    push.add_argument(
        "branch", metavar="BRANCH", type=parse_nonempty, nargs="?", help="default: the current one"
    )
    push.add_argument(
        "--source", metavar="REV", type=parse_nonempty, help="push this in place of the local branch"
    )
    push.add_argument("-u", "--set-upstream", action="store_true", help="make the local branch track it")
    _add_flags(
        push, force="overwrite its commits, if it is still as last fetched", delete="delete the remote branch"
    )


def _add_operation_group(parser: ArgumentParser) -> _AddOperation:
    return partial(_add_operation_parser, parser.add_subparsers(metavar="VERB", required=True).add_parser)


def _add_operation_parser(
    add_parser: Callable[..., ArgumentParser], name: str, summary: str, build: _OperationBuilder
) -> ArgumentParser:
    def build_proposal(args: Namespace, workspace: Workspace) -> Proposal:
        args.paths = [to_workspace_path(workspace, path) for path in getattr(args, "paths", ())]
        return proposals.git(build(args), unconfined=args.unconfined)

    parser = add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    _add_flags(parser, unconfined="ask to run git and its hooks outside confinement")
    configure_proposal_command(parser, build_proposal, _report_result)
    return parser


def _add_flags(parser: ArgumentParser, **help_by_flag: str) -> None:
    for name, help_text in help_by_flag.items():
        parser.add_argument(f"--{name.replace('_', '-')}", action="store_true", help=help_text)


def _add_paths_argument(parser: ArgumentParser, help_text: str) -> None:
    parser.add_argument("paths", metavar="PATH", type=parse_nonempty, nargs="*", help=help_text)


def _add_revision_arguments(parser: ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group(required=True)
    group.add_argument("revision", metavar="REV", type=parse_nonempty, nargs="?")
    group.add_argument("--continue", action="store_true", help="commit, once the conflicts are resolved")
    group.add_argument("--abort", action="store_true", help="restore the state before the operation")


def _add_message_option(parser: ArgumentParser, *, required: bool = False) -> None:
    parser.add_argument(
        "-m", "--message", type=parse_text, action="append", required=required, help="each is a paragraph"
    )


def _join_message(args: Namespace) -> str:
    return "\n\n".join(args.message or ())


def _parse_stash_index(argument: str) -> int:
    return 0 if argument == "0" else parse_count(argument)


def _report_result(client: Client, args: Namespace, action: Action) -> ExitCode:
    """Writes git's own output to stdout, so that a diff can be piped."""
    if not (is_final(action) and action.HasField("run")):
        return report_action(action, as_json=args.json)
    follow_output(client, action.id, as_json=args.json)
    if args.json:
        out.write_json(action)
    elif action.state != ACTION_STATE_EXECUTED:
        report_action(action, screen=err)
    elif action.run.summary:
        err.write_line((f"{labels.shorten_id(action.id)}: {action.run.summary}", "dim"))
    return get_exit_code(action)
