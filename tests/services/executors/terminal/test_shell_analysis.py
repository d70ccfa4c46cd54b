"""The commands, paths and flags that analysis derives from a shell line."""

import os
import shutil

import pytest

from interlock.v1 import action_pb2 as pb
from support.checks import require_available
from support.shell import analyze_line, evaluate_line, get_decision, load_preset, make_project, run_git


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return make_project(tmp_path_factory.mktemp("shell"))


def get_words(facts):
    return [list(command.words) for command in facts.commands]


def evaluate_preset(preset, root, line):
    return get_decision(evaluate_line(load_preset(preset), root, line))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("a && b || c; d | e\nf", [["a"], ["b"], ["c"], ["d"], ["e"], ["f"]]),
        ("""a 'b c' "d\\"e" f\\ g h'i'"j" '' "k$" """, [["a", "b c", 'd"e', "f g", "hij", "", "k$"]]),
        ("a 2>&1 >/dev/null b </dev/null", [["a", "b"]]),
        ("a <<'E' | b\n$(c) `d`\nE\ne", [["a"], ["b"], ["e"]]),
        (
            "a \\\n  -b # c\n\nd *.py HEAD@{1} HEAD~2 é",
            [["a", "-b"], ["d", "*.py", "HEAD@{1}", "HEAD~2", "é"]],
        ),
    ],
)
def test_plain_line_yields_same_words_as_bash(root, line, expected):
    facts = analyze_line(root, line)
    assert get_words(facts) == expected
    assert all(command.plain for command in facts.commands)


@pytest.mark.parametrize(
    "line",
    [
        *("ls > x", "ls >> x", "ls < f", "ls >&x", "ls 3>&1", "ls &", "ls |& cat", "! ls", "(ls)", "{ ls; }"),
        *("ls $A", 'ls "$A"', "ls `a`", "ls ~", "ls a=~", "ls {a,b}", "ls [a]", "ls $'a'", "A=1 ls", "l*"),
        *("cat <<E\na\nE", "cat <<'E'\na", "cat <<'E'\n E\nls\nE", "cat <<<a", "ls 'a", "ls &&", "ls\r\nls"),
        *("l\\\ns", "ls\n\\rm f", "ls() { a; }; ls", "ls \0"),
    ],
)
def test_unsupported_construct_makes_line_not_plain(root, line):
    assert not any(command.plain or command.read_only for command in analyze_line(root, line).commands)
    assert evaluate_preset("flow", root, line) == "ask"


@pytest.mark.parametrize(
    "line",
    [
        *("echo $(git push)", "echo `git push`", 'echo "${a:-`git push`}"', "cat <<E\n`git push`\nE"),
        *("cat <<E\n$(git push)\nE", "(cd x; git push) &", "if a; then git push; fi", "cat <(git push)"),
        *("A=$(git push)", "A=1 git push", "env -u B A=1 git push", "sudo -u me timeout 5 git push"),
        *("a | xargs -n 1 git push", "bash -lc 'a; git push'", "sh <<'E'\ngit push\nE", "eval 'git push'"),
        *("git -C x -c a=b --no-pager push", "/usr/bin/git push", "g\\\nit push", "ls\n\\git push"),
        *("find . -exec git push \\;", 'git "push" $REMOTE', "git push >log 2>&1", "uv run git push"),
    ],
)
def test_wrapped_push_is_flagged(root, line):
    assert analyze_line(root, line).flags == [pb.FLAG_IRREVERSIBLE]
    assert evaluate_preset("record", root, line) == "ask"


@pytest.mark.parametrize(
    "line",
    [
        "git stash push",
        "git commit -m push",
        "echo git push",
        "cat <<'E' >x\n`git push`\nE",
        "git log $A push",
    ],
)
def test_push_as_argument_is_not_flagged(root, line):
    assert analyze_line(root, line).flags == []


@pytest.mark.parametrize(
    "push_arguments", ["-f", "-uf o", "o --force-with-lease=a", "o +a", "o :a", "--delete o a", "--mirror"]
)
def test_overwriting_push_is_flagged_as_force_push(root, push_arguments):
    assert pb.FLAG_FORCE_PUSH in analyze_line(root, f"git push {push_arguments}").flags


@pytest.mark.parametrize(
    "line",
    [
        *("ls -la && cat f | wc -l", "head -5 f; tail -n 2 'two words'", "pwd; echo .env; true", "ls .env"),
        *("sort -u f | uniq -c", "diff -u f src/app.py", "stat f", "sed -n 1,5p f", "sed -n '/^a/,+2p' f"),
        *(
            "grep -rn a src",
            "grep -r a . --include='*.py'",
            "grep -e .env f",
            "cat src/*.py",
            "cat deep/x.py",
        ),
        *("find . -name '*.py' -not -path './.git/*'", "cd src && cat ../f", "cd src && grep -r a ."),
        *(
            "git status -sb",
            "git log --oneline -5",
            "git diff src",
            "git diff --stat",
            "git show",
            "git branch",
        ),
        *("git show HEAD~1:f", "git -C src log -p -1", "git diff HEAD~1..HEAD -- f", "git blame -L 1,2 f"),
    ],
)
def test_read_only_line_is_allowed_by_flow_and_held_by_review(root, line):
    assert (evaluate_preset("flow", root, line), evaluate_preset("review", root, line)) == ("allow", "ask")


@pytest.mark.parametrize(
    "line",
    [
        *("sort -o x f", "sort --out=x f", "uniq f x", "sed -i s/a/b/ f", "sed -n '1w x' f", "tail -f f"),
        *(
            "find . -delete",
            "find -L .",
            "grep -R a src",
            "grep -f .env f",
            "diff -r src odd",
            "diff src odd",
        ),
        *("cat ../outside", "cat away", "cat up/outside", "cat /etc/hostname", "ls ..", "cat .*/outside"),
        *(
            "cd odd && sort *",
            "uniq odd/*",
            "cd .. && ls",
            "cd",
            "cd deep && cat ../app.py",
            "cd src; cat ../f",
        ),
        *("cd src | cat ../outside", "true || cd src && cat ../outside", "cat /proc/self/cwd/f", "./ls"),
        *("git branch new", "git stash", "git diff --output=x", "git -c a=b status", "git diff f ../outside"),
        *("git show HEAD^{tree}", "git status -v", "env ls", "touch x"),
    ],
)
def test_line_that_may_write_or_leave_workspace_is_not_read_only(root, line):
    assert not all(command.read_only for command in analyze_line(root, line).commands)


@pytest.mark.parametrize(
    ("line", "path"),
    [
        *((line, ".env") for line in ("cat .env", "cat alias", "cat .e*", "grep -r a", "wc < .env")),
        *((line, ".env") for line in ("cd src && head ../.env", "cd nowhere; cat .env", "grep -e a .env")),
        *((line, "keys/site.pem") for line in ("git diff", "git log -p", "git show HEAD~1", "cat k*/*")),
        *((line, "keys/site.pem") for line in ("git show HEAD:keys/site.pem", "git diff --stat -p")),
        ("cd src && git diff", "keys/site.pem"),
    ],
)
def test_line_that_may_print_secret_records_sensitive_read(root, line, path):
    flagged = [touched for touched in analyze_line(root, line).paths if pb.FLAG_SENSITIVE in touched.flags]
    assert (path, pb.EFFECT_READ) in {(touched.path, touched.effect) for touched in flagged}
    assert evaluate_preset("record", root, line) == "ask"


@pytest.mark.parametrize(
    ("line", "flag"),
    [
        *(
            (line, pb.FLAG_SENSITIVE)
            for line in ("cp .env x", "cp alias x", "a --env-file=.env", "rm keys/*")
        ),
        *((line, pb.FLAG_SENSITIVE) for line in ("cat ~/.ssh/id_rsa", "cp .env{,.bak}", 'a "$PWD/.env"')),
        *((line, pb.FLAG_SENSITIVE) for line in ("for a in .env; do b; done", "bash -c 'source .env'")),
        ("echo > .claude/settings.json", pb.FLAG_CONFIGURATION),
        ("cat */*", pb.FLAG_SENSITIVE),  # The glob also matches outside the workspace.
        ("> .mcp.json", pb.FLAG_CONFIGURATION),
        ("mkdir a && cd a && tee ../.Interlock/policy.toml", pb.FLAG_CONFIGURATION),
        *((line, pb.FLAG_GIT_DIRECTORY) for line in ("rm -rf .git", "cat .git/config", "a > src/../.GIT/x")),
        ("cat twin", pb.FLAG_HARD_LINK),
    ],
)
def test_line_with_protected_path_is_flagged(root, line, flag):
    facts = analyze_line(root, line)
    assert flag in {*facts.flags, *(flag for path in facts.paths for flag in path.flags)}
    assert evaluate_preset("record", root, line) == "ask"


@pytest.mark.parametrize(
    "line",
    [
        "git commit -m 'ignore my.env'",
        "echo .env >> .gitignore",
        "git clone https://example.com/a.git",
        "rm -r src",
    ],
)
def test_non_path_text_is_allowed_by_record(root, line):
    assert evaluate_preset("record", root, line) == "allow"


def test_recursive_search_records_only_watched_paths(root):
    assert [touched.path for touched in analyze_line(root, "grep -r a .").paths] == [
        ".env",
        "keys/site.pem",
        "twin",
    ]


def test_rg_decision_depends_on_searched_files(root):
    require_available(shutil.which("rg"), "ripgrep")
    lines = [
        "rg a -t py",
        "rg a src",
        "rg --files",
        "rg a",
        "rg -uu a -g '!keys' -g '!twin'",
        "rg --pre x a src",
    ]
    assert [evaluate_preset("flow", root, line) for line in lines] == ["allow"] * 3 + ["ask"] * 3


def test_git_show_of_blob_hash_is_not_read_only(root):
    assert (
        evaluate_preset("flow", root, f"git show {run_git(root, 'rev-parse', 'HEAD:keys/site.pem')}") == "ask"
    )


def test_program_shadowed_by_workspace_is_not_read_only(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"bin:{os.environ['PATH']}")
    assert evaluate_preset("flow", tmp_path, "ls") == "allow"
    (tmp_path / "bin").mkdir()
    shutil.copy(shutil.which("true"), tmp_path / "bin/ls")
    assert evaluate_preset("flow", tmp_path, "ls") == "ask"


def test_git_with_untrusted_config_is_not_read_only(tmp_path):
    root = make_project(tmp_path)
    (root / "src/HEAD").write_text("ref: refs/heads/main\n")
    assert (
        evaluate_preset("flow", root, "git status"),
        evaluate_preset("flow", root, "git -C src status"),
    ) == ("allow", "ask")
    run_git(root, "config", "core.fsmonitor", "./watch")
    assert evaluate_preset("flow", root, "git status") == "ask"


@pytest.mark.parametrize(
    "line",
    ["a;" * 5000, "eval " * 100 + "a", "echo " + "$(a " * 3000 + ")" * 3000, "cat <<E >x; git push\na\nE"],
    ids=["long", "wrapped", "deep", "misread"],
)
def test_unanalyzable_line_is_flagged_too_complex(root, line):
    assert pb.FLAG_TOO_COMPLEX in analyze_line(root, line).flags
    assert evaluate_preset("record", root, line) == "ask"
