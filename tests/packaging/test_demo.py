import os
import subprocess
import sys

from support.locations import REPOSITORY_ROOT

DEMO = REPOSITORY_ROOT / "examples" / "demo.py"


def test_demo_runs_and_leaves_no_files(tmp_path):
    env = os.environ | {"TMPDIR": str(tmp_path), "INTERLOCK_HOME": str(tmp_path / "home")}
    result = subprocess.run([sys.executable, DEMO], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert "REJECTED" in result.stdout
    assert list(tmp_path.iterdir()) == []
