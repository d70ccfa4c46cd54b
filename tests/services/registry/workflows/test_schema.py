"""Validation of workflow.toml, goals and selectors."""

import pytest

from interlock.v1.delivery_pb2 import Goal
from interlock_common.workflows.archive import pack, unpack_archive
from interlock_common.workflows.schema import check_goal
from interlock_common.workflows.versions import Selector, parse_archive_version
from support.checks import assert_raises_reason
from support.manual import read_code_blocks
from support.packages import STEP, build_archive, build_tar, make_package_files, write_package

CHECK = '[[steps]]\nkind = "checkpoint"\nid = "check"\nretry = "work"\n'
VERIFY = 'prompt = "prompts/work.md"\nrole = '
GOAL = '[[goals]]\nname = "tests"\nverify_command = "true"\n'
SECOND = STEP.replace('"work"', '"more"')


@pytest.mark.parametrize(
    ("options", "key_path"),
    [
        ({"name": "Tidy Up"}, "name"),
        *(({"version": bad}, "version") for bad in ("1.0", "v1.0.0", "01.0.0", "1.0.0+a", "1.0.0\\n")),
        ({"more": STEP}, "steps.2.id"),
        ({"more": STEP.replace('"work"', '"a.b"')}, "steps.2.agent.id"),
        ({"more": SECOND.replace("worker", "nobody")}, "steps.2.role"),
        ({"more": SECOND.replace("work.md", "lost.md")}, "steps.2.prompt"),
        ({"more": SECOND.replace("prompts/", "../")}, "steps.2.agent.prompt"),
        *(
            ({"more": SECOND.replace("src/", bad)}, "steps.2.agent.paths.1")
            for bad in ("", "!", "#a", "./src", "../a", "[z-a]")
        ),
        ({"more": "keep = []"}, "steps.1.agent.keep"),
        ({"more": 'timeout = "soon"'}, "steps.1.agent.timeout"),
        ({"more": CHECK.replace("checkpoint", "gate")}, "steps.2"),
        ({"more": CHECK.replace('"work"', '"more"') + SECOND}, "steps.2.retry"),
        ({"more": CHECK + CHECK.replace('"check"', '"b"').replace('"work"', '"check"')}, "steps.3.retry"),
        ({"more": '[[steps]]\nkind = "person"\nid = "a"\nquestion = "?"\nretry = "a"'}, "steps.2.retry"),
        ({"more": '[[steps]]\nkind = "action"\nid = "a"\ncommand = " "'}, "steps.2.action.command"),
        ({"more": CHECK + "attempts = 6"}, "steps.2.checkpoint.attempts"),
        ({"more": CHECK + 'role = "judge"'}, "steps.2.prompt"),
        ({"more": CHECK + VERIFY + '"worker"'}, "steps.2.role"),
        (
            {"more": SECOND.replace("worker", "judge") + CHECK.replace("work", "more") + VERIFY + '"worker"'},
            "steps.3.role",
        ),
        ({"more": GOAL + GOAL}, "goals.2.name"),
        ({"more": GOAL + "verify_pattern = '(?=a)'"}, "goals.1.verify_pattern"),
        ({"more": '[roles.pilot]\nneeds = ["flight"]'}, "roles.pilot.needs.1"),
        ({"prompt": " \n"}, "steps.1.prompt"),
    ],
)
def test_invalid_workflow_error_names_key(options, key_path):
    with assert_raises_reason("INVALID_PACKAGE") as caught:
        unpack_archive(build_archive(**options))
    assert f"workflow.toml: {key_path}: " in caught.value.message


def test_planning_role_may_verify():
    more = SECOND.replace("worker", "judge") + CHECK.replace("work", "more") + VERIFY + '"worker"'
    contents = make_package_files(more=more)
    contents["workflow.toml"] = contents["workflow.toml"].replace(b'["src/"]', b"[]", 1)
    assert unpack_archive(build_tar(contents)).workflow.steps[2].role == "worker"


@pytest.mark.parametrize(
    "wrong", [{"name": "A b"}, {"verify_command": ""}, {"verify_pattern": "("}, {"protects": ["../a"]}]
)
def test_check_goal_applies_workflow_rules(wrong):
    good = {"name": "tests", "verify_command": "true", "verify_pattern": r"\d+", "protects": ["tests/"]}
    check_goal(Goal(**good))
    with assert_raises_reason("INVALID_REQUEST") as caught:
        check_goal(Goal(**good | wrong))
    assert next(iter(wrong)) in caught.value.message


@pytest.mark.parametrize("text", ["", "a@", "@1.0.0", "a@1", "a@^1.0.0", "../a", "a@1.0.0@latest"])
def test_malformed_selector_is_rejected(text):
    with assert_raises_reason("INVALID_REQUEST"):
        Selector.from_text(text)


def test_parse_archive_version_matches_exact_name():
    assert parse_archive_version("a-1-2.0.0-rc.1.tar", "a-1") == "2.0.0-rc.1"
    assert [parse_archive_version(file, "a") for file in ("a-1-2.0.0.tar", "1.0.0.tar", "a-1.0.0")] == [
        None
    ] * 3


def test_documented_workflow_is_valid(tmp_path):
    (document,) = read_code_blocks("workflows", "workflow.toml", "toml")
    write_package(
        tmp_path, {"workflow.toml": document.encode(), "prompts/fix.md": b"a", "prompts/review.md": b"b"}
    )
    assert unpack_archive(pack(tmp_path)).workflow.name == "fix-bug"
