import os
import subprocess

from support.checks import read_tree


def test_failed_generator_leaves_stubs_unchanged(pytestconfig, tmp_path):
    out, python = tmp_path / "out", tmp_path / "python"
    (out / "interlock/v1").mkdir(parents=True)
    (out / "interlock/v1/action_pb2.py").write_text("old")
    python.write_text("#!/bin/sh\nexit 7\n")
    python.chmod(0o755)
    before, env = read_tree(out), os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    result = subprocess.run([pytestconfig.rootpath / "scripts/generate", out, out / "typescript"], env=env)
    assert (result.returncode, read_tree(out)) == (7, before)
