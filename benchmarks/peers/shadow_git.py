"""Undo by checkpoints in a repository outside the tree, as agents keep one. It is tuned for many files."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from support.checks import wait_until

WATCHER = "watchman"


class ShadowGit:
    """A working tree at `root`, and a separate repository that stores its checkpoints."""

    def __init__(self, directory: Path) -> None:
        self.root = directory / "project"
        self.root.mkdir(parents=True)
        self._directory = directory
        self._env = os.environ | {
            "GIT_DIR": str(directory / "shadow"),
            "GIT_WORK_TREE": str(self.root),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "PATH": f"{directory}{os.pathsep}{os.environ['PATH']}",
        }
        self._run_command("git", "init", "--quiet")
        self._run_command("git", "config", "feature.manyFiles", "true")

    @contextmanager
    def start_watchman(self) -> Iterator[None]:
        """Runs a private Watchman as git's fsmonitor, through git's sample hook."""
        files = {"sockname": "socket", "logfile": "log", "pidfile": "pid", "statefile": "state"}
        options = [f"--{option}={self._directory / name}" for option, name in files.items()]
        program = [str(shutil.which(WATCHER)), *options]
        client = self._directory / WATCHER  # The hook finds it on the PATH, and takes no socket option.
        client.write_text(f'#!/bin/sh\nexec {shlex.join(program)} --no-spawn "$@"\n')
        client.chmod(0o755)
        with subprocess.Popen([*program, "--foreground"]) as watchman:
            try:
                wait_until((self._directory / "socket").exists)
                self._run_command(WATCHER, "watch", str(self.root))
                hook = self._directory / "shadow/hooks/fsmonitor-watchman.sample"
                self._run_command("git", "config", "core.fsmonitor", str(hook))
                yield
            finally:
                watchman.terminate()

    def run(self, line: str) -> None:
        """Runs the shell `line` between two checkpoints."""
        before = self._create_checkpoint()
        self._run_command("bash", "-c", line)
        assert self._create_checkpoint() != before

    def edit_file(self, name: str, old: str, new: str) -> None:
        """Creates a checkpoint, then replaces `old` with `new` in the file `name`."""
        self._create_checkpoint()
        (self.root / name).write_text((self.root / name).read_text().replace(old, new))

    def _create_checkpoint(self) -> bytes:
        self._run_command("git", "add", "-A")
        return self._run_command("git", "write-tree")

    def _run_command(self, *command: str) -> bytes:
        return subprocess.check_output(command, cwd=self.root, env=self._env)
