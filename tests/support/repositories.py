"""A real repository as a workspace of a shared server."""

import subprocess

from support.checks import get_state, read_tree


class RepositoryHarness:
    """A git repository. `worktree` is its top-level directory, and `root` is the workspace's root."""

    def __init__(self, server, worktree):
        self.server, self.worktree, self.reviewer = server, worktree, server.reviewer
        worktree.mkdir()
        self.run_git("init", "-q", "-b", "main")

    def add_workspace(self, root):
        self.root = self.server.root = root
        self.reviewer.add_workspace(root)
        self.agent = self.server.create_client("ada", "agent")

    def run_git(self, *arguments, check=True):
        result = subprocess.run(
            ["git", *map(str, arguments)], cwd=self.worktree, capture_output=True, text=True
        )
        assert not (check and result.returncode), result.stderr
        return result.stdout.rstrip("\n")

    def write_files(self, files):
        for name, text in files.items():
            (self.worktree / name).parent.mkdir(parents=True, exist_ok=True)
            (self.worktree / name).write_text(text)

    def commit(self, files, message="change"):
        self.write_files(files)
        self.run_git("add", "-A")
        self.run_git("commit", "-qm", message)
        return self.run_git("rev-parse", "HEAD")

    def create_branch(self, name, files):
        """Creates the branch `name` with one commit of `files` on top of HEAD, and returns that commit."""
        self.run_git("switch", "-qc", name)
        tip = self.commit(files, f"on {name}")
        self.run_git("switch", "-q", "-")
        return tip

    def install_hook(self, name, script):
        self.write_files({f".git/hooks/{name}": f"#!/bin/sh\n{script}\n"})
        (self.worktree / ".git/hooks" / name).chmod(0o755)

    def read_state(self):
        """Returns the files and git state that an undo must restore."""
        queries = [
            "for-each-ref refs/heads",
            "status -sb",
            "ls-files -s",
            "stash list",
            "rev-parse -q --verify MERGE_HEAD",
        ]
        return read_tree(self.worktree), [self.run_git(*query.split(), check=False) for query in queries]

    def run_operation(self, operation, expect="EXECUTED", **options):
        action = self.agent.git(operation, **options)
        if get_state(action) == "PENDING":
            action = self.reviewer.approve(action.id, action.digest)
        assert get_state(action) == expect, (action, self.get_output(action))
        return action

    def get_output(self, action):
        return self.agent.output(action.id).decode()

    def get_preview(self, action):
        return self.reviewer.detail(action.id).preview

    def get_changed_lines(self, action):
        """Returns the added and removed lines of each file in the preview of `action`."""
        return {
            diff.path: [
                line for hunk in diff.hunks for line in hunk.text.decode().splitlines() if line[0] != " "
            ]
            for diff in self.get_preview(action).diffs
        }
