"""The features that `bench_survey` times: the setup, the call on each interface and the result check."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from interlock import Client, proposals
from interlock.v1.action_pb2 import ACTION_STATE_EXECUTED, ACTION_STATE_PENDING
from interlock.v1.git_pb2 import Git
from interlock.v1.proposal_pb2 import Proposal
from interlock_common.workflows.archive import pack
from support.deliveries import get_delivery_state, make_command_step, write_workflow
from support.subprocess_server import SubprocessServer

POLICY = 'extends = "record"\n[[rule]]\nname = "asked"\ndecision = "ask"\npaths = ["asked/"]\n'


@dataclass
class Job:
    """One call of a feature. The field of an interface that lacks the feature is None."""

    check: Callable[[str], object]  # Takes the response as text.
    client: Callable[[Any], Any] | None = None  # Takes either client. A generator yields its calls in turn.
    rpc: Callable[[Any], Any] | None = None  # Takes `call(method, **fields)`.
    cli: Sequence[object] | None = None
    mcp: tuple[str, dict[str, Any]] | None = None
    hook: tuple[str, dict[str, str], Callable[[], object] | None] | None = None  # With the tool's effect.
    stdin: str = ""
    stop_text: str = ""  # For a command that never exits: the output to wait for.
    role: str = "agent"


class Project:
    """A repository with a history. Every size is a multiple of `scale`, and no name or content repeats."""

    def __init__(self, server: SubprocessServer, scale: int) -> None:
        self.server, self.root, self.scale, self._numbers = server, server.root, scale, itertools.count()
        server.write_files({f"src/{n // 50}/{n}.py": b"n = %d\n" % n for n in range(1000 * scale)})
        server.run_git("init", "-q")
        for setting in (("user.name", "bench"), ("user.email", "bench@example.com"), ("gc.auto", "0")):
            server.run_git("config", *setting)
        server.run_git("add", ".")
        server.run_git("commit", "-qm", "Start")
        self.history = self.write_files(
            50 * scale, server.create_client("historian", "agent", session="history")
        )[1]

    def generate_name(self) -> str:
        """Returns an unused file name."""
        return f"n{next(self._numbers):05}"

    def generate_text(self) -> str:
        """Returns `scale` times 8 KB of random text."""
        return "".join(f"# {os.urandom(30).hex()} \n" for _ in range(128 * self.scale))

    def create_file(self) -> tuple[Path, str]:
        """Writes a new file directly, and returns its path and text."""
        (path := self.root / self.generate_name()).write_text(text := self.generate_text())
        return path, text

    def write_files(self, count: int, client: Client) -> tuple[list[Path], list[str]]:
        """Writes `count` files through `client`, and returns their paths and action ids."""
        paths = [self.root / self.generate_name() for _ in range(count)]
        ids = [client.write(path.name, path.name).id for path in paths]
        assert all(path.exists() for path in paths)
        return paths, ids

    def create_pending_action(self) -> tuple[Any, Path, str]:
        """Proposes a write that needs approval, and returns its action, path and text."""
        action = self.server.agent.write(
            name := f"asked/{self.generate_name()}", text := self.generate_text()
        )
        assert action.state == ACTION_STATE_PENDING
        return action, self.root / name, text

    def create_workflow(self, steps: Sequence[dict[str, str]]) -> tuple[Path, bytes]:
        """Writes a workflow with `steps`, and returns its directory and archive."""
        directory = write_workflow(self.root.parent / (name := self.generate_name()), steps, name)
        return directory, pack(directory)


def make_proposal_job(
    proposal: Proposal, check: Callable[[str], object], *, output: bool = False, **interfaces: Any
) -> Job:
    """Returns a job that proposes `proposal` and, with `output`, reads the action's output."""

    def call_client(c: Any) -> Iterator[Any]:
        action = yield c.propose(proposal)
        assert action.state == ACTION_STATE_EXECUTED, action
        if output:
            yield c.output(action.id)

    def call_rpc(call: Any) -> Any:
        action = call("Propose", proposal=proposal).action
        assert action.state == ACTION_STATE_EXECUTED, action
        return b"".join(item.output.data for item in call("ReadOutput", id=action.id)) if output else action

    return Job(check, call_client, call_rpc, **interfaces)


def _prepare_read(project: Project) -> Job:
    path, text = project.create_file()
    interfaces = {"cli": ["cat", path.name], "mcp": ("read_text_file", {"path": path.name})}
    return make_proposal_job(
        proposals.read(path.name), lambda response: text[-60:-2] in response, output=True, **interfaces
    )


def _prepare_write(project: Project) -> Job:
    path, text = project.root / project.generate_name(), project.generate_text()
    return make_proposal_job(
        proposals.write(path.name, text),
        lambda _: path.read_text() == text,
        cli=["write", path.name],
        stdin=text,
        mcp=("write_file", {"path": path.name, "content": text}),
        hook=("Write", {"file_path": str(path), "content": text}, lambda: path.write_text(text)),
    )


def _prepare_patch(project: Project) -> Job:
    paths, new = (
        [project.root / project.generate_name() for _ in range(10 * project.scale)],
        f"{project.generate_name()}\n",
    )
    project.server.write_files({path.name: f"{path.name}\n".encode() for path in paths})
    diff = "".join(f"--- a/{n}\n+++ b/{n}\n@@ -1 +1,2 @@\n {n}\n+{new}" for n in (p.name for p in paths))
    interfaces = {"cli": ["patch"], "stdin": diff, "mcp": ("apply_patch", {"patch": diff})}
    return make_proposal_job(
        proposals.patch(diff), lambda _: all(p.read_text().endswith(new) for p in paths), **interfaces
    )


def _prepare_move(project: Project) -> Job:
    (old, text), new = project.create_file(), project.root / project.generate_name()
    return make_proposal_job(
        proposals.move(old.name, new.name),
        lambda _: new.read_text() == text and not old.exists(),
        cli=["mv", old.name, new.name],
        mcp=("move_file", {"source": old.name, "destination": new.name}),
    )


def _prepare_undo(project: Project) -> Job:
    path, text = project.create_file()
    action_id = project.server.agent.edit(path.name, text[:64], "changed\n").id
    interfaces = {"cli": ["undo", "--yes", action_id], "mcp": ("undo", {"ids": [action_id]})}
    return make_proposal_job(proposals.undo([action_id]), lambda _: path.read_text() == text, **interfaces)


def _prepare_session_undo(project: Project) -> Job:
    with project.server.create_client("ada", "agent", session=(session := project.generate_name())) as agent:
        paths, ids = project.write_files(10 * project.scale, agent)

    def call_client(c: Any) -> Iterator[Any]:
        yield c.undo([action.id for action in (yield c.actions(session=session))])

    def call_rpc(call: Any) -> Any:
        actions = call("ListActions", filter={"session": session}).actions
        return call("Propose", proposal=proposals.undo([action.id for action in actions]))

    cli = ["undo", "--yes", "--session", session]
    return Job(
        lambda _: not any(p.exists() for p in paths), call_client, call_rpc, cli, ("undo", {"ids": ids})
    )


def _prepare_command(project: Project) -> Job:
    line = f"echo done > {(path := project.root / project.generate_name()).name}"
    return make_proposal_job(
        proposals.run(line),
        lambda _: path.read_text() == "done\n",
        cli=["run", "--", line],
        mcp=("run", {"command": line}),
        hook=("Bash", {"command": line}, lambda: path.write_text("done\n")),
    )


def _prepare_git_status(project: Project) -> Job:
    path, _ = project.create_file()
    interfaces = {"cli": ["git", "status"], "mcp": ("git", {"operation": "status"})}
    project.server.run_git("add", path.name)
    return make_proposal_job(
        proposals.git(Git.Status()), lambda response: path.name in response, output=True, **interfaces
    )


def _prepare_git_commit(project: Project) -> Job:
    project.server.run_git("add", name := project.create_file()[0].name)
    return make_proposal_job(
        proposals.git(Git.Commit(message=name)),
        lambda _: project.server.run_git("log", "-1", "--format=%s", "--", name).decode() == f"{name}\n",
        cli=["git", "commit", "-m", name],
        mcp=("git", {"operation": "commit", "arguments": {"message": name}}),
    )


def _prepare_claim(project: Project) -> Job:
    paths = [project.generate_name() for _ in range(10 * project.scale)]

    def check_result(_: str) -> bool:
        (intent,) = project.server.reviewer.intents()
        return list(project.server.reviewer.release(intent.id).paths) == paths

    calls = lambda c: c.claim(paths), lambda call: call("Claim", paths=paths)
    return Job(check_result, *calls, ["claim", *paths], ("claim", {"paths": paths}))


def _prepare_list(project: Project) -> Job:
    return Job(
        lambda response: all(action_id[:8] in response for action_id in project.history),
        lambda c: c.actions(session="history"),
        lambda call: call("ListActions", filter={"session": "history"}, page_size=1000),
        ["log", "--session", "history", "--limit", 1000],
    )


def _prepare_detail(project: Project) -> Job:
    action, _, text = project.create_pending_action()
    calls = lambda c: c.detail(action.id), lambda call: call("GetDetail", id=action.id)
    return Job(lambda response: text[-60:-2] in response, *calls, ["show", action.id], role="reviewer")


def _prepare_approve(project: Project) -> Job:
    action, path, text = project.create_pending_action()
    action_id, digest = action.id, action.digest
    calls = lambda c: c.approve(action_id, digest), lambda call: call("Approve", id=action_id, digest=digest)
    return Job(
        lambda _: path.read_text() == text,
        *calls,
        ["approve", action_id, "--digest", digest],
        role="reviewer",
    )


def _prepare_watch(project: Project) -> Job:
    return Job(
        lambda response: all(action_id in response for action_id in project.history),
        lambda c: c.watch(until_now=True, actor="historian"),
        lambda call: call("Watch", until_now=True, filter={"actor": "historian"}),
        ["watch", "--from-start", "--agent", "historian", "--json"],
        stop_text=project.history[-1],
        role="reviewer",
    )


def _prepare_publish(project: Project) -> Job:
    directory, archive = project.create_workflow(
        [make_command_step("true", f"step-{n}") for n in range(5 * project.scale)]
    )
    return Job(
        lambda _: project.server.reviewer.fetch_workflow(directory.name).archive == archive,
        lambda c: c.publish_workflow(archive),
        lambda call: call("PublishWorkflow", archive=archive),
        ["workflow", "publish", directory],
        role="reviewer",
    )


def _prepare_delivery(project: Project) -> Job:
    path, count = project.root / project.generate_name(), 2 * project.scale
    directory, archive = project.create_workflow(
        [make_command_step(f"echo >> {path.name}", f"step-{n}") for n in range(count)]
    )
    project.server.reviewer.publish_workflow(archive)

    def call_client(c: Any) -> Iterator[Any]:
        yield c.wait_for_delivery((yield c.create_delivery(directory.name, "Count.")).id)

    def call_rpc(call: Any) -> None:
        delivery = call("CreateDelivery", workflow=directory.name, task="Count.").delivery
        while get_delivery_state(delivery) == "RUNNING":
            delivery = call("GetDelivery", id=delivery.id, after_revision=delivery.revision).delivery

    def check_result(_: str) -> bool:
        state = get_delivery_state(next(project.server.reviewer.deliveries()))
        return (state, path.read_text()) == ("SUCCEEDED", "\n" * count)

    return Job(
        check_result,
        call_client,
        call_rpc,
        ["delivery", "create", directory.name, "Count.", "--follow"],
        role="reviewer",
    )


FEATURES: dict[str, Callable[[Project], Job]] = {
    "Read 8 KB": _prepare_read,
    "Write 8 KB": _prepare_write,
    "Patch 10 files": _prepare_patch,
    "Move 8 KB": _prepare_move,
    "Undo an edit of 8 KB": _prepare_undo,
    "Undo a session of 10 actions": _prepare_session_undo,
    "Run a command": _prepare_command,
    "Git status": _prepare_git_status,
    "Git commit": _prepare_git_commit,
    "Claim 10 paths": _prepare_claim,
    "List 50 actions": _prepare_list,
    "Detail of 8 KB": _prepare_detail,
    "Approve 8 KB": _prepare_approve,
    "Watch 50 past actions": _prepare_watch,
    "Publish 5 steps": _prepare_publish,
    "Deliver 2 commands": _prepare_delivery,
}
