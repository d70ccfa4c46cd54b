"""Presets, flags, every condition of a rule, and what is refused at load."""

import pytest

from interlock.errors import InterlockError
from interlock.v1 import action_pb2 as pb
from interlock.v1.executor_pb2 import Facts, Job
from interlock_guarded_action.policy.active import ActivePolicy
from support.manual import read_code_blocks
from support.shell import evaluate_line, get_decision, load_preset

READ, CREATE, DELETE = pb.EFFECT_READ, pb.EFFECT_CREATE, pb.EFFECT_DELETE


def evaluate_paths(policy, *paths, kinds=("edit",), effect=pb.EFFECT_MODIFY, via="", family="file", **fields):
    job = Job()
    job.requester.name, job.place.workspace.name = (
        fields.pop("who", "ada"),
        fields.pop("workspace", "project"),
    )
    job.proposal.family = family
    touched = [pb.TouchedPath(path=path, effect=effect, via=via) for path in paths]
    return policy.evaluate_action(job, Facts(kinds=kinds, paths=touched, **{"undoable": True} | fields))


@pytest.fixture
def load_policy(tmp_path):
    def load_text(text):
        (tmp_path / "policy.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return ActivePolicy(None, tmp_path)

    return load_text


def format_rule(decision, conditions, extends="review"):
    return f'extends = "{extends}"\n[[rule]]\nname = "mine"\ndecision = "{decision}"\n{conditions}\n'


@pytest.mark.parametrize(
    ("paths", "facts", "expected"),
    [
        (["a"], {"kinds": ["read"], "effect": READ}, "allow allow allow"),
        ([".claude/a"], {"kinds": ["read"], "effect": READ}, "allow allow allow"),
        (["a/.ENV"], {"kinds": ["read"], "effect": READ}, "ask ask ask"),
        (["a", ".env.example"], {}, "ask allow allow"),
        (["a"], {"undoable": False}, "ask ask allow"),
        (["a", "b.pem"], {}, "ask ask ask"),
        (["a"], {"via": ".env"}, "ask ask ask"),
        ([".interlock/policy.toml"], {}, "ask ask ask"),
        (["a"], {"family": "git", "kinds": ["diff"], "effect": READ}, "ask allow allow"),
        ([".env"], {"family": "git", "kinds": ["diff"], "effect": READ}, "ask ask ask"),
        ([], {"family": "git", "kinds": ["commit"]}, "ask ask allow"),
        *(
            (["a"], {"flags": [flag]}, "ask ask ask")
            for flag in pb.Flag.values()
            if flag not in (0, pb.FLAG_SET_UP)
        ),
        (["a"], {"flags": [pb.FLAG_SET_UP]}, "deny deny deny"),
    ],
)
def test_presets_give_expected_decisions(paths, facts, expected):
    decisions = [
        get_decision(evaluate_paths(load_preset(name), *paths, **facts))
        for name in ("review", "flow", "record")
    ]
    assert decisions == expected.split()


@pytest.mark.parametrize(
    ("condition", "matching_fields", "other_fields"),
    [
        ('who = "ci-*"', {"who": "ci-7"}, {"who": "ada"}),
        ('workspaces = "site"', {"workspace": "site@branch"}, {"workspace": "site2"}),
        ('family = "Git"', {"family": "git"}, {}),
        ('kinds = ["write", "mkdir"]', {"kinds": ["write"]}, {}),
        ('effects = "delete"', {"effect": DELETE}, {"effect": CREATE}),
        ("undoable = false", {"undoable": False}, {}),
        ('min_size = "1KiB"', {"size": 1024}, {"size": 1023}),
        ('max_size = "1KiB"', {"size": 1024}, {"size": 1025}),
    ],
)
@pytest.mark.parametrize("decision", ["allow", "ask", "deny"])
def test_rule_matches_only_if_condition_holds(
    load_policy, decision, condition, matching_fields, other_fields
):
    policy = load_policy(format_rule(decision, condition))
    result = evaluate_paths(policy, "a", **matching_fields)
    assert (get_decision(result), result.rule, evaluate_paths(policy, "a", **other_fields).rule) == (
        decision,
        "mine",
        "default",
    )


def test_allow_rule_must_cover_every_path_and_kind(load_policy):
    policy = load_policy(format_rule("allow", 'paths = ["/src/", "!*.lock"]\nkinds = ["edit"]'))
    assert get_decision(evaluate_paths(policy, "src/a", "src/b/c")) == "allow"
    for paths in (["src/a", "b"], ["SRC/a"], ["x/src/a"], ["src/a.lock"], ["src/.env"], []):
        assert get_decision(evaluate_paths(policy, *paths)) == "ask"
    assert get_decision(evaluate_paths(policy, "src/a", kinds=["edit", "delete"])) == "ask"


def test_deny_rule_matches_any_path_alias_and_overrides_allow(load_policy):
    policy = load_policy(format_rule("deny", 'paths = "vault/"', "record"))
    for paths, via in ((["a", "vault/b"], ""), (["VAULT/b"], ""), (["vault"], ""), (["a"], "vault/link")):
        assert get_decision(evaluate_paths(policy, *paths, via=via)) == "deny"
    assert get_decision(evaluate_paths(policy, "vaults/b")) == "allow"


def test_flagged_path_is_allowed_only_by_rule_with_that_flag(load_policy):
    policy = load_policy(
        'sensitive = "*.db"\n' + format_rule("allow", 'flags = "sensitive"\npaths = [".env.test", "a.db"]')
    )
    assert [evaluate_paths(policy, path).rule for path in (".env.test", ".env", "b.db")] == [
        "mine",
        "flagged",
        "flagged",
    ]
    assert evaluate_paths(policy, "a.db", flags=[pb.FLAG_HARD_LINK]).rule == "flagged"
    denying = load_policy(format_rule("deny", 'flags = "force-push"', "record"))
    assert [evaluate_paths(denying, flags=flags).rule for flags in ([pb.FLAG_FORCE_PUSH], [])] == [
        "mine",
        "everything",
    ]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        *((line, "allow") for line in ("npm test", "npm test -- -u 2>&1 | tail -5", "npm run lint:js && ls")),
        *((line, "allow") for line in ("rm build/a", "timeout 9 npm test")),
        *(
            (line, "ask")
            for line in ("npm tests", "npm", "npm test; touch a", "npm test > a", "A=1 npm test")
        ),
        *((line, "ask") for line in ("./npm test", "npm test $(ls)", "npm test .env", "rm build/../a", "")),
        *((line, "ask") for line in ("timeout 9 touch a", "npm --prefix x test", "> a")),
    ],
)
def test_allow_rule_requires_plain_line_and_every_command(load_policy, tmp_path, line, expected):
    policy = load_policy(
        format_rule("allow", 'commands = ["npm test", "npm run lint:*", "rm build/*", "timeout"]', "flow")
    )
    assert get_decision(evaluate_line(policy, tmp_path, line)) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        *((line, "deny") for line in ("rm -rf a", "rm a -f -r", "/bin/RM -vfr a", "a $(sudo rm -rf b) > c")),
        *((line, "deny") for line in ("npm publish", "npm --prefix x publish", "A=1 sh -c 'npm publish'")),
        *((line, "allow") for line in ("rm -r a", "echo rm -rf", "npm run publish")),
    ],
)
def test_deny_rule_matches_command_variants(load_policy, tmp_path, line, expected):
    policy = load_policy(format_rule("deny", 'commands = ["rm -rf", "npm publish"]', "record"))
    assert get_decision(evaluate_line(policy, tmp_path, line)) == expected


def test_read_only_false_matches_only_writing_commands(load_policy, tmp_path):
    policy = load_policy(format_rule("deny", "read_only = false", "record"))
    decisions = [get_decision(evaluate_line(policy, tmp_path, line)) for line in ("ls", "ls; touch a", "> a")]
    assert (decisions, get_decision(evaluate_paths(policy, "a"))) == (["allow", "deny", "deny"], "allow")


def test_flagged_command_is_allowed_by_rule_with_that_flag(load_policy, tmp_path):
    policy = load_policy(format_rule("allow", 'commands = "git push"\nflags = "irreversible"', "flow"))
    decisions = [
        get_decision(evaluate_line(policy, tmp_path, line)) for line in ("ls && git push", "git push -f")
    ]
    assert decisions == ["allow", "ask"]


def test_file_deny_rule_applies_to_commands(load_policy, tmp_path):
    (tmp_path / "vault").mkdir()
    (tmp_path / "vault/a").write_text("a")
    policy = load_policy(
        format_rule("deny", 'family = "file"\nkinds = "read"\neffects = "read"\npaths = "vault/"', "flow")
    )
    lines = ("cat vault/a", "grep -r a .", "cp vault/a b", "ls vault")
    assert [get_decision(evaluate_line(policy, tmp_path, line)) for line in lines] == ["deny"] * 3 + ["allow"]


def test_network_ban_applies_when_another_rule_decides(load_policy, tmp_path):
    policy = load_policy(format_rule("allow", 'commands = "pytest"\nnetwork = false'))
    results = [evaluate_line(policy, tmp_path, line) for line in ("pytest", "pytest; make", "make")]
    assert [(get_decision(result), result.offline) for result in results] == [
        ("allow", True),
        ("ask", True),
        ("ask", False),
    ]


@pytest.mark.parametrize(
    "line", ["pytest .env", "pytest > log", "A=1 pytest", "/bin/pytest", "pytest .git/x"]
)
def test_network_ban_applies_when_its_rule_cannot_allow(load_policy, tmp_path, line):
    result = evaluate_line(
        load_policy(format_rule("allow", 'commands = "pytest"\nnetwork = false')), tmp_path, line
    )
    assert (get_decision(result), result.offline) == ("ask", True)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ('fix(dates): don\'t drop `tz` (#12)\n\nIt cost $5, "really".', "allow"),
        ("$(touch x)", "allow"),
        ("EOF\ntouch x", "ask"),
        ('EOF)"; touch x; "', "ask"),
        ("1) `touch x`", "ask"),
    ],
)
def test_allow_rule_covers_commit_with_quoted_heredoc(load_policy, tmp_path, message, expected):
    line = f"git commit -m \"$(cat <<'EOF'\n{message}\nEOF\n   )\""
    policy = load_policy(format_rule("allow", 'commands = "git commit"'))
    assert get_decision(evaluate_line(policy, tmp_path, line)) == expected
    assert get_decision(evaluate_line(policy, tmp_path, line.replace("'EOF'", "EOF"))) == "ask"


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        (format_rule("deny", 'family = "termnal"'), "termnal"),
        (format_rule("deny", 'family = "git"\nkinds = "edit"'), "edit"),
        (format_rule("deny", 'kinds = "remove"'), "remove"),
        (format_rule("deny", 'flags = "secret"'), "secret"),
        (format_rule("deny", 'path = "a"'), "path"),
        (format_rule("deny", "paths = []"), "paths"),
        (format_rule("deny", 'paths = "../a"'), "../a"),
        (format_rule("deny", 'paths = "[z-a]"'), "z-a"),
        (format_rule("deny", 'paths = "[Z-a]"'), "z-a"),
        (format_rule("deny", 'paths = "*.[[:digit:]]"'), "[:digit:]"),
        pytest.param(
            format_rule("deny", f"paths = {[f'{n}' + '?' * 500 for n in range(60)]}"), "many", id="many"
        ),
        pytest.param("a = " + "[" * 2000, "nested", id="deep"),
        pytest.param("a = " + "9" * 5000, "digits", id="long"),
        (format_rule("deny", 'commands = "a && b"'), "a && b"),
        (format_rule("deny", 'commands = "a \'b"'), "commands"),
        (format_rule("deny", 'commands = "a"\nfamily = "git"'), "terminal"),
        (format_rule("allow", 'commands = "rm"\npaths = "build/"'), "paths"),
        (format_rule("deny", '[[rule]]\nname = "Mine"\ndecision = "ask"'), "Mine"),
        (format_rule("deny", "").replace("mine", "reads"), "reads"),
        (format_rule("allow", 'commands = "npm test"\nexamples = "npm test > log"'), "npm test > log"),
        (format_rule("deny", 'commands = "rm"\ncounterexamples = "sudo rm a"'), "sudo rm a"),
        (format_rule("deny", 'paths = "/a"\nexamples = "b/a"'), "b/a"),
        (format_rule("deny", 'examples = "a"'), "examples"),
        (format_rule("ask", "").replace("mine", "(frozen)"), "name"),
        ('outside_kinds = "deploy"', "FAMILY.KIND"),
        ("[[rule]", "TOML"),
    ],
)
def test_load_ineffective_rule_fails_and_names_cause(load_policy, text, expected_text):
    with pytest.raises(InterlockError) as caught:
        load_policy(text)
    assert (caught.value.reason, expected_text in caught.value.message) == ("INVALID_REQUEST", True)


def test_rule_matches_declared_outside_kind(load_policy):
    policy = load_policy(
        'outside_kinds = "deploy.ship"\n' + format_rule("deny", 'family = "deploy"\nkinds = "ship"')
    )
    assert get_decision(evaluate_paths(policy, family="deploy", kinds=["ship"])) == "deny"


def test_documented_example_loads_with_bom_and_crlf(load_policy, tmp_path):
    (text,) = read_code_blocks("policy", "Rules", "toml")
    policy = load_policy(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert [get_decision(evaluate_line(policy, tmp_path, line)) for line in ("pytest", "npm publish")] == [
        "allow",
        "deny",
    ]
