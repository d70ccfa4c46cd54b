"""Commands that agents commonly run, through the public client, confined or not, traced or scanned."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from interlock.v1.action_pb2 import FLAG_IRREVERSIBLE
from support.checks import assert_raises_reason, generate_timeouts, get_state, read_tree, wait_until
from support.commands import is_locked, make_lock_command, require_bubblewrap, require_tracing
from support.repositories import RepositoryHarness
from support.subprocess_server import INTERLOCK, SubprocessServer

# Root ignores file modes, which would mask failures in read-only directories.
UNPRIVILEGED = ("setpriv", "--bounding-set=-dac_override,-dac_read_search") if os.getuid() == 0 else ()
REPOSITORY_SETUP = """
mkdir -p src/deep out empty; seq 9 > src/a; echo b > src/deep/b; echo K=1 > .env; echo 7 > out/r.csv
printf '.env\\nout/\\n' > .gitignore; ln -s src/a link; git add .; git commit -qm one
git switch -qc side; echo s > s; git add s; git commit -qm side; git switch -q main
echo two > two; git add two; git commit -qm two
echo unsaved >> src/a; echo staged > staged; git add staged; echo loose > ./-rf; echo odd > $'a \\n\\377é'
"""
CREATE_NESTED_REPOSITORY = (
    "mkdir -p vendor/lib; cd vendor/lib; git init -q; echo 1 > f; git add f; git commit -qm f"
)
CREATE_LARGE_FILE = "head -c 100000 /dev/urandom > big; truncate -s 2M big"
SERVER_MODES = ["confined-traced", "unconfined-traced", "confined-scanned", "unconfined-scanned"]


def select_modes(*modes):
    return pytest.mark.parametrize("shared_server", modes, indirect=True, scope="module")


unconfined_only = select_modes("unconfined-traced", "unconfined-scanned")
scanned_only = select_modes("confined-scanned", "unconfined-scanned")
unconfined_scanned_only = select_modes("unconfined-scanned")


@pytest.fixture(scope="module", params=SERVER_MODES)
def shared_server(request, tmp_path_factory):
    if is_confined := request.param.startswith("confined"):
        require_bubblewrap()
    if is_traced := request.param.endswith("traced"):
        require_tracing()
    settings = {"terminal__confine": is_confined, "capture__trace": is_traced, "capture__file_bytes": "1MiB"}
    with SubprocessServer(
        tmp_path_factory.mktemp("everyday"), "record", command=(*UNPRIVILEGED, INTERLOCK), **settings
    ) as server:
        yield server


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    run_bash(directory, f"git init -q -b main --template=\n{REPOSITORY_SETUP}")
    return directory


@pytest.fixture
def repo(shared_server, template, tmp_path):
    harness = RepositoryHarness(shared_server, tmp_path / "repo")
    run_bash(harness.worktree, f"rm -r .git; cp -a '{template}/.' .; git status")
    harness.add_workspace(harness.worktree)
    return harness


def run_bash(directory, line):
    subprocess.run(["bash", "-ec", line], cwd=directory, check=True, capture_output=True)


def run_approved(repo, line, expect="EXECUTED", **options):
    action = repo.agent.run(line, **options)
    if get_state(action) == "PENDING":
        action = repo.reviewer.approve(action.id, action.digest)
    assert get_state(action) == expect, (action, repo.agent.output(action.id))
    return action


@pytest.mark.parametrize(
    ("setup_line", "line"),
    [
        ("", "git clean -fdx"),
        ("", "git stash -u"),
        ("", "git checkout ."),
        ("", "git rebase --autostash side"),
        ("", "git add -A && git commit -m \"$(cat <<'EOF'\nIt's all (really)\nEOF\n)\""),
        ("", "mv src lib && mv out lib/deep && rm link && ln -s /etc link"),
        ("", "chmod -R 777 ./*"),
        ("", "chmod -R a-w src"),
        ("", "mkdir -p cache/pkg && echo 1 > cache/pkg/f && chmod -R a-w cache"),
        ("chmod -R a-w src", "chmod -R u+w src && rm -r src"),
        ("ln src/a twin", "echo more >> twin"),
        ("ln src/a twin", "rm src/a; ln two another"),
        ("", "find . -type f -not -path './.git/*' -delete"),
    ],
)
def test_command_can_be_undone_and_redone(repo, setup_line, line):
    run_bash(repo.worktree, setup_line)
    before = repo.read_state()
    action = run_approved(repo, line)
    after = repo.read_state()
    assert after != before
    undone = repo.server.undo_action(action)
    assert repo.read_state() == before
    repo.server.undo_action(undone)
    assert repo.read_state() == after


@pytest.mark.parametrize(
    ("setup_line", "line", "lost_path"),
    [
        (CREATE_NESTED_REPOSITORY, "rm -rf vendor", "vendor/lib/.git"),
        (CREATE_NESTED_REPOSITORY, "cd src && rm -rf ../v*/", "vendor/lib/.git"),
        (CREATE_NESTED_REPOSITORY, "git clean -ffd", "vendor/lib/.git"),
        ("", "rm -rf .git", ".git"),
        (f"cd out; {CREATE_LARGE_FILE}", "git clean -fdX", "out/big"),
    ],
)
@scanned_only
def test_irreversible_removal_is_named_in_preview_and_summary(repo, setup_line, line, lost_path):
    run_bash(repo.worktree, setup_line)
    action = repo.agent.run(line)
    assert (get_state(action), FLAG_IRREVERSIBLE in action.flags, action.undoable) == ("PENDING", True, False)
    assert any(f"remove {lost_path}," in note for note in repo.get_preview(action).notes)
    assert f" {lost_path}" in repo.server.approve_action(action).run.summary
    assert not (repo.worktree / lost_path).exists()


@unconfined_only
def test_removal_of_only_captured_files_is_not_flagged(repo):
    run_bash(
        repo.worktree, f"ln -s vendor shortcut; (cd out; {CREATE_LARGE_FILE}); {CREATE_NESTED_REPOSITORY}"
    )
    for line in ("rm -rf shortcut src", "git clean -ffdxn", "git clean -fd", "git clean -fdx src"):
        assert get_state(repo.agent.run(line)) == "EXECUTED"
    assert (repo.worktree / "vendor/lib/.git").exists()
    assert (repo.worktree / "out/big").exists()


@pytest.mark.parametrize(("line", "copy"), [("gzip big", "big.gz"), ("mv .git old", "old/HEAD")])
@unconfined_scanned_only
def test_undo_keeps_only_copy_of_uncaptured_file(repo, line, copy):
    run_bash(repo.worktree, CREATE_LARGE_FILE)
    run_bash(repo.worktree, "echo covered > removed")
    action = run_approved(repo, f"{line}; touch made; rm removed")
    assert copy.partition("/")[0] in action.run.summary
    repo.server.undo_action(action)
    assert ((repo.worktree / copy).exists(), (repo.worktree / "made").exists()) == (True, True)
    assert (repo.worktree / "removed").read_text() == "covered\n"


@pytest.mark.parametrize(
    ("line", "expected_name"),
    [("git config a.b c", ".git/config"), ("chmod 700 .", "root"), ("mkdir node_modules/a", "node_modules")],
)
@unconfined_scanned_only
def test_uncaptured_change_is_named_in_summary(repo, line, expected_name):
    run_bash(repo.worktree, "mkdir node_modules; touch -d yesterday node_modules; chmod 755 .")
    assert expected_name in run_approved(repo, line).run.summary


@pytest.mark.parametrize(
    ("line", "later_line"),
    [
        ("git branch new", "git switch new"),
        ("git branch new", "git worktree add ../other new"),
        ("git branch -f side main", "git switch side"),
        ("git commit -qam three", "git switch -c mine"),
        ("git switch -c new", "git branch -D main"),
        ("git switch -c new", "git worktree add ../other main"),
    ],
)
@unconfined_only
def test_undo_of_branch_used_by_worktree_conflicts(repo, line, later_line):
    action = run_approved(repo, line)
    run_bash(repo.worktree, later_line)
    before = repo.read_state()
    with assert_raises_reason("UNDO_CONFLICT"):
        repo.reviewer.undo(action.id)
    assert repo.read_state() == before


@unconfined_scanned_only
def test_prune_is_flagged_and_failed_undo_changes_nothing(repo):
    line = (
        "git branch -D side; git branch new; rm two; git reflog expire --expire=now --all; git gc --prune=now"
    )
    action = run_approved(repo, line)
    before = repo.read_state()
    assert (FLAG_IRREVERSIBLE in action.flags, get_state(repo.reviewer.undo(action.id))) == (True, "FAILED")
    assert repo.read_state() == before


@unconfined_only
def test_preview_of_offline_run_mentions_network(repo):
    rule = 'name = "off"\ndecision = "ask"\ncommands = ["make"]\nnetwork = false'
    repo.write_files({".interlock/policy.toml": f"[[rule]]\n{rule}\n"})
    actions = [repo.agent.run(line) for line in ("make", "git push")]
    assert [any("network" in note for note in repo.get_preview(action).notes) for action in actions] == [
        True,
        False,
    ]
    assert repo.server.approve_action(actions[0], "FAILED").reason == "EXECUTOR_NOT_READY"


def test_timeout_terminates_children_in_other_sessions(repo):
    first, second = make_lock_command("one"), make_lock_command("other")
    line = f"setsid {first} & nohup {second} >/dev/null 2>&1 & cat; sleep 60"
    locks = [repo.worktree / name for name in ("one", "other")]
    for timeout_seconds in generate_timeouts(0.5):
        run_approved(repo, line, "FAILED", timeout=timeout_seconds)
        if all(lock.exists() and lock.read_text() for lock in locks):
            break
    assert not any(map(is_locked, locks))


def test_timeout_stops_unbounded_output(repo):
    for timeout_seconds in generate_timeouts(0.2):
        action = run_approved(repo, "yes", "FAILED", timeout=timeout_seconds)
        if output := repo.agent.output(action.id):
            break
    assert action.reason == "TIMED_OUT"
    assert len(output) < 17 * 2**20


@scanned_only
def test_summary_mentions_overlapping_background_run(repo):
    background_run = repo.agent.run(
        "until test -e go; do sleep .01; done; touch log; sleep 60", background=True
    )
    concurrent = run_approved(repo, "touch go; until test -e log; do sleep .01; done")
    repo.agent.cancel(background_run.id)
    wait_until(lambda: get_state(repo.agent.get(background_run.id)) == "CANCELLED")
    assert ["background" in action.run.summary for action in (concurrent, run_approved(repo, "touch a"))] == [
        True,
        False,
    ]


@scanned_only
def test_undo_with_concurrent_agents_reverts_only_own_changes(repo):
    before, other_agent = read_tree(repo.worktree), repo.server.create_client("bo", "agent")
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(
            run_approved, repo, "touch early; until test -e go; do sleep .01; done; touch late"
        )
        wait_until((repo.worktree / "early").exists)
        edit, quick = other_agent.edit("two", "two", "2"), other_agent.run("touch shared")
        go = other_agent.write("go", "")
        slow = slow.result()
    assert [(touched.path, touched.uncertain) for touched in slow.paths] == [
        ("early", False),
        ("late", False),
        ("shared", True),
    ]
    with assert_raises_reason("UNDO_CONFLICT"):
        repo.reviewer.undo(slow.id)
    repo.server.undo_action(slow, paths=["early", "late"])
    assert read_tree(repo.worktree).keys() - before.keys() == {"go", "shared"}
    repo.server.undo_action(quick, paths=["shared"])
    for action in (edit, go):
        repo.server.undo_action(action)
    assert read_tree(repo.worktree) == before


@unconfined_only
def test_show_read_only_command_omits_undoable_field(repo):
    read_action, push_action = repo.agent.run("ls"), repo.agent.run("git push < .env")
    assert [
        b"Undoable" in repo.server.run_cli("show", action.id).stdout for action in (read_action, push_action)
    ] == [
        False,
        True,
    ]
