"""Undo of traced change sets: outside paths, raw git bytes, and their mix with git's logical state."""

import asyncio
import itertools

import pytest

from interlock import InterlockError
from interlock import proposals as p
from interlock.v1.action_pb2 import FLAG_OUTSIDE_WORKSPACE
from interlock.v1.change_set_pb2 import PATH_KIND_DIRECTORY, Change, PathState
from interlock.v1.executor_pb2 import OUTCOME_SUCCEEDED
from interlock_common.workspace import paths
from interlock_file_mutation.fs.path_locks import PathLocks
from interlock_file_mutation.git.index_file import have_same_entries
from support import faults
from support.checks import assert_raises_reason, read_tree
from support.file_executor_harness import FileExecutorHarness
from support.traced_changes import TracedChanges

INIT = "git init -q -b main --template=; echo v1 > app.py; git add .; git commit -qm one"
COMMIT = "echo v2 >> app.py; git commit -qam two"
LETTERS = "mkdir ~/Letters; echo 'only copy' > ~/Letters/offer.txt; ln -s offer.txt ~/Letters/link"
GIT_STATE = "git fsck --no-dangling; git for-each-ref; git ls-files -s; git stash list; git worktree list"


@pytest.fixture
def scene(memory_directory):
    with FileExecutorHarness(memory_directory) as harness:
        yield TracedChanges(harness)


def read_files(scene):
    return read_tree(scene.root), read_tree(scene.user)


def undo_actions(scene, *action_ids, **options):
    return scene.harness.apply_proposal(p.undo(action_ids, **options))


@pytest.mark.parametrize(
    "script",
    [
        "echo v2 > app.py; rm -rf ~/Letters .git",
        "mv ~/Letters .; mv app.py ~; chmod 500 Letters",
        "rm -rf node_modules; mkdir -p ~/a/b; echo new > ~/a/b/\"$(printf 'x\\377')\"",
        "mv .git ~/moved",
        "git config user.name eve; mkdir .git/hooks; echo exit > .git/hooks/pre-commit",
    ],
)
def test_undo_and_redo_restore_inside_and_outside_paths(scene, script):
    scene.run_script(f"{INIT}; {LETTERS}; mkdir node_modules; cd node_modules; {INIT}")
    before = read_files(scene)
    action_id = scene.record_script(script)
    after = read_files(scene)
    undo_id = undo_actions(scene, action_id)
    assert read_files(scene) == before
    undo_actions(scene, undo_id)
    assert read_files(scene) == after


@pytest.mark.parametrize(
    "removal", ["rm -rf .git", "rm -rf .git; git init -q -b main", f"rm -rf .git; {INIT}"]
)
@pytest.mark.parametrize("script", [COMMIT, "git checkout -qb topic; git tag v1", "git stash drop -q"])
def test_undo_of_git_change_and_later_removal_restores_repository(scene, script, removal):
    scene.run_script(f"{INIT}; for n in 1 2; do echo $n >> app.py; git stash -q; done")
    before = scene.run_script(f"{GIT_STATE}; git status -sb")
    action_ids = scene.record_script(script, raw_git=()), scene.record_script(removal)
    undo_id = undo_actions(scene, *action_ids)
    assert scene.run_script(f"{GIT_STATE}; git status -sb") == before
    undo_actions(scene, undo_id)
    assert (scene.root / ".git").exists() == ("init" in removal)
    undo_actions(scene, *action_ids)
    assert scene.run_script(f"{GIT_STATE}; git status -sb") == before


def test_undo_of_creation_and_later_commit_removes_repository(scene):
    action_ids = (
        scene.record_script("git init -q -b main"),
        scene.record_script("echo v1 > app.py; git add .; git commit -qm one", raw_git=()),
    )
    after = scene.run_script(GIT_STATE)
    undo_id = undo_actions(scene, *action_ids)
    assert not read_tree(scene.root)
    undo_actions(scene, undo_id)
    assert scene.run_script(GIT_STATE) == after


@pytest.mark.parametrize("directory", [".", "vendor"])
def test_undo_removes_created_repository_after_index_refresh(scene, directory):
    action_id = scene.record_script(f"mkdir -p {directory}; cd {directory}; {INIT}")
    scene.run_script(f"cd {directory}; touch -t 200101010000 app.py; git status")
    undo_actions(scene, action_id)
    assert not read_tree(scene.root)


@pytest.mark.parametrize("work", [COMMIT, "git branch mine", "echo x > new; git add new"])
def test_undo_of_created_repository_with_later_work_conflicts(scene, work):
    action_id = scene.record_script(INIT)
    scene.run_script(work)
    with assert_raises_reason("UNDO_CONFLICT"):
        undo_actions(scene, action_id)


def test_undo_in_nested_repository_keeps_new_objects(scene):
    scene.run_script(f"mkdir vendor; cd vendor; {INIT}")
    action_id = scene.record_script(f"cd vendor; {COMMIT}")
    commit_id = scene.run_script("git -C vendor rev-parse HEAD").strip()
    undo_actions(scene, action_id)
    assert scene.run_script(f"cd vendor; git log --format=%s; git cat-file -t {commit_id}") == "one\ncommit\n"


def test_undo_restores_pruned_objects_before_refs_and_redo_keeps_them(scene):
    scene.run_script(f"{INIT}; {COMMIT}")
    before, commit_id = scene.run_script(GIT_STATE), scene.run_script("git rev-parse HEAD")
    script = "git reset -q --hard HEAD~; git reflog expire --expire=now --all; git gc -q --prune=now"
    undo_id = undo_actions(scene, scene.record_script(script, raw_git=("./.git/objects",)))
    assert scene.run_script(GIT_STATE) == before
    undo_actions(scene, undo_id)
    assert scene.run_script(f"git log --format=%s; git cat-file -t {commit_id}") == "one\ncommit\n"


def test_undo_removes_worktree_with_its_branch(scene):
    scene.run_script(INIT)
    before = scene.run_script(GIT_STATE)
    action_id = scene.record_script("git worktree add -q ~/task -b task", raw_git=("./.git/worktrees",))
    after = scene.run_script(GIT_STATE)
    undo_id = undo_actions(scene, action_id)
    assert (scene.run_script(GIT_STATE), read_tree(scene.user)) == (before, {})
    undo_actions(scene, undo_id)
    assert scene.run_script(GIT_STATE) == after


def test_undo_except_leaves_out_outside_paths_and_repository(scene):
    scene.run_script(f"{INIT}; {LETTERS}")
    action_id = scene.record_script("rm -rf app.py ~/Letters .git")
    undo_actions(scene, action_id, except_paths=[".git", f"/{scene.user}/Letters"])
    assert (list(read_tree(scene.root)), read_tree(scene.user)) == (["app.py"], {})
    undo_actions(scene, action_id, paths=["//"])
    assert (list(read_tree(scene.root)), "Letters/offer.txt" in read_tree(scene.user)) == (["app.py"], True)


def test_undo_keeps_outside_names_and_content_out_of_facts_and_database(scene):
    action_id = scene.record_script(LETTERS)
    scene.run_script("echo later > ~/Letters/offer.txt")
    with pytest.raises(InterlockError) as raised:
        undo_actions(scene, action_id)
    assert raised.value.reason == "UNDO_CONFLICT"
    assert "Letters" not in f"{raised.value.message} {raised.value.metadata}"

    scene.run_script("echo 'only copy' > ~/Letters/offer.txt; seq 9 > ~/list")
    edit_id = scene.record_script("echo 10 >> ~/list")
    scene.run_script("(echo 0; seq 10) > ~/list")  # The undo has to merge, which makes new blobs.
    request = scene.harness.plan(p.undo([action_id, edit_id]))
    result = scene.harness.execute(request)
    assert (result.outcome, request.facts.flags) == (OUTCOME_SUCCEEDED, [FLAG_OUTSIDE_WORKSPACE])
    assert str(scene.user) not in f"{request.facts} {result}"
    with scene.harness.database.open_snapshot() as tx:
        assert not tx.fetch_all("SELECT sha256 FROM blobs WHERE data IS NOT NULL")


def test_undo_does_not_write_in_interlock_home(scene):
    path = paths.to_recorded_path(str(scene.root), bytes(scene.harness.home / "planted"))
    action_id = scene.record_changes(
        [Change(path=path, before=PathState(kind=PATH_KIND_DIRECTORY, mode=0o700))]
    )
    with assert_raises_reason("NOTHING_TO_UNDO"):
        undo_actions(scene, action_id)


def test_undo_does_not_follow_symlink_that_replaced_outside_directory(scene):
    scene.run_script(LETTERS)
    action_id = scene.record_script("rm ~/Letters/offer.txt")
    scene.run_script("mv ~/Letters ~/other; ln -s other ~/Letters")
    with assert_raises_reason("UNDO_CONFLICT"):
        undo_actions(scene, action_id)


def test_write_cannot_name_outside_or_raw_path(scene):
    with assert_raises_reason("INVALID_PATH"):
        scene.harness.plan(p.write(f"/{scene.user}/a", "x"))
    with assert_raises_reason("PATH_PROTECTED"):
        scene.harness.plan(p.write("./.git/config", "x"))


def raise_crash(*_call, **_keywords):
    raise faults.SimulatedCrash


@pytest.mark.parametrize("fault", [faults.raise_io_error, raise_crash], ids=["error", "crash"])
def test_undo_with_fault_at_any_step_is_atomic(scene, fault):
    scene.run_script(f"{LETTERS}; echo v1 > app.py; mkdir .git; echo head > .git/HEAD")
    before = read_files(scene)
    action_id = scene.record_script("echo v2 > app.py; echo new > ~/new; rm -rf ~/Letters .git")
    after = read_files(scene)
    for step in itertools.count():
        request = scene.harness.plan(p.undo([action_id]))
        try:
            with faults.intercept_calls(faults.FaultInjector(step, fault)):
                scene.harness.execute(request)
        except faults.SimulatedCrash:
            pass
        scene.harness.run_recovery()
        if read_files(scene) != after:
            break
    assert read_files(scene) == before
    assert step > 20


@pytest.mark.parametrize("options", ["", "--object-format=sha256"])
@pytest.mark.parametrize("version", [2, 4])
def test_have_same_entries_ignores_only_stat_data(scene, options, version):
    def read_index(script):
        scene.run_script(script)
        return (scene.root / ".git/index").read_bytes()

    first = read_index(
        f"git init -q {options}; mkdir d; touch d/{'a' * 200} d/b e f; git add d e; git add -N f; "
        f"git update-index --index-version {version}"
    )
    refreshed = read_index("touch -t 200101010000 e; git status")
    assert first != refreshed
    assert have_same_entries(first, refreshed)
    assert not have_same_entries(first, read_index("echo x > e; git add e"))


def test_outside_lock_waits_for_other_workspace():
    async def list_events():
        locks, events = PathLocks(), []

        async def lock_outside():
            async with locks.acquire("second", {paths.OUTSIDE_ROOT}):
                events.append("outside")

        async with locks.acquire("first", {"a"}):
            task = asyncio.create_task(lock_outside())
            await asyncio.sleep(0)
            events.append("first")
        await task
        return events

    assert asyncio.run(list_events()) == ["first", "outside"]
