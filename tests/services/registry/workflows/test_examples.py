"""The example workflows."""

import re
import subprocess

import pytest
import re2

from interlock_common.workflows.archive import pack, unpack_archive
from interlock_common.workspace.patterns import PathMatcher
from support.commands import require_bubblewrap
from support.deliveries import FIX, DeliveryServer
from support.fake_agent import make_tool_step, make_verdict_step
from support.locations import REPOSITORY_ROOT
from support.packages import write_package

EXAMPLES = REPOSITORY_ROOT / "examples/workflows"


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    require_bubblewrap()
    with DeliveryServer(tmp_path_factory.mktemp("examples")) as running:
        yield running


def start_example_delivery(server, name):
    package = unpack_archive(pack(EXAMPLES / name))
    server.write_files({".interlock/roles.toml": server.fake_agent.render_roles(*package.workflow.roles)})
    server.reviewer.publish_workflow(package.archive)
    return server.reviewer.create_delivery(name, "Make the answer right.")


def build_minimal_proposal():
    """Returns the shortest proposal that satisfies the design prompt."""
    headings = re.findall(r"^- `(## .*?)`", (EXAMPLES / "system-design/prompts/design.md").read_text(), re.M)
    return "\n".join([*headings, "- R1: Fast.", "### Option A: One", "### Option B: Two", ""])


def test_system_design_goals_match_its_prompt(tmp_path):
    package = unpack_archive(pack(EXAMPLES / "system-design"))

    def list_unmet_goals(text):
        write_package(tmp_path, {"docs/design/proposal.md": text.encode()})
        return [goal.name for goal in package.workflow.goals if not is_met(goal)]

    def is_met(goal):
        result = subprocess.run(goal.verify_command, shell=True, cwd=tmp_path, capture_output=True, text=True)
        return result.returncode == 0 and re2.search(goal.verify_pattern, result.stdout)

    proposal_text = build_minimal_proposal()
    assert list_unmet_goals(proposal_text) == []
    assert list_unmet_goals("") == ["sections", "requirements", "options"]
    assert list_unmet_goals(proposal_text.replace("## Rollout", "")) == ["sections"]
    assert list_unmet_goals(proposal_text.replace("### Option B", "")) == ["options"]


def test_system_design_rewrites_only_its_proposal():
    must_keep = PathMatcher(
        unpack_archive(pack(EXAMPLES / "system-design")).workflow.steps[1].keeps, match_aliases=True
    ).matches_path
    assert (must_keep("docs/design/earlier.md"), must_keep("docs/design/proposal.md")) == (True, False)


def test_implementation_may_add_but_not_change_tests():
    step = unpack_archive(pack(EXAMPLES / "implementation")).workflow.steps[1]
    allowed, must_keep = (
        PathMatcher(step.paths, match_aliases=False).matches_path,
        PathMatcher(step.keeps, match_aliases=True).matches_path,
    )
    for path in ("src/app.py", "docs/guide.md", "lib/contest.go"):
        assert (allowed(path), must_keep(path)) == (True, False), path
    for path in ("tests/a/b.py", "test_a.py", "a/b_test.go", "src/a.test.ts", "pyproject.toml", "Makefile"):
        assert (allowed(path), must_keep(path)) == (True, True), path
    for path in ("conftest.py", "tests/a/conftest.py", "pytest.ini", ".github/workflows/ci.yml"):
        assert not allowed(path), path


@pytest.mark.delivery
def test_implementation_succeeds_on_planner_goal(shared_server):
    server = shared_server.reset_workspace()
    server.fake_agent.set_script(
        [make_tool_step("set_goal", name="tests", verify_command="sh tests/check.sh")],
        [FIX, make_tool_step("write_file", path="tests/test_new.py", content="\n")],
        [make_verdict_step(True)],
    )
    assert server.wait_for_state(start_example_delivery(server, "implementation"), "SUCCEEDED").goals_met == 1


@pytest.mark.delivery
def test_system_design_replaces_earlier_proposal_and_waits(shared_server):
    server = shared_server.reset_workspace()
    server.write_files({"docs/design/proposal.md": b"On another subject.\n"})
    moved = make_tool_step(
        "move_file", source="docs/design/proposal.md", destination="docs/design/earlier.md"
    )
    written = make_tool_step("write_file", path="docs/design/proposal.md", content=build_minimal_proposal())
    server.fake_agent.set_script([], [moved, written], [make_verdict_step(True)])
    delivery = server.wait_for_state(start_example_delivery(server, "system-design"), "WAITING")
    assert (delivery.step, delivery.goals_met) == ("accept", 3)
