"""Analyzes shell lines and evaluates the policy on them in this process, with real files."""

import os
import subprocess
from functools import cache

from interlock.v1.action_pb2 import Decision
from interlock.v1.executor_pb2 import Job
from interlock_common.config.settings import Settings
from interlock_executors.terminal.analysis.analyzer import analyze_command_line
from interlock_guarded_action.policy.active import ActivePolicy

SECRET = b"hunter2"
_SETTINGS = Settings()


def make_job(policy, root, line, directory=""):
    job = Job(watched=policy.get_watched_paths("project"))
    job.requester.name, job.place.folder = "ada", directory
    job.place.workspace.name, job.place.workspace.root = "project", str(root)
    job.proposal.family, job.proposal.command.line = "terminal", line
    return job


def analyze_line(root, line, policy=None, directory=""):
    policy = policy or load_preset("flow")
    facts = analyze_command_line(make_job(policy, root, line, directory), _SETTINGS)
    facts.kinds.append("run")
    policy.add_flags("project", facts)
    return facts


def evaluate_line(policy, root, line):
    return policy.evaluate_action(make_job(policy, root, line), analyze_line(root, line, policy))


def get_decision(ruling):
    return Decision.Name(ruling.decision).removeprefix("DECISION_").lower()


@cache
def load_preset(name):
    return ActivePolicy(name, None)


def run_git(root, *arguments):
    return subprocess.check_output(["git", *arguments], cwd=root, text=True).strip()


def make_project(directory):
    """Creates a repository with SECRET in every location through which a command could read it."""
    root = directory.resolve() / "project"
    files = {
        "f": b"a\nb\n",
        "two words": b"a\n",
        "src/app.py": b"a = 1\n",
        "src/lib/x.py": b"a = 2\n",
        "odd/-oout": b"a\n",
        "odd/z": b"a\n",
        ".gitignore": b".env\n",
        ".env": b"a=" + SECRET + b"\n",
        "keys/site.pem": b"a " + SECRET + b"\n",
        "../outside": b"a " + SECRET + b"\n",
    }
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    run_git(root, "init", "-q")
    run_git(root, "add", "-A")
    run_git(root, "commit", "-qm", "first")
    (root / "f").write_bytes(b"a\nb\nc\n")
    run_git(root, "commit", "-qam", "second")
    for name in ("src/app.py", "keys/site.pem"):
        (root / name).write_bytes(files[name] + b"more\n")
    for name, target in {"alias": ".env", "away": "../outside", "up": "..", "deep": "src/lib"}.items():
        (root / name).symlink_to(target)
    os.link(root / "../outside", root / "twin")
    return root
