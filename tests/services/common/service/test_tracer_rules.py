"""Which paths a tracer skips, and which the built-in `(set-up)` rule blocks."""

import marshal
import os

import pytest

from interlock_common.config.settings import Capture
from interlock_common.service.tracer_rules import build_tracer_rules
from interlock_common.tracer.write_rules import MODIFY, WriteRules


def build_rules(directory, environment=None, **options):
    data = build_tracer_rules(
        skip_paths=[*Capture().skip_paths, str(directory)],
        home=directory / "user/.interlock",
        root=str(directory / "project"),
        environment={"HOME": str(directory / "user"), **(environment or {})},
        **options,
    )
    return WriteRules(marshal.loads(marshal.dumps(data)))


def find_rule_name(rules, path, **options):
    path = os.fsencode(path)
    rule = rules.is_covered(path) and rules.find_blocking_rule(path, MODIFY, **options)
    return rule[0] if rule else None


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/dev/null", False),
        ("/devices/a", True),
        ("scratch", False),
        ("project", True),
        ("project/.cache/a", True),
        ("project-2/a", False),
        ("user/notes.md", True),
        ("user/.cache/pip/a", False),
        ("user/.cache-notes", True),
        ("user/.claude.json.tmp.12", False),
        ("user/.claude/projects/a.jsonl", False),
        ("user/.claude/CLAUDE.md", True),
        ("user/.claude/settings.json", True),
        ("user/.interlock/temporary/a", False),
    ],
)
def test_is_covered_default_skip_paths(tmp_path, path, expected):
    assert build_rules(tmp_path).is_covered(os.fsencode(tmp_path / path)) == expected


@pytest.mark.parametrize("directory", ["project", "project/build", "user"])
def test_is_covered_tmpdir_never_hides_workspace_or_user_home(tmp_path, directory):
    rules = build_rules(tmp_path, {"TMPDIR": str(tmp_path / directory)})
    assert rules.is_covered(os.fsencode(tmp_path / directory / "a"))


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("user/.interlock/policy.toml", "(set-up)"),
        ("user/.codex/config.toml", "(set-up)"),
        ("codex/hooks.json", "(set-up)"),
        ("project/.claude/settings.local.json", "(set-up)"),
        ("project/web/.claude/settings.json", "(set-up)"),
        ("project/.claude/commands/review.md", None),
        ("project/node_modules/a/.claude/settings.json", None),
        ("user/.interlock/temporary/a", None),
    ],
)
def test_set_up_rule_blocks_home_and_loaded_hook_files(tmp_path, path, expected):
    environment = {"CODEX_HOME": str(tmp_path / "codex")}
    rules = build_rules(tmp_path, environment, working_directory=str(tmp_path / "project/web/src"))
    assert find_rule_name(rules, tmp_path / path) == expected


def test_set_up_rule_blocks_symlinked_hook_file_and_its_target(tmp_path):
    symlink, target = tmp_path / "user/.claude/settings.json", tmp_path / "user/dotfiles/claude.json"
    symlink.parent.mkdir(parents=True)
    symlink.symlink_to(target)
    rules = build_rules(tmp_path)
    assert [find_rule_name(rules, path) for path in (symlink, target)] == ["(set-up)"] * 2


def test_set_up_rule_exempts_agent_process_and_reviewer_from_hook_files_only(tmp_path):
    hook_file, home_file = tmp_path / "user/.claude/settings.json", tmp_path / "user/.interlock/a"
    agent_rules = build_rules(tmp_path, is_agent_process=True)
    assert find_rule_name(agent_rules, hook_file, is_top_level=True) is None
    assert find_rule_name(agent_rules, hook_file) == "(set-up)"
    assert find_rule_name(agent_rules, home_file, is_top_level=True) == "(set-up)"
    assert find_rule_name(build_rules(tmp_path), hook_file, is_top_level=True) == "(set-up)"
    reviewer_rules = build_rules(tmp_path, is_reviewer=True)
    assert find_rule_name(reviewer_rules, hook_file) is None
    assert find_rule_name(reviewer_rules, home_file) == "(set-up)"
