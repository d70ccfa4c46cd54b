"""Detection of changes that undo can't restore. The lines are only analyzed, never run."""

import os
import subprocess

import pytest

from interlock_common.config.settings import Capture
from interlock_executors.terminal.losses.analysis import find_losses
from interlock_executors.terminal.losses.coverage import Boundary
from interlock_executors.terminal.losses.destructive_commands import load_commands
from support.shell import load_preset, make_job

SETUP = """
mkdir -p user/Letters sibling proj; echo 1 > user/Letters/offer; echo 1 > user/.bashrc; echo 1 > sibling/f
cd proj; git init -q -b main
mkdir -p src build data/logs node_modules/pkg vendor/lib skipped inner tracked update/data src/__pycache__
for f in src/app.py build/old.pyc build/out.o data/logs/run.log skipped/f inner/f update/data/big.bin notes
do echo 1 > $f; done
printf 'data/\\nbuild/\\n.worktrees/\\n' > .gitignore
truncate -s 2M data/big.bin node_modules/pkg/big tracked/dirty.bin tracked/clean.bin
git add src tracked .gitignore; git commit -qm first; echo 1 >> tracked/dirty.bin; echo 2 >> src/app.py
git worktree add -q .worktrees/task -b task
git -C vendor/lib init -q; echo 1 > vendor/lib/f
git init -q cloned/.venv/src/fork; git init -q cloned/node_modules/@scope/fork
ln -s ../vendor/lib node_modules/lib
ln -s ../user/Letters letters; ln -s data/big.bin shortcut
tar cf overwrites.tar -C update data; tar cf harmless.tar src
python3 -m zipfile -c overwrites.zip update/data
"""
CAPTURE = Capture(file_bytes="1MiB", skip_directories=["skipped"])


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("losses").resolve()
    subprocess.run(["bash", "-ec", SETUP], cwd=directory, check=True)
    return directory / "proj"


@pytest.fixture(autouse=True)
def home(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.parent / "user"))


def get_losses(root, line, capture=CAPTURE, writable_paths=None):
    boundary = Boundary(str(root), capture, [f"{root}/inner"], writable_paths)
    return find_losses(make_job(load_preset("record"), root, line), boundary)


@pytest.mark.parametrize(
    "line",
    [
        *("$SUDO rm -r data", "builtin cd data; rm big.bin", "D=data; f() { local D=x; }; f; rm -r $D"),
        *("rm data/big.bin", "rm -rf data", "rm -rf ./d*", "rm -rf {build,data}", "rm data/[a-c]ig.bi?"),
        *("cd data && rm *.bin", "cd src; rm -r ../data", "(cd src); rm -r data", "cd missing; rm -r data"),
        *("pushd src; popd; rm -r data", "cd src; cd -; rm -r data", "cd src & rm -r data"),
        *("D=data; rm -rf $D", 'export D=dat; rm -rf "${D}a"', 'rm -rf "$PWD/data"', "rm -r $(echo data)"),
        *("D=build; if true; then D=data; fi; rm -r $D", "for d in build data; do rm -r $d; done"),
        *('rm -r "$(git rev-parse --show-toplevel)/data"', "F=$(find . -name 'big.bin'); rm $F"),
        *("find . -name '*.bin' -delete", "find data -type f -exec rm {} +", "find data -execdir rm {} \\;"),
        *("find data -type f -exec sh -c 'rm \"$1\"' _ {} \\;", "find data -print0 | xargs -0 rm"),
        *("find . -path ./data -prune -o -name big.bin -delete", "ls | grep a | xargs rm -r"),
        *("echo data | xargs -I{} rm -r {}", 'find data -type f | while read -r f; do rm "$f"; done'),
        *("git clean -fdx", "git clean -fX -- data/logs/run.log", "git -C data clean -qfdx", "git stash -a"),
        *("> data/big.bin", "echo > shortcut", "cd data && echo 1 > big.bin", "ls | cat >> data/big.bin"),
        *("cat <<E > data/big.bin\nx\nE", "cat <<E && rm -r data\nx\nE", "{ ls; } &> data/big.bin"),
        *(
            "cp notes data/big.bin",
            "cp update/data/big.bin data",
            "cp -r update/. .",
            "cp -t data update/*/*",
        ),
        *("mv notes data/big.bin", "mv data old", "ln -sf notes data/big.bin", "ls | tee data/big.bin"),
        *("dd if=notes of=data/big.bin", "truncate -s 0 data/big.bin", "sed -i.e s/a/b/ data/big.bin"),
        *("perl -pi -e s/a/b/ data/big.bin", "rsync -a --delete src/ data/", "rsync -a update/ ."),
        *("install -m 644 notes data/big.bin", "shred -u data/big.bin", "gzip data/big.bin"),
        *("tar xf overwrites.tar", "unzip -o overwrites.zip", "cat x | tar -x -C data"),
        *("tar czf a.tgz --remove-files data", "curl -sLo data/big.bin localhost", "npx rimraf data"),
        *("zstd --rm data/big.bin", "zstd -f notes -o data/big.bin", "gawk -i inplace 1 data/big.bin"),
        *("7z x -y overwrites.zip", "7z a -sdel a.7z data", "python3 -m venv --clear data"),
        *("cd data; curl -LO localhost/big.bin?v=2", "curl --output-dir data -o big.bin localhost"),
        *("patch data/big.bin < notes", "pg_dump -f data/big.bin shop"),
        *("sudo env A=1 nice rm -r data", "env -C data rm big.bin", "bash -lc 'cd data; rm big.bin'"),
        *("sh <<'E'\nrm -r data\nE", "echo 'rm -r data' | sh", "eval 'rm -r data'", "echo $(rm -r data)"),
        *(
            'f() { rm -r "$1"; }; f data',
            "trap 'rm -r $D' EXIT; D=data",
            "ls\n\\rm -r data",
            "/bin/r''m -r data",
        ),
        *(
            "rm >log -r data",
            "ln -s data d; rm d/big.bin",
            "R=rm; $R -r data",
            "case a in a) rm -r data;; esac",
        ),
    ],
)
def test_line_that_destroys_large_file_reports_it(project, line):
    assert "data/big.bin" in get_losses(project, line).workspace_paths


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        *((line, ".git") for line in ("rm -rf .git", "rm -rf ../proj", "rm -rf ../p*", "rm -rf .[a-z]*")),
        *((line, ".git") for line in ("mv .git old", "shopt -s dotglob; rm -rf *", "cd .. && rm -rf *")),
        ("rm -rf .git/objects", ".git/objects"),
        ("rm -rf vendor", "vendor/lib/.git"),
        ("git -C vendor/lib stash clear", "vendor/lib/.git"),
        ("rm -rf .worktrees", ".worktrees/task"),
        ("echo > .worktrees/task/src/app.py", ".worktrees/task/src/app.py"),
        ("rm -rf inner", "inner"),
        ("rm -rf cloned/.venv", "cloned/.venv/src/fork/.git"),
        ("rm -rf cloned/node_modules/@scope", "cloned/node_modules/@scope/fork/.git"),
        ("git sparse-checkout set src", "tracked/dirty.bin"),
        ("rm skipped/f", "skipped/f"),
        *((f"git {words}", "tracked/dirty.bin") for words in ("reset --hard", "checkout .", "stash")),
        *((f"git {words}", "tracked/dirty.bin") for words in ("restore tracked", "switch -f task")),
        ("cd src && git reset --hard HEAD", "tracked/dirty.bin"),
        ("git checkout $FILE", "tracked/dirty.bin"),
        ("git checkout-index -af", "tracked/dirty.bin"),
        ("git rm -r tracked", "tracked/clean.bin"),
        ("rm .gitignore; git clean -fd", "data/big.bin"),
    ],
)
def test_uncovered_workspace_path_is_reported(project, line, expected):
    assert expected in get_losses(project, line).workspace_paths


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        *((line, "~/Letters") for line in ("rm -rf ~/Letters", 'rm -rf "$HOME"/Letters', "rm -rf letters/")),
        *((line, "~/Letters") for line in ("cd; rm -r Letters", "rmdir ${HOME}/Letters", "mv ~/Letters .")),
        *((line, "~/.bashrc") for line in ("echo > ~/.bashrc", "cp notes ~/.bashrc", "dd of=~/.bashrc")),
        *((line, "~/Letters/offer") for line in ("rm letters/*", "find ~ -name offer -delete")),
        ("rm -rf ../sibling", "../sibling"),
    ],
)
def test_outside_path_is_reported_unless_confined(project, line, expected):
    assert expected in get_losses(project, line).outside_paths
    assert not get_losses(project, line, writable_paths=[]).format_notes()
    assert expected in get_losses(project, line, writable_paths=[str(project.parent)]).outside_paths


@pytest.mark.parametrize(
    "line",
    [
        *("rm -rf $TARGET", 'rm -rf "$(./list)"', "rm $(cat notes)", "xargs rm < notes", "echo > $LOG"),
        *(
            'cd "$D" && rm -r build',
            'bash -c "rm -r $D"',
            "find $D -delete",
            "cp notes $D",
            "git clean -f $P",
        ),
        *('rm -rf "$(ls | grep x)/"', "while true; do cd x; done; rm -r x", "D=build; read D; rm -r $D"),
        *("D=build; D+=/../..; rm -r $D", "git --work-tree=.. clean -f", "ls | parallel rm", "rm -rf !(src)"),
        *("git submodule foreach 'git clean -fdx'", "rm -rf /proc/self/cwd/data", "f() { f; }; f"),
    ],
)
def test_unknown_target_is_unresolved(project, line):
    assert get_losses(project, line).unresolved_programs


@pytest.mark.parametrize(
    "line",
    ["git worktree remove --force .worktrees/task", "git submodule deinit -f .", "rsync -a src/ host:app"],
)
def test_removal_beyond_files_is_reported(project, line):
    assert get_losses(project, line).external_resources


@pytest.mark.parametrize(
    "line",
    [
        *("zstd data/big.bin", "awk 1 data/big.bin", "python3 -m venv --clear .venv", "7z l overwrites.zip"),
        *("curl -LO localhost/a.tgz", "patch -p1 < notes", "perl -Ilib x.pl data/big.bin"),
        *("rm -f *", "command -v rm", "ls /usr/bin | head"),
        *("rm -rf build", "rm -rf build/* dist *.egg-info", "rm -rf node_modules .venv src/__pycache__"),
        *("rm letters shortcut", "rm vendor/lib/f", "rm node_modules/pkg/big", "rmdir data", "rm -f ''"),
        *("pytest > log 2>&1", "make &>/dev/null", "echo a >&2", "echo a > /dev/stderr", "ls | tee -a log"),
        *("pytest > /tmp/new-scratch-file", "rm -rf /tmp/scratch-*", 'pytest > "log-$(date +%s).txt"'),
        *(
            'T=$(mktemp -d); trap \'rm -rf "$T"\' EXIT; cp -r src "$T"; cd "$T" && rm -rf src > log',
            "ls > log.$$",
        ),
        *("find . -name '*.pyc' -delete", "find . -type d -name __pycache__ -prune -exec rm -rf {} +"),
        *("find src -name '*.py' | xargs sed -i s/a/b/", "grep -rl a src | xargs sed -i s/a/b/"),
        *("git ls-files src | xargs rm", "find ~ -name x -exec grep a {} +", "./list | xargs wc -l"),
        *('for f in src/*.py; do mv "$f" "${f%.py}.txt"; done', 'sed -i "s/$A/$B/" src/app.py'),
        *("cd build && rm -rf *", "cd build; rm -rf ./*", "mkdir -p out && cd out && rm -rf *"),
        *(
            "cd out || exit 1; rm -rf *",
            "cp data/big.bin copy",
            "cp ~/.bashrc .",
            "cp notes data",
            "mv src lib",
        ),
        *("cp -r src/. .", "mv notes data/", "ln -s ~/Letters mail", "sed s/a/b/ data/big.bin > small"),
        *(
            "tar xf harmless.tar",
            "tar czf a.tgz data",
            "unzip -l overwrites.zip",
            "rsync -a --delete src/ build/",
        ),
        *(
            "git clean -fd src",
            "git clean -ffdxn",
            "git checkout src",
            "git checkout -b new",
            "git switch task",
        ),
        *("git restore tracked/clean.bin", "git rm --cached tracked/dirty.bin", "git reset", "git stash pop"),
        *(
            "git commit -m \"$(cat <<'E'\nrm -rf `rm -r data`\nE\n)\"",
            "cat > x.sh <<'E'\nrm -rf ~\nE",
            "echo rm -rf ~",
        ),
        *(
            'eval "$(pyenv init -)"',
            "source .venv/bin/activate && rm -r build",
            "$PYTHON x.py",
            "npm install",
        ),
        *("[[ a > b ]] && echo $((1 > 2))", "diff <(ls) <(ls src) | tee >(wc)", "pip install -e ."),
    ],
)
def test_reversible_line_has_no_loss(project, line):
    assert get_losses(project, line).format_notes() == []


@pytest.mark.parametrize(
    "line",
    [
        "for i in {1..3}; do rm parts/$i.bin; done",
        "for i in {001..500}; do rm parts/$i.bin; done",
        'for i in $(seq 3); do echo > "parts/$i.bin"; done',
        'F=parts/$(date +%d).bin; cp notes "$F"',
    ],
)
def test_generated_name_is_matched_against_existing_files(tmp_path, line):
    (tmp_path / "notes").touch()
    (tmp_path / "parts").mkdir()
    assert not get_losses(tmp_path, line).format_notes()
    (tmp_path / "parts/2.bin").write_bytes(bytes(2**21))
    assert get_losses(tmp_path, line).workspace_paths == {"parts/2.bin"}


def test_write_to_hard_link_is_reported_only_if_another_name_is_uncovered(tmp_path):
    (root := tmp_path / "root").mkdir()
    (root / "first").touch()
    os.link(root / "first", root / "second")
    assert not get_losses(root, "echo > first").format_notes()
    os.link(root / "first", tmp_path / "outside")
    assert get_losses(root, "echo > first").workspace_paths == {"first"}


def test_file_beyond_baseline_is_reported(tmp_path):
    (tmp_path / "small").write_bytes(b"1")
    for name in ("first", "second"):
        (tmp_path / name).write_bytes(bytes(100_000))
    assert not get_losses(tmp_path, "rm first small", Capture(workspace_bytes=300_000)).format_notes()
    assert get_losses(tmp_path, "rm first small", Capture(workspace_bytes=150_000)).workspace_paths == {
        "first"
    }


@pytest.mark.skipif(os.geteuid() == 0, reason="root can read every file")
def test_unreadable_file_is_reported(tmp_path):
    (tmp_path / "locked").touch(mode=0)
    assert get_losses(tmp_path, "rm -f locked").workspace_paths == {"locked"}


@pytest.mark.parametrize("entry", load_commands(), ids=lambda entry: entry.programs[0])
def test_destructive_command_matches_examples_only(project, entry):
    assert entry.examples
    assert entry.counterexamples
    for line in entry.examples:
        assert entry.destroys in get_losses(project, line).external_resources, line
    for line in entry.counterexamples:
        assert get_losses(project, line).format_notes() == [], line
