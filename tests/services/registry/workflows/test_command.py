"""The `interlock workflow` commands."""

import json

from support.checks import compute_sha256, read_tree
from support.packages import write_package
from support.subprocess_server import SubprocessServer


def run_workflow_command(server, *arguments):
    result = server.run_cli("workflow", *arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def get_failure_reason(server, *arguments):
    result = server.run_cli("workflow", *arguments, "--json")
    assert result.returncode == 1
    return json.loads(result.stderr)["reason"]


def test_package_is_built_offline_then_published(tmp_path, registry):
    offline = SubprocessServer(tmp_path)
    started = run_workflow_command(offline, "init", "My Flow")
    assert started["name"] == "my-flow"
    file = offline.root / run_workflow_command(offline, "pack", "My Flow", "-o", "out")["file"]
    assert [*file.parent.iterdir()] == [offline.root / "out/my-flow-0.1.0.tar"]
    assert run_workflow_command(offline, "validate", file) == started
    published = run_workflow_command(registry, "publish", offline.root / "My Flow")
    assert published["sha256"] == compute_sha256(file.read_bytes())
    assert run_workflow_command(registry, "list", "my-flow") == published


def test_init_overwrites_nothing(tmp_path):
    offline = SubprocessServer(tmp_path)
    before = read_tree(write_package(offline.root, {"prompts/review.md": b"Mine."}))
    assert get_failure_reason(offline, "init") == "ALREADY_EXISTS"
    assert get_failure_reason(offline, "validate") == "INVALID_PACKAGE"
    assert read_tree(offline.root) == before
