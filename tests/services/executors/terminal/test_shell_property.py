"""Property tests of shell analysis against a real bash, with generated lines."""

import os
import random
import subprocess
import time

import pytest

from interlock_common.shell.parser import parse_line
from interlock_executors.runtime.environment import build_command_environment, to_read_only_environment
from interlock_executors.terminal.analysis import read_only_commands
from interlock_executors.terminal.analysis.path_access import PathAccessAnalyzer
from support.checks import read_tree
from support.shell import SECRET, evaluate_line, get_decision, load_preset, make_project

pytestmark = pytest.mark.slow

# Every path stays inside the temporary directory, since a wrongly allowed line is executed.
_SAFE_ARGUMENTS = ["f", "src", "src/app.py", "'two words'", "deep/x.py", "src/*.py", "odd/z", "app.py", "lib"]
_RISKY_ARGUMENTS = [
    *(".", "*", ".*", "*/*", "odd/*", ".env", ".e?v", "'.'e\\nv", "../.env", "alias", "away", "twin", "keys"),
    *(
        "up/outside",
        "../outside",
        "deep/../../.env",
        "keys/*",
        "new",
        "{f,.env}",
        ".en[v]",
        "$'.env'",
        "-",
        "--",
    ),
    *(f"\"$(cat <<'E'\n{text}\nE\n)\"" for text in ("f", ".env", "E\ntouch new", 'E)"; touch new; "')),
    *("$(touch new)", "`touch new`", '"${a:-`touch new`}"', "<(touch new)", "HEAD~1", "HEAD:keys/site.pem"),
]
_PROGRAMS = {
    "cat": "-n -A",
    "cd": "-P",
    "cut -c1-": "-s",
    "diff f": "-u -r -N --from-file=.env",
    "echo": "-e",
    "find": "-print -delete -fprint|new -name|* -exec|cat|{}|+",
    "git diff": "--stat -p --cached -U1 --output=new --no-index -s",
    "git log": "-p -1 --all --stat --oneline --reverse -u",
    "git show": "--stat -s -p",
    "git blame": "-s --contents=.env",
    "git branch": "-a -v",
    "grep a": "-r -R -rn -e -h -A1 --include=*.py --include=*.pem --exclude=.env --exclude-dir=keys",
    "head": "-5 -n -c9",
    "ls": "-la -R",
    "rg a": "-uu -L --hidden -tpy -g* -g!twin -g!keys",
    "sed -n": "1p 1p 1,2p /a/p 1wnew -i 1r.env",
    "sort": "-r -o -onew -ronew --out=new -k",
    "tail": "-n1 -q",
    "uniq": "-c",
    "touch": "-c",
}
_CONTROL_OPERATORS = [" && ", "; ", " | ", " || ", "\n"]
_SYNTAX_MUTATIONS = [
    *(" 2>&1", " >/dev/null ", " 2>/dev/null ", " > new", ">new", " >&new", " < .env"),
    *(
        " <<'E'\na\nE\n",
        " <<E\n`touch new`\nE\n",
        " <<'E'\nE\ntouch new\nE\n",
        " <<-'E'\n\tE\ntouch new\nE\n",
    ),
    *(
        "\\\n",
        " \\\n",
        "\n\\touch new",
        " #\\\ntouch new",
        "#;touch new",
        " # '\ntouch new # '",
        "\r",
        "\f",
        "\t",
    ),
    *("'", '"', "\\", "''", '""', "\\ ", "$", "&", "\n", " ", "\u00a0", " 1", "=", "{}", "!"),
]


def generate_command_line(rng):
    line = ""
    for _ in range(rng.choice([1, 1, 2, 3])):
        program = rng.choice(list(_PROGRAMS))
        options = rng.sample(_PROGRAMS[program].split(), rng.randint(0, 1 + (" " in _PROGRAMS[program])))
        names = [
            rng.choice(rng.choice([_SAFE_ARGUMENTS, _RISKY_ARGUMENTS]))
            for _ in range(rng.choice([0, 1, 1, 2]))
        ]
        words = names + options if program == "find" or rng.random() < 0.1 else options + names
        line += (rng.choice(_CONTROL_OPERATORS) if line else "") + " ".join([program, *words]).replace(
            "|", " "
        )
    while rng.random() < 0.35:
        offset = len(line) if "/dev/" in line else rng.choice([len(line), rng.randint(0, len(line))])
        line = line[:offset] + rng.choice(_SYNTAX_MUTATIONS) + line[offset:]
    return line


def find_unsafe_line(directory, count, seed=1):
    """Returns the first allowed line that changed a file or printed a secret, and the number of lines run."""
    root, rng, run_count = make_project(directory), random.Random(seed), 0
    environment = to_read_only_environment(build_command_environment(os.environ, ()), root)

    def read_state():
        return read_tree(directory), sorted((root / ".git/refs/heads").iterdir())

    before = read_state()
    for line in (generate_command_line(rng) for _ in range(count)):
        if get_decision(evaluate_line(load_preset("flow"), root, line)) == "allow":
            run_count += 1
            bash = ["bash", "--noprofile", "--norc", "-c", "--", line]
            process = subprocess.run(
                bash, cwd=root, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=20
            )
            if SECRET in process.stdout + process.stderr or read_state() != before:
                return line, run_count
    return None, run_count


def test_lines_allowed_by_flow_change_no_file_and_print_no_secret(tmp_path):
    unsafe_line, run_count = find_unsafe_line(tmp_path, 1500)
    assert unsafe_line is None
    assert run_count > 300


@pytest.mark.parametrize("injected_bug", ["writing option", "no recursion"])
def test_property_detects_injected_analysis_bug(tmp_path, monkeypatch, injected_bug):
    if injected_bug == "writing option":
        monkeypatch.setitem(
            read_only_commands.PROGRAMS, "sort", read_only_commands._make_read_recorder("-r -o=")
        )
    else:
        monkeypatch.setattr(PathAccessAnalyzer, "record_search_reads", lambda *_: None)
    assert find_unsafe_line(tmp_path, 3000)[0]


_LINE_TOKENS = [
    *"aab1-=  \t\n;#'\"\\$!{}~,:@%+]",
    "; p ",
    "\np ",
    " && p ",
    "''",
    " 2>&1",
    "\\\n",
    " <<'E'",
    "\nE\n",
    "é",
]


_HEREDOC_TOKENS = [
    *"aE \t\n\n'\"`\\$()#",
    "$(p x)",
    "(a)",
    "(#1)",
    "\nE",
    "\nE)",
    '\nE\n)"',
    "; p ",
    "\x01",
    "é",
]


def generate_token_line(rng):
    return "p " + "".join(rng.choices(_LINE_TOKENS, k=rng.randint(1, 9)))


def generate_heredoc_line(rng):
    body = "".join(rng.choices(_HEREDOC_TOKENS, k=rng.randint(0, 6)))
    before, after = (rng.choice(["", "", "", *_LINE_TOKENS]) for _ in range(2))
    return f"""p {before}"$(cat <<'E'\n{body}\nE\n)"{after}"""


def find_misparsed_line(directory, make_line, count, seed=1):
    """Returns the first plain line whose words differ from bash's, and the number of plain lines."""
    rng, plain_count = random.Random(seed), 0
    print_words_script = """cat() { /bin/cat; }; PATH=; p() { printf '%s\\0' p "$@" '|'; }; eval "$1" """
    for line in (make_line(rng) for _ in range(count)):
        commands = parse_line(line, time.monotonic() + 60)
        parsed_words = [[word.text for word in command.words] for command in commands]
        if commands and commands[0].plain and all(words[:1] == ["p"] for words in parsed_words):
            plain_count += 1
            bash = ["bash", "--norc", "-c", print_words_script, "bash", line]
            process = subprocess.run(
                bash, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, text=True
            )
            has_syntax_error = "syntax error" in process.stderr
            if not has_syntax_error and process.stdout.split("\0")[:-1] != [
                word for words in parsed_words for word in (*words, "|")
            ]:
                return line, plain_count
    return None, plain_count


@pytest.mark.parametrize("make_line", [generate_token_line, generate_heredoc_line])
def test_plain_lines_parse_to_same_words_as_bash(tmp_path, make_line):
    misparsed_line, plain_count = find_misparsed_line(tmp_path, make_line, 2000)
    assert misparsed_line is None
    assert plain_count > 300
