"""Paths are literal, and confined to the part of the workspace that agents may change."""

import itertools
import os
import random
import subprocess

import pytest

from interlock import proposals as p
from interlock.v1.action_pb2 import FLAG_OUTSIDE_LINK
from interlock_file_mutation.fs.gitignore import IgnoredDirectories
from support.checks import assert_raises_reason, compute_sha256, get_state, read_tree

UNSAFE_PATHS = {
    "INVALID_PATH": [
        *["", ".", "./", "../beside/f", "a/../f", "{beside}/f", "{root}/f", "~/f", "C:/f", "file:///f"],
        *["s3://bucket/f", "a\0b", "a\\b", "n" * 256, "loop/f", "long/f"],
    ],
    "PATH_OUTSIDE_WORKSPACE": ["out/f", "up/f", "inner/out/f"],
    "PATH_PROTECTED": [
        ".git/config",
        ".GIT/config",
        ".Git",
        "sub/.gIt/hooks/x",
        "./.git//x",
        "to_git/config",
    ],
}
UNUSUAL_NAMES = [
    "p/[id].ts",
    "x b/9\u202fAM.txt",
    "-n.ts",
    "日本.txt",
    "*",
    " a ",
    "a\nb",
    "a..b",
    "%2e%2e",
    ".gitx",
    "~",
    "a:b",
    "n" * 255,
]


def make_proposals_for_path(path):
    return (
        p.write(path, b"x"),
        p.edit(path, "1", "2"),
        p.delete(path),
        p.mkdir(path),
        p.read(path),
        p.move("mine", path),
        p.move(path, "new"),
    )


@pytest.mark.parametrize(
    ("reason", "path"),
    [(reason, path) for reason in UNSAFE_PATHS for path in UNSAFE_PATHS[reason]],
    ids=lambda text: ascii(text[:24]),
)
def test_operation_with_unsafe_path_is_rejected(workspace, reason, path):
    sibling = workspace.root.with_name("beside")
    workspace.write_files({"../beside/f": b"1", ".git/config": b"1", "mine": b"1", "inner/f": b"1"})
    links = {
        "out": sibling,
        "up": "../beside",
        "inner/out": "../out",
        "to_git": ".git",
        "loop": "loop",
        "long": "n" * 300,
    }
    for name, target in links.items():
        (workspace.root / name).symlink_to(target)
    before = read_tree(workspace.root.parent)
    for proposal in make_proposals_for_path(path.format(beside=sibling, root=workspace.root)):
        with assert_raises_reason(reason) as caught:
            workspace.agent.propose(proposal)
        assert str(workspace.root.parent) not in f"{caught.value} {caught.value.metadata}"
    assert read_tree(workspace.root.parent) == before


@pytest.mark.parametrize("name", UNUSUAL_NAMES, ids=lambda name: ascii(name[:12]))
def test_edit_with_unusual_name_treats_it_literally(workspace, name):
    workspace.write_files({name: b"1\n", "p/i.ts": b"1\n"})
    action = workspace.execute_proposal(p.edit(name, "1", "2"))
    assert workspace.read_files() == {name: b"2\n", "p/i.ts": b"1\n"}
    workspace.undo_action(action, paths=[name])
    assert workspace.read_files() == {name: b"1\n", "p/i.ts": b"1\n"}


@pytest.mark.parametrize("change", [p.delete("d"), p.move("d", "e")], ids=["delete", "move"])
def test_undo_of_directory_change_restores_unusual_names(workspace, change):
    names = map(
        os.fsdecode, [b"gr\xfcn", b"gr\\xfcn", b"a\\b", b"a\\\\b", b"\xff/\xfe", b"\n", b"__pycache__/x"]
    )
    workspace.write_files({f"d/{name}": os.fsencode(name) for name in names})
    (workspace.root / "d/link").symlink_to(os.fsdecode(b"\xfc"))
    (workspace.root / "d/empty").mkdir()
    before, action = read_tree(workspace.root), workspace.execute_proposal(change)
    assert not (workspace.root / "d").exists()
    workspace.undo_action(action)
    assert read_tree(workspace.root) == before


@pytest.mark.parametrize("target", ["d/real", "{root}/d/real", "../{name}/d/real", "d/../d/real"])
def test_write_through_internal_symlink_reports_real_path(workspace, target):
    workspace.write_files({"d/real": b"1"})
    (workspace.root / "link").symlink_to(target.format(root=workspace.root, name=workspace.root.name))
    before = read_tree(workspace.root)
    action = workspace.execute_proposal(
        p.together(p.edit("link", "1", "2"), p.write("link", b"3", compute_sha256(b"2")))
    )
    assert [touched.path for touched in action.paths] == ["d/real"]
    assert (workspace.read_files(), read_tree(workspace.root)["link"]) == ({"d/real": b"3"}, before["link"])
    workspace.undo_action(action)
    assert read_tree(workspace.root) == before


def test_delete_and_move_of_symlink_leave_target_unchanged(workspace):
    workspace.write_files({"../beside/f": b"1"})
    (workspace.root / "out").symlink_to("../beside")
    before = read_tree(workspace.root.parent)
    with assert_raises_reason("PATH_OUTSIDE_WORKSPACE"):
        workspace.agent.propose(p.together(p.move("out", "other"), p.write("other/g", b"")))
    moved, deleted = (
        workspace.execute_proposal(p.move("out", "other")),
        workspace.execute_proposal(p.delete("other/")),
    )
    assert FLAG_OUTSIDE_LINK in deleted.paths[0].flags
    assert (read_tree(workspace.root), os.listdir(workspace.root.with_name("beside"))) == ({}, ["f"])
    workspace.undo_action(deleted)
    workspace.undo_action(moved)
    assert read_tree(workspace.root.parent) == before


@pytest.mark.parametrize("target", ["../beside", "inside", ".git"])
def test_approve_and_undo_after_symlink_swap_fail(workspace, target):
    workspace.write_files({"d/f": b"1", "d/gone": b"1", f"{target}/f": b"1"})
    deleted, pending = workspace.execute_proposal(p.delete("d/gone")), workspace.agent.edit("d/f", "1", "2")
    (workspace.root / "d").rename(workspace.root / "old")
    (workspace.root / "d").symlink_to(target)
    with assert_raises_reason("FILE_CHANGED"):
        workspace.reviewer.approve(pending.id, pending.digest)
    with assert_raises_reason("UNDO_CONFLICT"):
        workspace.reviewer.undo(deleted.id)
    assert {name: body for name, (_, body) in read_tree(workspace.root / target).items()} == {"f": b"1"}


def test_delete_of_directory_with_repository_pipe_or_workspace_is_rejected(workspace):
    workspace.write_files({"clone/.git/HEAD": b"", "run/f": b"", "outer/inner/f": b""})
    os.mkfifo(workspace.root / "run/pipe")
    workspace.reviewer.add_workspace(workspace.root / "outer/inner")
    for path, reason in {
        "clone": "PATH_PROTECTED",
        "run": "INVALID_PATH",
        "outer": "PATH_OUTSIDE_WORKSPACE",
    }.items():
        for change in (p.delete(path), p.move(path, "elsewhere")):
            with assert_raises_reason(reason):
                workspace.agent.propose(change)


IGNORE_RULES = {
    "plain": b"/dist/\n*.out/\n!keep.out/\n*.log\n",
    "as Windows saves it": b"\xef\xbb\xbf/dist/\r\n\r\n*.out/  \r\n!keep.out/\r\n# gr\xfcn\r\n*.log",
}


@pytest.mark.parametrize("rules", IGNORE_RULES.values(), ids=IGNORE_RULES)
def test_change_in_generated_or_ignored_directory_is_rejected(workspace, rules):
    workspace.run_git("init", "-q")
    workspace.run_git("init", "-q", "clone")
    workspace.write_files(
        {".gitignore": rules, "sub/.gitignore": b"tmp\n", ".git/info/exclude": b"mine/\n", "f": b""}
    )
    workspace.write_files({"clone/.gitignore": b"a/\n", "clone/.git/info/exclude": b"b/\n", "dist/old": b"1"})
    workspace.write_files(
        {"tracked.out/f": b"", os.fsdecode(b"tracked.out/\xfc/f"): b"", "odd/.gitignore/f": b""}
    )
    workspace.run_git("add", "-f", "tracked.out")
    (workspace.root / "link").symlink_to("dist")
    protected_paths = [
        "dist/a",
        "dist/deep/a",
        "x/y.out/a",
        "sub/tmp/a",
        "mine/a",
        "link/a",
        "clone/a/f",
        "clone/b/f",
    ]
    for path in [*protected_paths, "web/node_modules/a", ".VENV/a", "p/__pycache__/a"]:
        for change in (p.write(path, b""), p.move("f", path), p.mkdir(path)):
            with assert_raises_reason("PATH_PROTECTED"):
                workspace.agent.propose(change)
    for change in (
        p.delete("dist"),
        p.delete("dist/old"),
        p.move("dist/old", "new"),
        p.edit("dist/old", "1", "2"),
    ):
        with assert_raises_reason("PATH_PROTECTED"):
            workspace.agent.propose(change)
    for path in [
        "tools/build/dist/a",
        "keep.out/a",
        "tmp/a",
        "tracked.out/new",
        "a.log",
        "odd/d/f",
        "node_modules",
    ]:
        assert get_state(workspace.agent.write(path, b"")) == "PENDING"


def test_open_directories_setting_allows_generated_directory(workspace):
    workspace.execute_proposal(p.write("open/node_modules/deep/f", b""))
    with assert_raises_reason("PATH_PROTECTED"):
        workspace.agent.write("node_modules/f", b"")


def test_new_ignore_rule_applies_immediately_despite_invalid_git_config(workspace):
    workspace.run_git("init", "-q")
    workspace.write_files({".git/config": b"[core\n", "rules": b"d/\n"})
    (workspace.root / "sub").mkdir()
    (workspace.root / "sub/.gitignore").symlink_to("../rules")
    workspace.execute_proposal(p.write("sub/d/f", b""))
    workspace.write_files({".gitignore": b"d/\n"})
    with assert_raises_reason("PATH_PROTECTED"):
        workspace.agent.write("sub/d/g", b"")
    assert str(workspace.root) not in workspace.log.read_text()


def test_wildcard_ignore_rule_protects_directory_except_negations(workspace):
    workspace.run_git("init", "-q")
    workspace.write_files({".gitignore": b"dist/*\nconf/*\n!conf/shared/\n!conf/app.toml\n"})
    for path in ("dist/f", "dist/d/f", "conf/mine/f"):
        with assert_raises_reason("PATH_PROTECTED"):
            workspace.agent.write(path, b"")
    workspace.execute_proposal(p.together(p.write("conf/shared/f", b""), p.write("conf/app.toml", b"")))


def test_write_to_deep_path_in_repository_is_planned(workspace):
    workspace.run_git("init", "-q")
    assert get_state(workspace.agent.write("d/" * 900 + "f", b"")) == "PENDING"


@pytest.mark.parametrize("seed", range(10))
def test_is_ignored_with_random_rules_matches_git(tmp_path, seed):
    generator = random.Random(seed)
    directories = ["/".join(names) for depth in (1, 2, 3) for names in itertools.product("abc", repeat=depth)]
    rules = ["a", "/b/", "c/", "!a", "!c/", "a/b", "!b/c", "**/b/a", "[ab]/c", "*/a", "!/b", "# c", "b/**/c"]
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    for directory in directories:
        (tmp_path / directory).mkdir()
    for file in (".gitignore", "a/.gitignore", "b/c/.gitignore", ".git/info/exclude"):
        (tmp_path / file).write_text("\n".join(generator.sample(rules, 3)))
    git_result = subprocess.run(
        ["git", "check-ignore", *directories], cwd=tmp_path, capture_output=True, text=True
    )
    assert (
        list(filter(IgnoredDirectories(str(tmp_path)).is_ignored, directories)) == git_result.stdout.split()
    )


@pytest.mark.parametrize("malformed", [b"[unclosed", b"[[:unknown:]]"])
def test_malformed_ignore_rule_matches_nothing(malformed, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / ".gitignore").write_bytes(malformed + b"\ndist/\n")
    ignored = IgnoredDirectories(str(tmp_path))
    assert (ignored.is_ignored("src"), ignored.is_ignored("dist")) == (False, True)
