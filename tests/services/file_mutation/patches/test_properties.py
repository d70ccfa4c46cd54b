"""Property tests of patches on generated trees, with git as the oracle, and fuzzing with damaged patches."""

import random

import pytest

from interlock import InterlockError
from support.checks import read_tree
from support.patches import create_git_diff, preview_patched_tree, replace_tree, run_git

NAMES = ["a", "b", "d", "d/a", "d/e", "d/e/f", "a/b", "x y", "x b/y", "é", 'q"\t', "-n"]
LINES = [b"a\n", b"b\n", b"\n", b"- \n", b"-- a/f\n", b"++ b/f\n", b"@@ -1 +1 @@\n", b"```\n", b"\\ x\n"]
LINES += [b"c\r\n", b"\xfc\n", "é\n".encode(), b"\xef\xbb\xbfa\n", b"a\x0cb\rc\n", b"*** End Patch\n"]
OPTIONS = [["-M"], ["-C", "-C"], ["--no-renames"], ["-U1"], ["-U0"], ["--no-prefix"], ["--full-index"]]
FRAGMENTS = [
    b"@@",
    b"-",
    b"+",
    b" ",
    b"\n",
    b"\r",
    b"\0",
    b"\xff",
    b'"',
    b"\\",
    b"/",
    b"9" * 30,
    b"/dev/null",
]


def _generate_content(rng):
    kind = rng.random()
    if kind < 0.1:
        return rng.choice(NAMES)
    data = b"\0" + rng.randbytes(300) if kind < 0.25 else b"".join(rng.choices(LINES, k=rng.randrange(25)))
    return rng.choice([0o644, 0o644, 0o755]), data[:-1] if rng.random() < 0.2 else data


def _edit_randomly(rng, value):
    if isinstance(value, str):
        return value
    lines = value[1].splitlines(keepends=True)
    for _ in range(rng.randrange(4)):
        index = rng.randint(0, len(lines))
        lines[index : index + rng.randrange(3)] = rng.choices(LINES, k=rng.randrange(3))
    return rng.choice([value[0], value[0], 0o755]), b"".join(lines)


def _remove_path_conflicts(files):
    return {name: files[name] for name in files if not any(other.startswith(f"{name}/") for other in files)}


def generate_trees(rng):
    before = _remove_path_conflicts({name: _generate_content(rng) for name in rng.sample(NAMES, 7)})
    after = {name: _edit_randomly(rng, value) for name, value in before.items() if rng.random() < 0.6}
    for name in rng.sample(NAMES, 3):
        after[name] = (
            _edit_randomly(rng, rng.choice(list(before.values())))
            if rng.random() < 0.6
            else _generate_content(rng)
        )
    return before, _remove_path_conflicts(after)


def corrupt_patch(rng, diff):
    lines = diff.splitlines(keepends=True)
    for _ in range(rng.randint(1, 3)):
        index, other_line = rng.randrange(len(lines)), rng.choice(lines)
        split_offset = rng.randint(0, len(lines[index]))
        prefix, suffix = lines[index][:split_offset], lines[index][split_offset:]
        lines[index] = rng.choice(
            [b"", other_line, lines[index] + other_line, prefix, prefix + rng.choice(FRAGMENTS) + suffix[1:]]
        )
    return b"".join(lines)


@pytest.mark.parametrize("seed", range(42))
def test_patch_from_git_diff_reproduces_target_tree(tmp_path, seed):
    before, after = generate_trees(random.Random(seed))
    diff = create_git_diff(tmp_path / "root", before, after, *OPTIONS[seed % len(OPTIONS)])
    replace_tree(tmp_path / "expected", after)
    assert preview_patched_tree(tmp_path / "root", diff) == read_tree(tmp_path / "expected")


@pytest.mark.parametrize("seed", range(10))
def test_patch_shifted_hunks_match_git_apply(tmp_path, seed):
    rng = random.Random(seed)
    old = [b"%d\n" % rng.randrange(8) for _ in range(300)]
    new = [b"changed\n" if number % 50 == 25 else line for number, line in enumerate(old)]
    diff = create_git_diff(tmp_path, {"f": b"".join(old)}, {"f": b"".join(new)})
    for index in range(250, -1, -50):
        old[index : index + rng.randrange(9)] = [b"later\n"] * rng.randrange(9)
    replace_tree(tmp_path, {"f": b"".join(old)})
    actual = preview_patched_tree(tmp_path, diff)
    run_git(tmp_path, "apply", stdin=diff)
    assert actual == read_tree(tmp_path)


@pytest.mark.parametrize("seed", range(6))
def test_patch_corrupted_never_causes_internal_error(tmp_path, seed):
    rng = random.Random(seed)
    diff = create_git_diff(tmp_path, *generate_trees(rng), "-C")
    diff += (
        b"*** Begin Patch\n*** Add File: n\n+1\n*** Update File: n\n*** Move to: m\n@@ 1\n-1\n*** End Patch\n"
    )
    reasons = set()
    for _ in range(150):
        try:
            preview_patched_tree(tmp_path, corrupt_patch(rng, diff))
        except InterlockError as error:
            reasons.add(error.reason)
    assert "INVALID_PATCH" in reasons
    assert not reasons & {"INTERNAL", "STORAGE_FAILED"}
