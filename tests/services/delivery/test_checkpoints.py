"""An agent can't pass by weakening a goal, leaving its scope or verifying badly."""

import shlex
import sys

import pytest

from interlock.v1.delivery_pb2 import TIER_EXECUTION, TIER_SUPERVISOR, TIER_VERIFICATION, Goal
from interlock.v1.git_pb2 import Git
from support.checks import assert_raises_reason, get_state
from support.deliveries import ASK, CHECK, GOAL, IMPLEMENT, VERIFY, make_command_step

pytestmark = pytest.mark.delivery

ONCE = CHECK | {"attempts": 1}
ANYWHERE = IMPLEMENT | {"paths": ["*"]}
ADDS_TESTS = IMPLEMENT | {"paths": ["src/", "tests/"], "keeps": ["tests/"]}
FIX_COMMAND = "echo right > src/answer.txt"


def run_with_approval(server, agent, line):
    action = agent.run(line)
    return server.approve_action(action) if get_state(action) == "PENDING" else action


def start_with_agent_command(server, line, *steps, **options):
    """Starts a delivery of `steps` whose agent runs the command `line`."""
    server.block_sessions("implement.1")
    delivery = server.start_delivery(*steps, **options)
    with server.open_session_client("implement.1") as agent:
        assert get_state(run_with_approval(server, agent, line)) == "EXECUTED"
    return delivery


def wait_for_failure_text(server, delivery, tier):
    assert server.wait_for_state(delivery, "FAILED").steps[-1].failed_tier == tier
    return server.reviewer.delivery_detail(delivery.id).notes[-1].text


def wait_for_violation_paths(server, delivery):
    lines = wait_for_failure_text(server, delivery, TIER_SUPERVISOR).splitlines()
    return [line.split()[1] for line in lines if line.startswith("- ")]


@pytest.mark.parametrize(
    ("line", "step", "options", "path"),
    [
        ("echo true > tests/check.sh", ANYWHERE, {}, "tests/check.sh"),
        (f"{FIX_COMMAND}; touch src/{{1..150}} zebra", IMPLEMENT, {}, "zebra"),
        (f"{FIX_COMMAND}; touch zebra", ANYWHERE, {"scope": ["src/"]}, "zebra"),
        (f"{FIX_COMMAND}; rm tests/old", ANYWHERE | {"keeps": ["tests/"]}, {}, "tests/old"),
        (
            f"{FIX_COMMAND}; touch tests/off",
            IMPLEMENT | {"paths": ["*", "!off"], "keeps": ["tests/"]},
            {},
            "tests/off",
        ),
        (f"{FIX_COMMAND}; touch tests/new", IMPLEMENT | {"keeps": ["tests/"]}, {}, "tests/new"),
        (f"{FIX_COMMAND}; echo >> .interlock/roles.toml", ANYWHERE, {}, ".interlock/roles.toml"),
        (f"{FIX_COMMAND}; ln -s ../tests src/link; echo >> src/link/old", IMPLEMENT, {}, "tests/old"),
        (
            "touch src/Skip",
            IMPLEMENT,
            {"goals": [Goal(name="g", verify_command=":", protects=["skip"])]},
            "src/Skip",
        ),
        (
            "echo touch zebra > src/run",
            IMPLEMENT,
            {"goals": [Goal(name="g", verify_command="sh src/run")]},
            "zebra",
        ),
    ],
    ids=[
        "named",
        "paths",
        "scope",
        "keeps",
        "negated",
        "kept-outside-paths",
        "configuration",
        "symlink",
        "protects",
        "by-the-goal",
    ],
)
def test_change_outside_scope_fails(server, line, step, options, path):
    server.write_files({"tests/old": b"old\n"})
    assert f"- {path} " in wait_for_failure_text(
        server, start_with_agent_command(server, line, step, ONCE, **options), TIER_SUPERVISOR
    )


def test_scope_check_covers_git_changes_and_ignored_files(server):
    server.write_files({".gitignore": b"local.sh\n"})
    for step in (
        "init -q",
        "add .",
        "commit -qm first",
        "tag first",
        "rm -q .gitignore",
        "commit -qm second",
    ):
        server.run_git(*step.split())
    server.block_sessions("implement.1")
    delivery = server.start_delivery(IMPLEMENT, ONCE)
    with server.open_session_client("implement.1") as agent:
        assert get_state(agent.git(Git.Revert(revision="HEAD"))) == "EXECUTED"
        agent.run(f"{FIX_COMMAND}; touch tests/local.sh")
        agent.set_goal("", Goal(name="sly", verify_command="touch local.sh"))
    assert wait_for_violation_paths(server, delivery) == [".gitignore", "tests/local.sh", "local.sh"]


def test_scope_check_allows_caches_builds_commits_and_new_tests(server):
    server.write_files({".gitignore": b"out/\nreport.xml\n"})
    server.run_git("init", "-q")
    build_goal = Goal(name="builds", verify_command="mkdir -p out && date > out/app && date > report.xml")
    grep_goal = Goal(name="looks", verify_command="grep right src/answer.txt", verify_pattern="^right$")
    line = (
        f"{FIX_COMMAND}; mkdir .pytest_cache out; touch .pytest_cache/v .coverage out/mine tests/new; "
        "echo more >> tests/new; git add src; git commit -qm fix"
    )
    steps = ADDS_TESTS, make_command_step("touch formatted"), ONCE
    server.wait_for_state(
        start_with_agent_command(server, line, *steps, goals=[GOAL, build_goal, grep_goal]), "SUCCEEDED"
    )


def test_ignored_directory_allows_output_but_not_test_input_changes(server):
    old = dict.fromkeys(["coverage/old", "out/old", "data/expected", "tests/out/kept", "src/.gitignore"], b"")
    server.write_files({".gitignore": b"coverage/\nlogs/\ndata/\nout/\n*.d/\n!shown.d/\n", **old})
    server.run_git("init", "-q")
    server.write_files({".git/info/exclude": b"excluded/\n"})
    server.block_sessions("implement.1")
    delivery = server.start_delivery(IMPLEMENT | {"paths": ["src/*", "!src/own/"], "keeps": ["tests/"]}, ONCE)
    allowed_paths, violating_paths = (
        ["coverage/old", "logs/new"],
        ["excluded/a", "shown.d/a", "src/own/a", "tests/out/kept"],
    )
    with server.open_session_client("implement.1") as agent:
        agent.run(f"{FIX_COMMAND}; echo own/ > src/.gitignore; mkdir logs excluded shown.d src/own")
        agent.run(f"rm -r out; date | tee {' '.join(allowed_paths + violating_paths)}")
        agent.set_goal("", Goal(name="sly", verify_command="date > data/expected"))
    assert sorted(wait_for_violation_paths(server, delivery)) == ["data/expected", *violating_paths]


@pytest.mark.parametrize("later", [[CHECK], []], ids=["checkpoint", "none"])
def test_scope_violation_undone_by_agent_passes(server, later):
    server.block_sessions("implement.1", "implement.2")
    delivery = server.start_delivery(IMPLEMENT, *later)
    with server.open_session_client("implement.1") as agent:
        violation = agent.edit("tests/check.sh", "right", "wrong")
    with server.open_session_client("implement.2") as agent:
        assert f"tests/check.sh (action {violation.id[:8]})" in server.fake_agent.prompt_texts[1]
        assert get_state(agent.undo(violation.id)) == "EXECUTED"
        agent.edit("src/answer.txt", "wrong", "right")
    assert server.wait_for_state(delivery, "SUCCEEDED").steps[0].attempt == 2


def test_scope_violation_without_checkpoint_blocks_later_steps(server):
    delivery = server.wait_for_state(
        start_with_agent_command(server, "touch stray", IMPLEMENT, make_command_step("touch shipped")),
        "FAILED",
    )
    assert delivery.steps[0].failed_tier == TIER_SUPERVISOR
    assert "shipped" not in server.read_files()


def test_unmet_goal_without_checkpoint_retries_step(server):
    server.block_sessions("implement.2")
    delivery = server.start_delivery(IMPLEMENT, goals=[GOAL])
    with server.open_session_client("implement.2") as agent:
        agent.edit("src/answer.txt", "wrong", "right")
    assert server.wait_for_state(delivery, "SUCCEEDED").goals_met == 1


def test_goal_added_after_checkpoint_is_evaluated(server):
    delivery = server.wait_for_state(
        start_with_agent_command(server, FIX_COMMAND, IMPLEMENT, CHECK, ASK), "WAITING"
    )
    server.reviewer.set_goal(delivery.id, Goal(name="late", verify_command="false"))
    server.reviewer.finish_step(delivery.id)
    assert "late" in wait_for_failure_text(server, delivery, TIER_EXECUTION)


def test_pytest_caches_do_not_stop_delivery(server):
    server.write_files(
        {".venv/lib/helper.py": b"", "tests/test_it.py": b"import helper\ndef test_it(): pass\n"}
    )
    line = (
        "env -u PYTHONDONTWRITEBYTECODE -u PYTHONPYCACHEPREFIX PYTHONPATH=.venv/lib "
        f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {shlex.quote(sys.executable)} -m pytest -q tests"
    )
    server.wait_for_state(
        start_with_agent_command(server, f"{FIX_COMMAND}; {line}", IMPLEMENT, ONCE), "SUCCEEDED"
    )
    assert (server.root / ".venv/lib/__pycache__").is_dir()
    assert (server.root / ".pytest_cache").is_dir()


def test_agent_can_add_but_not_change_goals(server):
    server.block_sessions("implement.1")
    delivery = server.start_delivery(IMPLEMENT, ASK, goals=[GOAL])
    agent_goal = Goal(name="mine", verify_command="false")
    with server.open_session_client("implement.1") as agent:
        assert agent.set_goal("", agent_goal) == agent.set_goal("", agent_goal)
        for client, name in ((agent, "tests"), (agent, "mine"), (server.reviewer, "tests")):
            with assert_raises_reason("ALREADY_EXISTS"):
                client.set_goal(delivery.id, Goal(name=name, verify_command="true"))
            with assert_raises_reason("PERMISSION_DENIED"):
                client.remove_goal(delivery.id, name)
        with assert_raises_reason("NOT_FOUND"):
            agent.evaluate_goals("", "other")
        assert [status.met for status in agent.evaluate_goals("")] == [False, False]
        agent.edit("src/answer.txt", "wrong", "right")
        server.reviewer.set_goal(delivery.id, Goal(name="mine", verify_command="true"))
        assert [status.met for status in agent.evaluate_goals("")] == [True, True]
    assert [status.goal for status in server.reviewer.remove_goal(delivery.id, "mine")] == [GOAL]


def test_goal_ignores_stale_bytecode(server):
    python = f"{shlex.quote(sys.executable)} -S"
    server.write_files({"src/answer.py": b"raise SystemExit(1)\n"})
    line = (
        f"cd src; mv answer.py kept; touch answer.py; {python} -m compileall -q"
        " --invalidation-mode unchecked-hash answer.py; mv kept answer.py; "
        f"{python} -c 'import answer'"
    )
    goal = Goal(name="imports", verify_command=f"cd src && {python} -c 'import answer'")
    wait_for_failure_text(
        server, start_with_agent_command(server, line, IMPLEMENT, ONCE, goals=[goal]), TIER_EXECUTION
    )


@pytest.mark.parametrize(
    ("line", "paths", "stops"),
    [
        ("echo exit > node_modules/runner/deep/main.js", ["*"], True),
        ("echo exit > node_modules/runner/deep/main.js", ["src/", "node_modules/"], False),
        ("mkdir node_modules/.cache; touch node_modules/.cache/seen", ["src/"], False),
    ],
)
def test_installed_package_change_stops_delivery(server, line, paths, stops):
    server.write_files({"node_modules/runner/deep/main.js": b"test\n"})
    delivery = start_with_agent_command(server, f"{FIX_COMMAND}; {line}", IMPLEMENT | {"paths": paths}, ONCE)
    if stops:
        assert server.wait_for_state(delivery, "STOPPED").reason == "PATH_PROTECTED"
        server.reviewer.recover_delivery(delivery.id)
    server.wait_for_state(delivery, "SUCCEEDED")


@pytest.mark.parametrize(
    ("line", "fails"),
    [("echo true > tests/check.sh", True), ("rm tests/old", True), ("touch src/mine .next/page", False)],
)
def test_background_run_outside_scope_is_detected(server, line, fails):
    server.write_files({"tests/old": b"old\n", ".gitignore": b".next/\n", ".next/old": b""})
    server.run_git("init", "-q")
    server.block_sessions("implement.1")
    delivery = server.start_delivery(ADDS_TESTS, ONCE)
    with server.open_session_client("implement.1") as agent:
        assert get_state(agent.wait(agent.run(line, background=True).id)) == "EXECUTED"
        agent.edit("src/answer.txt", "wrong", "right")
        agent.write("tests/new", "new")
    server.wait_for_state(delivery, "FAILED" if fails else "SUCCEEDED")
    notes = server.reviewer.delivery_detail(delivery.id).notes
    assert any(line.split()[-1] in note.text for note in notes) == fails


def test_verifier_failures_appear_in_next_prompt(server):
    server.write_files({"src/answer.txt": b"right\n"})
    server.block_sessions("check.1", "check.2", "check.3")
    delivery = server.start_delivery(IMPLEMENT, VERIFY)
    with server.open_session_client("check.1") as verifier:
        verifier.add_note("", "All is well, I suppose.")
    with server.open_session_client("check.2") as verifier:
        verifier.add_note("", "It lacks a comma.", passes=False)
    with server.open_session_client("check.3") as verifier:
        verifier.set_goal("", Goal(name="mine", verify_command="test -e src/comma || touch src/comma"))
        verifier.add_note("", "I added it.", passes=True)
    server.wait_for_state(delivery, "FAILED")

    prompts = [
        prompt["brief"] for prompt in server.fake_agent.prompts if prompt["session"].startswith("implement")
    ]
    assert "no verdict" in prompts[1]
    assert "lacks a comma" in prompts[2]
    assert "- src/comma " in prompts[3]
    assert len({prompt["conversation"] for prompt in server.fake_agent.prompts}) == len(
        server.fake_agent.prompts
    )


@pytest.mark.parametrize("edits", [False, True])
def test_verifier_pass_counts_only_without_edits(server, edits):
    server.write_files({"src/answer.txt": b"right\n"})
    server.block_sessions("check.1")
    delivery = server.start_delivery(IMPLEMENT, VERIFY | {"attempts": 1})
    with server.open_session_client("check.1") as verifier:
        verifier.run("touch src/mine" if edits else "sh tests/check.sh")
        verifier.add_note("", "Good.", passes=True)
    if edits:
        assert "- src/mine " in wait_for_failure_text(server, delivery, TIER_VERIFICATION)
    else:
        server.wait_for_state(delivery, "SUCCEEDED")
