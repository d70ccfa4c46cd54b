"""A command's line decides whether undo may delete files that a scan can't prove to be duplicates."""

import pytest

from support.checks import read_tree

SETUP = """
mkdir -p ../outside/package .venv/lib; echo vendored > ../outside/package/index.js; echo fix > .venv/lib/p.py
touch -d 2020-01-01 ../outside/package/index.js; tar cf ../package.tar -C ../outside package; echo 1 > removed
"""


def run_line(harness, line):
    action_id = harness.begin_capture(line=line)
    harness.run_shell(line)
    harness.end_capture(action_id)
    return action_id


@pytest.mark.parametrize(
    "line",
    ["tar xf ../package.tar", "mkdir v && cat ../package.tar | tar x -C v", "cp -a ../outside/package ."],
)
def test_undo_of_extraction_or_copy_deletes_new_files(harness, line):
    harness.run_shell(SETUP)
    expected = read_tree(harness.root)
    harness.undo_actions(run_line(harness, line))
    assert read_tree(harness.root) == expected


@pytest.mark.parametrize(
    ("line", "copy_path"),
    [
        ("tar xf ../package.tar; rm ../package.tar removed", "package/index.js"),
        ("cp -a ../outside/package .; echo $(rm -r ../outside/package removed)", "package/index.js"),
        ("gzip -c .venv/lib/p.py > p.gz; rm .venv/lib/p.py removed", "p.gz"),
        ("tar czf p.tgz --remove-files .venv/lib/p.py removed", "p.tgz"),
    ],
)
def test_undo_of_line_with_removal_retains_copy(harness, line, copy_path):
    harness.run_shell(SETUP)
    harness.undo_actions(run_line(harness, line))
    assert (harness.root / "removed").exists()
    assert (harness.root / copy_path).exists()


def test_undo_after_bytecode_removal_deletes_new_file(harness):
    harness.run_shell("mkdir __pycache__")
    harness.undo_actions(run_line(harness, "rm -f __pycache__/*.pyc; echo 1 > report"))
    assert not (harness.root / "report").exists()
